//! Validates a traffic split.

use std::collections::BTreeSet;

use super::syntax::NAME_SYNTAX;
use crate::{Findings, Kind, TrafficTarget, names};

/// Checks the `spec.traffic` of a Service or a Route.
pub(super) fn validate(targets: &[TrafficTarget], kind: Kind, out: &mut Findings) {
    let mut tags = BTreeSet::new();
    for (index, target) in targets.iter().enumerate() {
        let path = format!("spec.traffic[{index}]");
        destination(target, kind, &path, out);
        if let Some(percent) = target.percent.filter(|percent| !(0..=100).contains(percent)) {
            out.invalid(format!("{path}.percent"), percent, "0 to 100");
        }
        if target.url.is_some() {
            out.error(format!("{path}.url"), "this field belongs to status", "remove it");
        }
        match &target.tag {
            Some(tag) if !names::is_service_name(tag) => out.invalid(format!("{path}.tag"), tag, NAME_SYNTAX),
            Some(tag) if !tags.insert(tag) => {
                out.error(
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
        out.error(
            "spec.traffic",
            format!("Traffic targets sum to {sum}, want 100"),
            "make the percentages add up to 100",
        );
    }
}

fn destination(target: &TrafficTarget, kind: Kind, path: &str, out: &mut Findings) {
    let named = [("revisionName", &target.revision_name), ("configurationName", &target.configuration_name)];
    for (field, name) in named {
        if let Some(name) = name.as_ref().filter(|name| !names::is_service_name(name)) {
            out.invalid(format!("{path}.{field}"), name, NAME_SYNTAX);
        }
    }
    let is_pinned = target.revision_name.is_some();
    if kind == Kind::Service && target.configuration_name.is_some() {
        let message = "a Service routes to its own Configuration only";
        out.error(format!("{path}.configurationName"), message, "replace it with latestRevision: true");
    } else if kind == Kind::Route && is_pinned == target.configuration_name.is_some() {
        out.error(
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
        out.error(
            format!("{path}.latestRevision"),
            message,
            "give either a revisionName or latestRevision: true",
        );
    }
}
