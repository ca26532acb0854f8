//! Checks a document against the schema of its kind, to find misspelt fields and values of the wrong type.

use std::collections::VecDeque;

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value};
use tidegate_api::{Findings, closest};

use crate::node::{Content, Entry, Node};

/// The JSON Schema of one kind.
pub(crate) struct Schema(Value);

impl Schema {
    pub fn for_type<T: JsonSchema>() -> Self {
        let mut schema = SchemaGenerator::default().into_root_schema_for::<T>().to_value();
        for field in ["apiVersion", "kind"] {
            schema["properties"][field] = serde_json::json!({"type": "string"});
        }
        // The derived schemas of custom resources leave the metadata to the API server.
        let mut generator = SchemaGenerator::default();
        let metadata =
            generator.subschema_for::<k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta>();
        schema["properties"]["metadata"] = metadata.to_value();
        for (name, definition) in generator.take_definitions(false) {
            schema["$defs"][name] = definition;
        }
        Self(schema)
    }

    /// Converts the document to JSON, without its null fields. The result is complete only if no errors were added.
    pub fn read(&self, root: &Node, findings: &mut Findings) -> Value {
        self.value(root, &self.0, "", findings)
    }

    fn value(&self, node: &Node, schema: &Value, path: &str, findings: &mut Findings) -> Value {
        let schema = self.resolve(schema);
        let expected = Type::from_schema(schema);
        match (&node.content, expected) {
            (_, Type::Any) => node.to_json(),
            (Content::Map(entries), Type::Map) => self.map(entries, schema, path, findings).into(),
            (Content::List(items), Type::List) => (items.iter().enumerate())
                .map(|(index, item)| {
                    self.value(item, &schema["items"], &format!("{path}[{index}]"), findings)
                })
                .collect(),
            (Content::Scalar(value), _) if expected.accepts(value) => value.clone(),
            (found, _) => {
                findings.error(
                    path,
                    format!("expected {}, found {}", expected.name(), type_name(found)),
                    expected.fix(found),
                );
                Value::Null
            }
        }
    }

    fn map(
        &self,
        entries: &[Entry],
        schema: &Value,
        path: &str,
        findings: &mut Findings,
    ) -> Map<String, Value> {
        let mut map = Map::new();
        for Entry { key, value, .. } in entries {
            let Some(fields) = schema["properties"].as_object() else {
                let (schema, path) = (&schema["additionalProperties"], format!("{path}[{key}]"));
                // Kubernetes reads a label or annotation with no value as an empty one.
                let is_blank = value.is_null() && Type::from_schema(self.resolve(schema)) == Type::Text;
                map.insert(
                    key.clone(),
                    if is_blank { "".into() } else { self.value(value, schema, &path, findings) },
                );
                continue;
            };
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            match fields.get(key) {
                Some(_) if value.is_null() => {}
                Some(field) => {
                    map.insert(key.clone(), self.value(value, field, &path, findings));
                }
                None if findings.errors.len() >= crate::diagnostic::MAX_REPORTED => {}
                None => findings.error(path, "unknown field", self.suggested_fix(key, fields)),
            }
        }
        map
    }

    fn suggested_fix(&self, unknown: &str, fields: &Map<String, Value>) -> String {
        let known = || fields.keys().map(String::as_str);
        if let Some(field) = closest(unknown, known()) {
            format!("did you mean {field:?}?")
        } else if let Some(elsewhere) = self.find_field(unknown) {
            format!("move it or check its indentation: there is such a field at {elsewhere}")
        } else if fields.len() <= 8 {
            format!("remove it; the fields here are {}", known().collect::<Vec<_>>().join(", "))
        } else {
            "remove it".into()
        }
    }

    /// The shallowest place in `spec` or `metadata` that has a field of this name.
    fn find_field(&self, name: &str) -> Option<String> {
        let mut queue: VecDeque<_> =
            ["spec", "metadata"].map(|top| (top.to_owned(), &self.0["properties"][top])).into();
        while let Some((path, schema)) = queue.pop_front() {
            let schema = self.resolve(schema);
            if let Some(items) = schema.get("items") {
                queue.push_front((format!("{path}[]"), items));
            }
            for (field, schema) in schema["properties"].as_object().into_iter().flatten() {
                if field == name {
                    return Some(format!("{path}.{field}"));
                }
                queue.push_back((format!("{path}.{field}"), schema));
            }
        }
        None
    }

    /// Follows `$ref`, and unwraps the `anyOf` that makes a reference optional.
    fn resolve<'s>(&'s self, schema: &'s Value) -> &'s Value {
        let referred =
            schema["$ref"].as_str().and_then(|reference| self.0.pointer(reference.strip_prefix('#')?));
        referred.or_else(|| schema["anyOf"].get(0)).map_or(schema, |inner| self.resolve(inner))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Map,
    List,
    Text,
    Boolean,
    Integer { max: i64 },
    NumberOrText,
    Any,
}

impl Type {
    fn from_schema(schema: &Value) -> Self {
        // An optional field has a list of types, with "null" last.
        match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
            Some("object") => Self::Map,
            Some("array") => Self::List,
            Some("string") => Self::Text,
            Some("boolean") => Self::Boolean,
            Some("integer") if schema["format"] == "int32" => Self::Integer { max: i32::MAX.into() },
            Some("integer") => Self::Integer { max: i64::MAX },
            _ if schema["x-kubernetes-int-or-string"] == true => Self::NumberOrText,
            _ => Self::Any,
        }
    }

    fn accepts(self, value: &Value) -> bool {
        match self {
            Self::Text => value.is_string(),
            Self::Boolean => value.is_boolean(),
            Self::Integer { max } => value.as_i64().is_some_and(|number| (-max..=max).contains(&number)),
            Self::NumberOrText => value.is_number() || value.is_string(),
            Self::Map | Self::List | Self::Any => false,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Map => "a map",
            Self::List => "a list",
            Self::Text => "text",
            Self::Boolean => "true or false",
            Self::Integer { .. } => "a whole number",
            Self::NumberOrText | Self::Any => "a number or text",
        }
    }

    /// The value itself is not repeated, since it may be a secret.
    fn fix(self, found: &Content) -> String {
        match (self, found) {
            (_, Content::Scalar(Value::Null)) => "give it a value, or remove it".into(),
            (Self::Text | Self::NumberOrText, Content::Scalar(_)) => "put the value in quotes".into(),
            (Self::Text, Content::Map(_)) => "put the value in quotes if it has braces or a colon".into(),
            (Self::Integer { .. }, Content::Scalar(Value::String(_))) => {
                "write digits alone, with no quotes or unit".into()
            }
            (Self::Integer { max }, Content::Scalar(_)) => {
                format!("use a whole number of at most {max}")
            }
            (Self::Boolean, _) => "write true or false, with no quotes".into(),
            (Self::List, _) => "start each item with \"- \", or write [a, b]".into(),
            (Self::Map, Content::List(_)) => "remove the \"- \" before its fields".into(),
            (Self::Map, _) => "write its fields as indented \"name: value\" lines".into(),
            _ => "give a single value".into(),
        }
    }
}

fn type_name(content: &Content) -> &'static str {
    match content {
        Content::Map(_) => "a map",
        Content::List(_) => "a list",
        Content::Scalar(Value::Null) => "nothing",
        Content::Scalar(Value::Bool(_)) => "a boolean",
        Content::Scalar(Value::Number(_)) => "a number",
        Content::Scalar(_) => "text",
    }
}
