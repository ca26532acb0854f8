//! The setting `capacity-groups`: scarce units, such as GPUs, at which apps take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Map, Value};

use super::scalar::scalar_text;
use crate::value::{self, Parsed, items};
use crate::{Findings, closest, names};

pub(super) const KEY: &str = "capacity-groups";
const SHAPE: &str = "the form `gpu: {units: 1, namespaces: [ml]}`";
const FIELDS: [&str; 4] = ["units", "namespaces", "min-stay", "max-wait"];
const DEFAULT_MIN_STAY: Duration = Duration::from_secs(10);
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(30);

/// One capacity group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CapacityGroup {
    /// How many units its members may hold together.
    pub units: u32,
    /// The namespaces whose apps may join.
    pub namespaces: BTreeSet<String>,
    /// How long a member that is in use keeps its units at least, from when it is ready.
    pub min_stay: Duration,
    /// How long a member waits before it displaces one that is in use.
    pub max_wait: Duration,
}

pub(super) fn read(value: &Value, findings: &mut Findings) -> BTreeMap<String, CapacityGroup> {
    let mut groups = BTreeMap::new();
    let Some(entries) = value.as_object() else {
        findings.invalid(KEY, format_args!("{value}"), SHAPE);
        return groups;
    };
    for (name, entry) in entries.iter().filter(|(_, entry)| !entry.is_null()) {
        let path = format!("{KEY}.{name}");
        match entry.as_object() {
            _ if !names::is_label(name) => {
                findings.invalid(path, name, "lower-case letters, digits and dashes")
            }
            Some(fields) => {
                if let Some(group) = read_group(&path, fields, findings) {
                    groups.insert(name.clone(), group);
                }
            }
            None => findings.invalid(path, format_args!("{entry}"), SHAPE),
        }
    }
    groups
}

fn read_group(path: &str, fields: &Map<String, Value>, findings: &mut Findings) -> Option<CapacityGroup> {
    for unknown in fields.keys().filter(|key| !FIELDS.contains(&key.as_str())) {
        let fix = closest(unknown, FIELDS).map_or_else(
            || format!("use {}", FIELDS.join(", ")),
            |similar| format!("did you mean {similar:?}?"),
        );
        findings.error(format!("{path}.{unknown}"), "unknown key", fix);
    }
    for (required, example) in [("units", "1"), ("namespaces", "[ml]")] {
        if fields.get(required).is_none_or(Value::is_null) {
            findings.error(path, format!("it has no {required}"), format!("add `{required}: {example}`"));
        }
    }
    let mut reader = FieldReader { path, fields, findings };
    let units = reader.read("units", |text| value::count_at_least(text, 1));
    let namespaces = reader.read("namespaces", namespaces);
    let max_wait = reader.read("max-wait", value::any_duration).unwrap_or(DEFAULT_MAX_WAIT);
    let min_stay = reader.read("min-stay", value::any_duration).unwrap_or(DEFAULT_MIN_STAY.min(max_wait));
    Some(CapacityGroup { units: units?, namespaces: namespaces?, min_stay, max_wait })
}

struct FieldReader<'a> {
    path: &'a str,
    fields: &'a Map<String, Value>,
    findings: &'a mut Findings,
}

impl FieldReader<'_> {
    /// The field's value, unless it is absent or has been reported as invalid.
    fn read<T>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        let value = self.fields.get(key).filter(|value| !value.is_null())?;
        let parsed = parse(&scalar_text(value).unwrap_or_default());
        if let Err(expected) = &parsed {
            self.findings.invalid(format!("{}.{key}", self.path), format_args!("{value}"), expected);
        }
        parsed.ok()
    }
}

fn namespaces(text: &str) -> Parsed<BTreeSet<String>> {
    let all: Option<BTreeSet<_>> =
        items(text).map(|name| names::is_label(name).then(|| name.into())).collect();
    all.filter(|all| !all.is_empty()).ok_or_else(|| "a list of namespaces, such as [ml]".into())
}
