//! An app's place in a capacity group.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::value::{self, Parsed};
use crate::{Findings, Settings, closest, keys};

/// The capacity group whose units an app's instances take.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Membership {
    /// The group's name.
    pub group: String,
    /// The units that one instance takes.
    pub units: u32,
}

impl Membership {
    /// Reads a Service of either kind. Returns `None` unless it names a group that exists and is open to its namespace.
    pub fn from_meta(meta: &ObjectMeta, settings: &Settings) -> Option<Self> {
        let name = keys::annotation(meta, keys::CAPACITY_GROUP)?;
        let is_open = settings.capacity_groups.get(name)?.namespaces.contains(meta.namespace.as_ref()?);
        is_open.then(|| Self { group: name.into(), units: annotated_units(meta).unwrap_or(1) })
    }
}

pub(crate) fn units(text: &str) -> Parsed<u32> {
    value::count_at_least(text, 1)
}

/// Checks the annotations of a Service of either kind against the settings.
pub(crate) fn validate(meta: &ObjectMeta, settings: &Settings, findings: &mut Findings) {
    let path = |key| format!("metadata.annotations[{key}]");
    let Some(name) = keys::annotation(meta, keys::CAPACITY_GROUP) else {
        if keys::annotation(meta, keys::CAPACITY_UNITS).is_some() {
            findings.warn(
                path(keys::CAPACITY_UNITS),
                "has no effect",
                format!("add {}", keys::CAPACITY_GROUP),
            );
        }
        return;
    };
    let Some(group) = settings.capacity_groups.get(name) else {
        let fix = closest(name, settings.capacity_groups.keys().map(String::as_str))
            .map_or("add it to the setting capacity-groups".into(), |similar| {
                format!("did you mean {similar:?}?")
            });
        return findings.error(
            path(keys::CAPACITY_GROUP),
            format!("there is no capacity group {name:?}"),
            fix,
        );
    };
    if let Some(namespace) =
        meta.namespace.as_ref().filter(|namespace| !group.namespaces.contains(*namespace))
    {
        findings.error(
            path(keys::CAPACITY_GROUP),
            format!("the capacity group {name} is not open to the namespace {namespace}"),
            "list that under its namespaces in the setting capacity-groups",
        );
    }
    if let Some(units) = annotated_units(meta).filter(|units| *units > group.units) {
        let expected = format!("at most {}, which is all that the capacity group {name} has", group.units);
        findings.invalid(path(keys::CAPACITY_UNITS), units, &expected);
    }
}

fn annotated_units(meta: &ObjectMeta) -> Option<u32> {
    units(keys::annotation(meta, keys::CAPACITY_UNITS)?).ok()
}
