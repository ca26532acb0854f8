//! Validates a traffic split.

use std::collections::BTreeSet;

use super::syntax::NAME_SYNTAX;
use crate::{Findings, Kind, TrafficTarget, names};

/// Checks the `spec.traffic` of a Service or a Route.
pub(super) fn validate(targets: &[TrafficTarget], kind: Kind, findings: &mut Findings) {
    let mut tags = BTreeSet::new();
    for (index, target) in targets.iter().enumerate() {
        let path = format!("spec.traffic[{index}]");
        validate_destination(target, kind, &path, findings);
        if let Some(percent) = target.percent.filter(|percent| !(0..=100).contains(percent)) {
            findings.invalid(format!("{path}.percent"), percent, "0 to 100");
        }
        if target.url.is_some() {
            findings.error(format!("{path}.url"), "this field belongs to status", "remove it");
        }
        match &target.tag {
            Some(tag) if !names::is_service_name(tag) => {
                findings.invalid(format!("{path}.tag"), tag, NAME_SYNTAX)
            }
            Some(tag) if !tags.insert(tag) => {
                findings.error(
                    format!("{path}.tag"),
                    format!("the tag {tag:?} is used twice"),
                    "rename one of the two",
                );
            }
            _ => {}
        }
    }
    let sum: i128 = targets.iter().filter_map(|target| target.percent).map(i128::from).sum();
    if sum != 100 {
        findings.error(
            "spec.traffic",
            format!("Traffic targets sum to {sum}, want 100"),
            "make the percentages add up to 100",
        );
    }
}

fn validate_destination(target: &TrafficTarget, kind: Kind, path: &str, findings: &mut Findings) {
    let named = [("revisionName", &target.revision_name), ("configurationName", &target.configuration_name)];
    for (field, name) in named {
        if let Some(name) = name.as_ref().filter(|name| !names::is_service_name(name)) {
            findings.invalid(format!("{path}.{field}"), name, NAME_SYNTAX);
        }
    }
    let is_pinned = target.revision_name.is_some();
    if kind == Kind::Service && target.configuration_name.is_some() {
        let message = "a Service routes to its own Configuration only";
        findings.error(format!("{path}.configurationName"), message, "replace it with latestRevision: true");
    } else if kind == Kind::Route && is_pinned == target.configuration_name.is_some() {
        findings.error(
            path,
            "a target needs exactly one of revisionName and configurationName",
            "give one of the two",
        );
    }
    if target.latest_revision == Some(is_pinned) {
        let message = if is_pinned {
            "cannot be true beside revisionName"
        } else {
            "cannot be false without revisionName"
        };
        findings.error(
            format!("{path}.latestRevision"),
            message,
            "give either a revisionName or latestRevision: true",
        );
    }
}
