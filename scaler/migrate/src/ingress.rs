//! Reviews an Ingress that was written for ingress-nginx.

use tidegate_api::nginx::{self, Policy};
use tidegate_api::{Ingress, Kind};

use crate::Compatibility::{Different, Refused, Supported};
use crate::{Input, Remark};

/// Replaces validation's remarks on nginx annotations with exactly one remark for each, and adds one for each path
/// that is not a usable regular expression.
pub(crate) fn review(ingress: &Ingress, remarks: &mut Vec<Remark>) {
    let policy = Policy::from_meta(&ingress.metadata);
    remarks.retain(|remark| !remark.subject.starts_with(&format!("metadata.annotations[{}", nginx::PREFIX)));
    remarks.extend(policy.remarks.iter().map(annotation));
    if policy.use_regex || policy.rewrite_target.is_some() {
        let unusable = unusable_patterns(ingress);
        remarks.retain(|remark| unusable.iter().all(|refused| refused.subject != remark.subject));
        remarks.extend(unusable);
    }
}

/// Refuses an Ingress of an API version that Kubernetes has removed, and that the loader therefore skips.
pub(crate) fn review_removed_version(input: &Input) -> Option<Remark> {
    let is_retired = ["extensions/v1beta1", "networking.k8s.io/v1beta1"].contains(&input.text("/apiVersion"));
    let note =
        format!("Kubernetes no longer serves this version; convert it to {}", Kind::Ingress.api_version());
    (is_retired && input.text("/kind") == Kind::Ingress.name())
        .then(|| Remark::new(Refused, "apiVersion", note))
}

fn annotation(remark: &nginx::AnnotationReport) -> Remark {
    let standing = match remark.standing {
        nginx::SupportLevel::Supported => Supported,
        nginx::SupportLevel::Different | nginx::SupportLevel::NoEffect => Different,
        nginx::SupportLevel::Blocks => Refused,
    };
    Remark::new(standing, &remark.annotation, remark.problem().unwrap_or_else(|| remark.note.clone()))
}

fn unusable_patterns(ingress: &Ingress) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for (rule_index, rule) in ingress.spec.iter().flat_map(|spec| spec.rules.iter().flatten()).enumerate() {
        for (index, path) in rule.http.iter().flat_map(|http| &http.paths).enumerate() {
            if let Some(Err(expected)) = path.path.as_deref().map(nginx::pattern) {
                let subject = format!("spec.rules[{rule_index}].http.paths[{index}].path");
                remarks.push(Remark::new(Refused, subject, format!("blocks this path: use {expected}")));
            }
        }
    }
    remarks
}
