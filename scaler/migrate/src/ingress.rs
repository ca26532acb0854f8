//! What is to be said of an Ingress that was written for ingress-nginx.

use tidegate_api::nginx::{self, Policy};
use tidegate_api::{Ingress, Kind};

use crate::Compatibility::{Different, Refused, Supported};
use crate::{Input, Remark};

/// Adds to validation's remarks, and gives each annotation exactly one.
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

/// For an Ingress of a version that the loader does not know.
pub(crate) fn retired(input: &Input) -> Option<Remark> {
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
    for (rule, it) in ingress.spec.iter().flat_map(|spec| spec.rules.iter().flatten()).enumerate() {
        for (index, path) in it.http.iter().flat_map(|http| &http.paths).enumerate() {
            if let Some(Err(expected)) = path.path.as_deref().map(nginx::pattern) {
                let subject = format!("spec.rules[{rule}].http.paths[{index}].path");
                remarks.push(Remark::new(Refused, subject, format!("blocks this path: use {expected}")));
            }
        }
    }
    remarks
}
