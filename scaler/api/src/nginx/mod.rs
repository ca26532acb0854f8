//! Parses the annotations of ingress-nginx into a [`Policy`], and reports how far Tidegate supports each one.

mod policy;
mod read;
mod report;
mod snippet;
mod syntax;
mod table;
mod values;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use self::policy::{
    Access, Canary, ClientCertificate, ForwardOptions, Policy, ProxySsl, ResponseRewrites, Sticky,
};
pub use self::read::PREFIX;
use self::read::SNIPPETS;
pub use self::report::{AnnotationReport, SupportLevel};
pub use self::snippet::Snippet;
use self::table::{ACCESS, ALREADY_SO, BACKEND_TLS, OTHERS};
pub use self::values::{expand_route_variables, pattern, simpler_pattern, split_url};
use crate::Findings;
#[allow(deprecated)]
pub use crate::deprecated::{Remark, Standing};

const MOVE_TO_INGRESS: &str = "move it to an Ingress";

/// Reports on each nginx annotation of an Ingress.
pub fn review(meta: &ObjectMeta) -> Vec<AnnotationReport> {
    Policy::from_meta(meta).remarks
}

/// Like [`review`], for any kind but Ingress. On those kinds only the access rules have an effect.
pub fn review_access(meta: &ObjectMeta) -> Vec<AnnotationReport> {
    if !has_annotations(meta) {
        return Vec::new();
    }
    let policy = Policy::from_meta(meta);
    let mut remarks = policy.remarks.clone();
    for report in &mut remarks {
        let works = matches!(report.standing, SupportLevel::Supported | SupportLevel::Different);
        if works && !is_access_rule(&report.annotation) {
            let is_protection = policy.is_protection_of_ingresses(report);
            report.standing = if is_protection { SupportLevel::Blocks } else { SupportLevel::NoEffect };
            report.note = MOVE_TO_INGRESS.into();
        }
    }
    remarks
}

/// Whether the object has any nginx annotation.
pub fn has_annotations(meta: &ObjectMeta) -> bool {
    meta.annotations.iter().flatten().any(|(key, _)| key.starts_with(PREFIX))
}

/// The annotations that have an effect, without their prefix.
pub fn known() -> impl Iterator<Item = &'static str> {
    ACCESS
        .iter()
        .chain(BACKEND_TLS)
        .chain(OTHERS)
        .map(|(name, _)| *name)
        .chain(SNIPPETS.map(|(name, _)| name))
}

/// The annotations that, at least with their usual values, ask for what the gateway does anyway.
pub fn already_satisfied() -> impl Iterator<Item = &'static str> {
    ALREADY_SO.iter().map(|(name, ..)| *name)
}

/// Validates an object's nginx annotations. One that would block the route is an error. With `only_access`, every
/// annotation that is not an access rule gets a warning.
pub(crate) fn validate(meta: &ObjectMeta, only_access: bool, findings: &mut Findings) {
    for AnnotationReport { annotation, standing, note } in
        if only_access { review_access(meta) } else { review(meta) }
    {
        let path = format!("metadata.annotations[{annotation}]");
        match standing {
            SupportLevel::Blocks => findings.error(path, "this would block the route", note),
            SupportLevel::NoEffect if note == MOVE_TO_INGRESS => {
                findings.warn(path, "has no effect here", note)
            }
            SupportLevel::NoEffect => findings.warn(path, "has no effect", note),
            SupportLevel::Supported | SupportLevel::Different => {}
        }
    }
}

/// Like [`validate`], but it only warns. Some charts put the same annotations on all of their objects, and refusing
/// those objects would break more than the one route that the annotation blocks.
pub(crate) fn warn(meta: &ObjectMeta, meta_path: &str, findings: &mut Findings) {
    for AnnotationReport { annotation, standing, note } in review_access(meta) {
        let path = format!("{meta_path}.annotations[{annotation}]");
        match standing {
            SupportLevel::Blocks => findings.warn(path, "this blocks the route", note),
            SupportLevel::NoEffect => findings.warn(path, "has no effect here", note),
            SupportLevel::Supported | SupportLevel::Different => {}
        }
    }
}

/// Warns of every nginx annotation on an object that takes no part in routing.
pub(crate) fn warn_all_ignored(meta: &ObjectMeta, findings: &mut Findings) {
    for AnnotationReport { annotation, .. } in review_access(meta) {
        let path = format!("metadata.annotations[{annotation}]");
        findings.warn(path, "has no effect here", "move it to a route, or to the Service behind it");
    }
}

fn is_access_rule(annotation: &str) -> bool {
    let name = annotation.strip_prefix(PREFIX);
    name == Some("auth-snippet") || ACCESS.iter().any(|(known, _)| name == Some(known))
}
