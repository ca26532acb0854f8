//! Reads a config into its type, and words what goes wrong.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::ConfigError;

/// Reads `config`, for which `null` stands for an empty object.
///
/// Unknown keys are found through the schema, so they are refused even if the type lacks `deny_unknown_fields`.
/// Otherwise a misspelt key could switch a protection off unnoticed.
pub(crate) fn parse<T: DeserializeOwned>(config: &Value, schema: &Value) -> Result<T, ConfigError> {
    let empty = Value::Object(Map::new());
    let config = if config.is_null() { &empty } else { config };
    check_keys(config, schema, "")?;
    serde_path_to_error::deserialize(config).map_err(|error| {
        let path = error.path().to_string();
        let path = if path == "." { "" } else { &path };
        let message = error.inner().to_string();
        if let Some(name) = message.strip_prefix("missing field `") {
            return ConfigError::new(join(path, name.trim_end_matches('`')), "it is required", "add it");
        }
        match message.rsplit_once(", expected ") {
            Some((cause, expected)) => ConfigError::new(path, cause, format!("use {}", plain_type(expected))),
            None => ConfigError::new(path, message, "correct it"),
        }
    })
}

/// What to do about an unknown name: use the known one that is closest, or else choose among them all.
pub(crate) fn suggest<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    let fold = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let (unknown, known) = (fold(unknown), known.collect::<Vec<_>>());
    let max_distance = (unknown.len() / 3).clamp(1, 3);
    let closest = known.iter().map(|name| (strsim::osa_distance(&unknown, &fold(name)), name)).min();
    match closest {
        Some((distance, name)) if distance <= max_distance => format!("did you mean {name}?"),
        Some(_) => format!("use one of {}", known.join(", ")),
        None => "remove it".into(),
    }
}

fn check_keys(value: &Value, schema: &Value, path: &str) -> Result<(), ConfigError> {
    if let Some(alternatives) = schema.get("anyOf").or(schema.get("oneOf")).and_then(Value::as_array) {
        // Only an `Option` is looked into. For any other choice, serde alone knows which alternative applies.
        return match &alternatives[..] {
            [some, none] if none["type"] == "null" && schema.get("properties").is_none() => {
                check_keys(value, some, path)
            }
            _ => Ok(()),
        };
    }
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                check_keys(item, &schema["items"], &format!("{path}[{index}]"))?;
            }
        }
        Value::Object(entries) if schema.get("type").is_some_and(is_object_type) => {
            let (known, others) = (&schema["properties"], &schema["additionalProperties"]);
            for (key, entry) in entries {
                match known.get(key) {
                    Some(property) => check_keys(entry, property, &join(path, key))?,
                    None if others.is_object() || *others == true => {
                        check_keys(entry, others, &join(path, key))?
                    }
                    None => {
                        let names = known.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
                        return Err(ConfigError::new(
                            join(path, key),
                            "there is no such key",
                            suggest(key, names),
                        ));
                    }
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn is_object_type(types: &Value) -> bool {
    *types == "object" || types.as_array().is_some_and(|types| types.iter().any(|name| *name == "object"))
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

/// Serde names Rust's types, which mean nothing to someone who writes YAML.
fn plain_type(expected: &str) -> &str {
    match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number that is not negative",
        "i32" | "i64" => "a whole number",
        "f32" | "f64" => "a number",
        "a sequence" => "a list",
        "a boolean" => "true or false",
        _ if expected.starts_with("struct ") => "a map",
        _ => expected,
    }
}
