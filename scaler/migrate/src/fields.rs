//! Reads the JSON of other projects' objects, of which Tidegate has no types.

use serde_json::Value;
use tidegate_api::Key;

use crate::Compatibility::Refused;
use crate::Remark;

/// The result of a conversion. The error is the remark on the field that stands in its way.
pub(crate) type Converted<T> = Result<T, Remark>;

pub(crate) fn refusal(subject: impl Into<String>, note: impl Into<String>) -> Remark {
    Remark::new(Refused, subject, note)
}

/// Fails on a field that is not in `known`, because it may restrict access.
pub(crate) fn only(value: &Value, at: &str, known: &[&str]) -> Converted<()> {
    match entries(value).find(|(name, value)| !known.contains(name) && !value.is_null()) {
        Some((name, _)) => Err(refusal(format!("{at}.{name}"), "has no equivalent")),
        None => Ok(()),
    }
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

pub(crate) fn texts(value: &Value) -> Vec<&str> {
    items(value).filter_map(Value::as_str).collect()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// What a reference with a `name` and perhaps a `namespace` refers to.
pub(crate) fn referent(reference: &Value, own_namespace: &str) -> Key {
    Key::new(reference["namespace"].as_str().unwrap_or(own_namespace), text(&reference["name"]))
}

/// The `targetRefs` of a policy, with its older single `targetRef`.
pub(crate) fn target_refs(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["targetRefs"]).chain(spec.get("targetRef"))
}

pub(crate) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(map) => map
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(list) => list.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// Null in place of an empty list or map, so that [`without_nulls`] leaves it out.
pub(crate) fn unless_empty(value: Value) -> Value {
    let is_empty =
        value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|map| map.is_empty());
    if is_empty { Value::Null } else { value }
}

/// A Go duration in whole seconds.
pub(crate) fn seconds(value: &Value) -> Option<u64> {
    Some(tidegate_api::duration::parse(value.as_str()?)?.as_secs())
}
