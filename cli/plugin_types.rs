//! `tidegate plugin-types`: prints the reference of every registered type's config, as Markdown.

use std::io::{Write, stdout};
use std::process::ExitCode;

use serde_json::Value;
use tidegate_plugin::{Phase, Registration, Registry};

pub fn run(registry: &Registry) -> anyhow::Result<ExitCode> {
    let links: Vec<_> = registry.types().map(|entry| format!("[`{0}`](#{0})", entry.name())).collect();
    let mut page = format!(
        "# Plugin types\n\nThe values of a [Plugin](plugins.md)'s `spec.type`, and the keys of its `spec.config`. \
         A type's phase bears on [the order](plugins.md#order).\n\n{}\n",
        links.join(", ")
    );
    for registration in registry.types() {
        page += &section(registration);
    }
    stdout().write_all(page.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn section(registration: &Registration) -> String {
    let schema = registration.schema();
    let mut text = format!("\n## {}\n\n", registration.name());
    if let Some(description) = schema["description"].as_str() {
        text += &format!("{description}\n\n");
    }
    text += &format!("Phase: {}.\n", phase_name(registration.phase()));
    let mut rows = Vec::new();
    add_rows(schema, "", &mut rows);
    if !rows.is_empty() {
        text += &format!("\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n{}", rows.concat());
    }
    text
}

fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::ClientCheck => "client check",
        Phase::Redirect => "redirect",
        Phase::Authentication => "authentication",
        _ => "transform",
    }
}

/// Adds a row for each key under `schema`, whose own path is `path`. A recursive config ends at its `$ref`.
fn add_rows(schema: &Value, path: &str, rows: &mut Vec<String>) {
    for alternative in alternatives(schema) {
        add_rows(alternative, path, rows);
    }
    if let Some(items) = schema.get("items") {
        add_rows(items, &format!("{path}[]"), rows);
    }
    let prefix = if path.is_empty() { String::new() } else { format!("{path}.") };
    if let Some(values) = schema.get("additionalProperties") {
        add_rows(values, &format!("{prefix}*"), rows);
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let default = match &property["default"] {
            _ if is_required => "required".into(),
            Value::Null => String::new(),
            Value::String(text) if text.is_empty() => String::new(),
            Value::String(text) => format!("`{text}`"),
            other => format!("`{other}`"),
        };
        let path = format!("{prefix}{name}");
        let cells = [format!("`{path}`"), type_name(property), default, meaning(property)];
        rows.push(format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | ")));
        add_rows(property, &path, rows);
    }
}

/// The branches of a choice, without the one that merely makes it optional.
fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    let branches = schema.get("anyOf").or(schema.get("oneOf")).and_then(Value::as_array);
    branches.into_iter().flatten().filter(|branch| branch["type"] != "null")
}

fn type_name(schema: &Value) -> String {
    let values = schema.get("const").into_iter().chain(schema["enum"].as_array().into_iter().flatten());
    let mut names: Vec<_> = values.filter(|value| !value.is_null()).map(code_span).collect();
    if names.is_empty() {
        let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        names.extend(types.iter().filter_map(|name| match name.as_str()? {
            "array" => Some(format!("list of {}", type_name(&schema["items"]))),
            "object" => Some("map".into()),
            "null" => None,
            other => Some(other.into()),
        }));
    }
    names.extend(alternatives(schema).map(type_name));
    names.dedup();
    if names.is_empty() { "any".into() } else { names.join(" or ") }
}

/// A key's description on one line, followed by that of each value that it can have.
fn meaning(schema: &Value) -> String {
    let mut text = schema["description"].as_str().unwrap_or_default().to_owned();
    for alternative in alternatives(schema) {
        if let (Some(value), Some(description)) =
            (alternative.get("const"), alternative["description"].as_str())
        {
            text += &format!(" {}: {description}", code_span(value));
        }
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn code_span(value: &Value) -> String {
    value.as_str().map_or_else(|| format!("`{value}`"), |text| format!("`{text}`"))
}
