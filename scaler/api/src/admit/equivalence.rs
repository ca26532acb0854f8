//! Semantic equality of templates and specs.
//!
//! A Go client such as `kn` reads an object and writes it back with zero values added or dropped, and with quantities
//! rewritten. That must neither create a Revision nor count as a change to an immutable one.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::value;

/// Maps with user-defined keys. An empty value in them is meaningful, so they are compared as they are.
const USER_MAPS: &[&str] = &["annotations", "labels", "matchLabels", "nodeSelector", "volumeAttributes"];
/// Fields for which Go cannot tell `{}`, `false` or 0 from absence. In any other field, such a value is explicit.
const ZERO_IS_UNSET: &[&str] = &[
    "divisor",
    "failureThreshold",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "limits",
    "metadata",
    "periodSeconds",
    "readOnly",
    "requests",
    "resources",
    "stdin",
    "stdinOnce",
    "successThreshold",
    "timeoutSeconds",
    "tty",
];

pub(super) fn is_equivalent<T: Serialize + PartialEq>(a: &T, b: &T) -> bool {
    let normalized = |value: &T| serde_json::to_value(value).ok().map(|json| normalize("", json));
    a == b || normalized(a).is_some_and(|a| Some(a) == normalized(b))
}

/// Removes unset fields and rewrites quantities as numbers. `name` is the field that holds `json`.
fn normalize(name: &str, json: Value) -> Value {
    match (name, json) {
        (_, json) if USER_MAPS.contains(&name) => json,
        ("divisor" | "sizeLimit", amount) => milli_value(amount),
        ("limits" | "requests", Value::Object(amounts)) => {
            amounts.into_iter().map(|(key, amount)| (key, milli_value(amount))).collect()
        }
        (_, Value::Array(items)) => items.into_iter().map(|item| normalize(name, item)).collect(),
        (_, Value::Object(fields)) => {
            let fields = fields.into_iter().map(|(name, json)| (normalize(&name, json), name));
            fields.filter(|(json, name)| !is_unset(name, json)).map(|(json, name)| (name, json)).collect()
        }
        (_, json) => json,
    }
}

/// Converts a quantity to thousandths, the finest precision that Kubernetes keeps.
fn milli_value(amount: Value) -> Value {
    let size = amount.as_str().and_then(|text| value::quantity(text).ok()).map(|size| (size * 1e3).round());
    size.filter(|size| size.is_finite()).map_or(amount, Value::from)
}

fn is_unset(name: &str, json: &Value) -> bool {
    let is_empty = json == "" || json.as_array().is_some_and(Vec::is_empty);
    let is_zero = json == false || json.as_f64() == Some(0.0) || json.as_object().is_some_and(Map::is_empty);
    // An empty storage class means none, and an absent one the cluster's default.
    (is_empty && name != "storageClassName")
        || (is_zero && (ZERO_IS_UNSET.contains(&name) || USER_MAPS.contains(&name)))
}
