//! The subset of Go templates that host names need: fields, and look-ups in labels and annotations.

use std::collections::BTreeMap;

use crate::value::Parsed;

/// A parsed `domain-template` or `tag-template`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Field(Field),
    Label(String),
    Annotation(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Name,
    Namespace,
    Domain,
    Tag,
}

/// What a template is filled in with.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub domain: &'a str,
    pub tag: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub annotations: &'a BTreeMap<String, String>,
}

impl Template {
    pub(super) fn default_domain() -> Self {
        let dot = || Part::Text(".".into());
        Self(vec![
            Part::Field(Field::Name),
            dot(),
            Part::Field(Field::Namespace),
            dot(),
            Part::Field(Field::Domain),
        ])
    }

    pub(super) fn default_tag() -> Self {
        Self(vec![Part::Field(Field::Tag), Part::Text("-".into()), Part::Field(Field::Name)])
    }

    pub(super) fn parse_domain(text: &str) -> Parsed<Self> {
        let template =
            Self::parse(text).filter(|template| template.has(Field::Name) && !template.has(Field::Tag));
        template.ok_or_else(|| {
            let optional =
                r#"{{.Namespace}}, {{.Domain}}, {{index .Labels "key"}}, {{index .Annotations "key"}}"#;
            format!("a host name with {{{{.Name}}}}, and no other actions than {optional}")
        })
    }

    pub(super) fn parse_tag(text: &str) -> Parsed<Self> {
        let template =
            Self::parse(text).filter(|template| template.has(Field::Name) && template.has(Field::Tag));
        template.ok_or_else(|| "a name with both {{.Tag}} and {{.Name}}, such as {{.Tag}}-{{.Name}}".into())
    }

    pub(super) fn render(&self, values: Values<'_>) -> String {
        let filled = self.0.iter().map(|part| match part {
            Part::Text(text) => text,
            Part::Field(Field::Name) => values.name,
            Part::Field(Field::Namespace) => values.namespace,
            Part::Field(Field::Domain) => values.domain,
            Part::Field(Field::Tag) => values.tag,
            Part::Label(key) => values.labels.get(key).map_or("", String::as_str),
            Part::Annotation(key) => values.annotations.get(key).map_or("", String::as_str),
        });
        filled.collect()
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            if let Some(opened) = rest.strip_prefix("{{") {
                let (action, tail) = opened.split_once("}}")?;
                parts.push(Part::action(action)?);
                rest = tail;
            } else {
                let (literal, tail) = rest.split_at(rest.find("{{").unwrap_or(rest.len()));
                let fits_a_host =
                    literal.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
                parts.push(fits_a_host.then(|| Part::Text(literal.into()))?);
                rest = tail;
            }
        }
        Some(Self(parts))
    }

    fn has(&self, field: Field) -> bool {
        self.0.contains(&Part::Field(field))
    }
}

impl Part {
    fn action(action: &str) -> Option<Self> {
        let unquote = |key: &str| Some(key.strip_prefix('"')?.strip_suffix('"')?.to_owned());
        match action.split_whitespace().collect::<Vec<_>>()[..] {
            [".Name"] => Some(Self::Field(Field::Name)),
            [".Namespace"] => Some(Self::Field(Field::Namespace)),
            [".Domain"] => Some(Self::Field(Field::Domain)),
            [".Tag"] => Some(Self::Field(Field::Tag)),
            ["index", ".Labels", key] => unquote(key).map(Self::Label),
            ["index", ".Annotations", key] => unquote(key).map(Self::Annotation),
            _ => None,
        }
    }
}
