//! Whether two spellings of a template ask for the same thing.
//!
//! A Go client such as `kn` reads an object and writes it back with zero values added or dropped, and with
//! quantities rewritten. That must neither make a Revision nor count as a change to an immutable one.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::value;

/// Maps whose keys are the user's, and where an empty value says something.
const USER_MAPS: &[&str] = &["annotations", "labels", "matchLabels", "nodeSelector", "volumeAttributes"];
/// Fields whose `{}`, `false` or 0 Go cannot tell from their absence. Elsewhere these are choices.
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

pub(super) fn is_same<T: Serialize + PartialEq>(a: &T, b: &T) -> bool {
    let plain = |of: &T| serde_json::to_value(of).ok().map(|json| plain("", json));
    a == b || plain(a).is_some_and(|a| Some(a) == plain(b))
}

fn plain(name: &str, json: Value) -> Value {
    match (name, json) {
        (_, json) if USER_MAPS.contains(&name) => json,
        ("divisor" | "sizeLimit", amount) => size(amount),
        ("limits" | "requests", Value::Object(amounts)) => {
            amounts.into_iter().map(|(key, it)| (key, size(it))).collect()
        }
        (_, Value::Array(items)) => items.into_iter().map(|item| plain(name, item)).collect(),
        (_, Value::Object(fields)) => {
            let fields = fields.into_iter().map(|(name, json)| (plain(&name, json), name));
            fields.filter(|(json, name)| !is_unset(name, json)).map(|(json, name)| (name, json)).collect()
        }
        (_, json) => json,
    }
}

/// A quantity in thousandths, which is as fine as Kubernetes counts.
fn size(amount: Value) -> Value {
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
