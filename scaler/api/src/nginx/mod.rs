//! Parses the annotations of ingress-nginx into a [`Policy`], and reports how far Tidegate supports each one.

mod table;
mod values;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_proto::{Cors, ForwardAuth, Forwarding, Sources};

use self::table::{ACCESS, OTHERS, SAFE_TO_IGNORE};
pub use self::values::{pattern, simpler_pattern};
#[allow(deprecated)]
pub use crate::deprecated::{Remark, Standing};
use crate::{Findings, closest};

/// The prefix of every ingress-nginx annotation.
pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";

/// How far Tidegate supports an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SupportLevel {
    /// The annotation works as it does in ingress-nginx.
    Supported,
    /// The annotation works, with the difference that the note describes.
    Different,
    /// The annotation is ignored.
    NoEffect,
    /// The route is closed, because it cannot be protected as asked.
    Blocks,
}

/// The result of checking one annotation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnnotationReport {
    /// The annotation's key, with its prefix.
    pub annotation: String,
    /// How far the annotation is supported.
    pub standing: SupportLevel,
    /// Why, and what to do. Empty if it is supported.
    pub note: String,
}

/// The parsed ingress-nginx annotations of one object.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// One report for each annotation.
    pub remarks: Vec<AnnotationReport>,
    /// The access rules.
    pub access: Access,
    /// `proxy-body-size`; 0 is no limit.
    pub body_limit: u64,
    /// `ssl-redirect`, which applies only to hosts that have TLS.
    pub ssl_redirect: bool,
    /// `force-ssl-redirect`, which applies to every host.
    pub force_ssl_redirect: bool,
    /// The values of `permanent-redirect` and `permanent-redirect-code`.
    pub permanent_redirect: (Option<String>, u16),
    /// The values of `temporal-redirect` and `temporal-redirect-code`.
    pub temporal_redirect: (Option<String>, u16),
    /// `app-root`
    pub app_root: Option<String>,
    /// `from-to-www-redirect`
    pub www_redirect: bool,
    /// `rewrite-target`
    pub rewrite_target: Option<String>,
    /// `use-regex`
    pub use_regex: bool,
    /// `upstream-vhost`
    pub upstream_host: Option<String>,
    /// The timeouts, and `backend-protocol`.
    pub forwarding: Forwarding,
    /// The value of `enable-cors`, and the `cors-*` options.
    pub cors: (bool, Cors),
    /// Session affinity.
    pub sticky: Sticky,
    /// The canary annotations.
    pub canary: Canary,
}

/// The access rules. They run before a request can wake an app.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// The allow and deny lists.
    pub sources: Sources,
    /// `limit-rps` and `limit-rpm`, each as a count and the time that it is for.
    pub rates: Vec<(u32, Duration)>,
    /// `limit-burst-multiplier`
    pub burst_multiplier: u32,
    /// `limit-allowlist`
    pub unlimited: Vec<ipnet::IpNet>,
    /// `auth-type: basic`
    pub basic: bool,
    /// `auth-secret`, as written.
    pub secret: Option<String>,
    /// `auth-secret-type: auth-map`
    pub secret_is_map: bool,
    /// `auth-realm`
    pub realm: String,
    /// `auth-url` and its related annotations. The URL is empty if `auth-url` is unset.
    pub forward: ForwardAuth,
}

/// Session affinity: how related requests are sent to the same instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sticky {
    /// `affinity: cookie`
    pub by_cookie: bool,
    /// `session-cookie-name`
    pub name: Option<String>,
    /// `session-cookie-path`
    pub path: Option<String>,
    /// The cookie's other attributes, each after `; `.
    pub attributes: String,
    /// `upstream-hash-by`
    pub hash_by: Option<String>,
}

/// Which requests a canary Ingress takes from the main Ingress with the same host and path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Canary {
    /// `canary`
    pub enabled: bool,
    /// `canary-weight`
    pub weight: u32,
    /// `canary-weight-total`
    pub total: u32,
    /// `canary-by-header`
    pub header: Option<String>,
    /// `canary-by-header-value`
    pub value: Option<String>,
    /// `canary-by-header-pattern`
    pub pattern: Option<String>,
    /// `canary-by-cookie`
    pub cookie: Option<String>,
}

impl Policy {
    /// Parses an object's annotations. For any kind but Ingress, only [`Self::access`] has an effect.
    pub fn from_meta(meta: &ObjectMeta) -> Self {
        let mut policy = table::defaults();
        for (annotation, text) in meta.annotations.iter().flatten() {
            let Some(name) = annotation.strip_prefix(PREFIX) else { continue };
            let (standing, note) = policy.read(name, text.trim());
            policy.remarks.push(AnnotationReport { annotation: annotation.clone(), standing, note });
        }
        // Annotations that are valid one by one can still be incomplete together. That must block the route as well.
        let Access { basic, secret, forward, .. } = &policy.access;
        let own_namespace = format!("{}/", meta.namespace.as_deref().unwrap_or_default());
        let is_foreign =
            secret.as_ref().is_some_and(|secret| secret.contains('/') && !secret.starts_with(&own_namespace));
        let lacks_url = forward.url.is_empty();
        for (name, is_faulty, note) in [
            ("auth-type", *basic && secret.is_none(), "it needs auth-secret; add that"),
            ("auth-secret", !basic, "it needs auth-type; set that to basic"),
            ("auth-secret", is_foreign, "the Secret is in another namespace; copy it into this one"),
            ("auth-signin", lacks_url, "it needs auth-url, since there is no global one; add that"),
        ] {
            let report = policy.remarks.iter_mut().find(|report| report.annotation[PREFIX.len()..] == *name);
            if let Some(report) = report.filter(|report| is_faulty && report.standing != SupportLevel::Blocks)
            {
                report.standing = SupportLevel::Blocks;
                report.note = note.into();
            }
        }
        policy
    }

    /// Whether the route must be closed.
    pub fn is_blocked(&self) -> bool {
        self.remarks.iter().any(|report| report.standing == SupportLevel::Blocks)
    }

    /// Applies one annotation, whose `name` has no prefix. Returns its support level and the note for its report.
    fn read(&mut self, name: &str, text: &str) -> (SupportLevel, String) {
        let tables = [(ACCESS, SupportLevel::Blocks), (OTHERS, SupportLevel::NoEffect)];
        for (table, when_invalid) in tables {
            let Some((_, set)) = table.iter().find(|(known, _)| *known == name) else { continue };
            return match (set(self, text), table::difference(name)) {
                (Err(expected), _) => (when_invalid, format!("{text:?} is not valid; use {expected}")),
                (Ok(()), Some(difference)) => (SupportLevel::Different, difference.into()),
                (Ok(()), None) => (SupportLevel::Supported, String::new()),
            };
        }
        let names = |table: &'static [(&str, _)]| table.iter().map(|(name, _)| *name);
        let suggestion = closest(name, names(ACCESS).chain(names(OTHERS)));
        if SAFE_TO_IGNORE.contains(&name) || matches!(text, "false" | "off") {
            (SupportLevel::NoEffect, "Tidegate has no such option; remove it".into())
        } else if name.ends_with("-snippet") {
            (
                SupportLevel::Blocks,
                "snippets are nginx's own language, and may restrict access; remove it".into(),
            )
        } else if table::restricts_access(name) {
            (
                SupportLevel::Blocks,
                "Tidegate cannot enforce it; protect the app in another way, and remove it".into(),
            )
        } else if let Some(suggestion) = suggestion {
            // A misspelled access rule would leave the app unprotected, so it blocks the route.
            let standing = if names(ACCESS).any(|rule| rule == suggestion) {
                SupportLevel::Blocks
            } else {
                SupportLevel::NoEffect
            };
            (standing, format!("it is unknown; did you mean {suggestion}?"))
        } else {
            (SupportLevel::NoEffect, "Tidegate has no such option; remove it".into())
        }
    }
}

impl AnnotationReport {
    /// The message to show the user, if the annotation is ignored or blocks the route.
    pub fn problem(&self) -> Option<String> {
        match self.standing {
            SupportLevel::Supported | SupportLevel::Different => None,
            SupportLevel::NoEffect => Some(format!("has no effect: {}", self.note)),
            SupportLevel::Blocks => Some(format!("blocks the route: {}", self.note)),
        }
    }
}

/// Reports on each nginx annotation of an Ingress.
pub fn review(meta: &ObjectMeta) -> Vec<AnnotationReport> {
    Policy::from_meta(meta).remarks
}

/// Like [`review`], for any kind but Ingress. On those kinds only the access rules have an effect.
pub fn review_access(meta: &ObjectMeta) -> Vec<AnnotationReport> {
    let mut remarks = if has_annotations(meta) { review(meta) } else { Vec::new() };
    for report in &mut remarks {
        let works = matches!(report.standing, SupportLevel::Supported | SupportLevel::Different);
        if works && !is_access_rule(&report.annotation) {
            report.standing = SupportLevel::NoEffect;
            report.note = "move it to an Ingress".into();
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
    ACCESS.iter().chain(OTHERS).map(|(name, _)| *name)
}

/// Validates an object's nginx annotations. One that would block the route is an error. With `only_access`, every
/// annotation that is not an access rule gets a warning.
pub(crate) fn validate(meta: &ObjectMeta, only_access: bool, findings: &mut Findings) {
    for AnnotationReport { annotation, standing, note } in review(meta) {
        let path = format!("metadata.annotations[{annotation}]");
        let is_access = is_access_rule(&annotation);
        match standing {
            SupportLevel::Blocks => findings.error(path, "this would block the route", note),
            SupportLevel::NoEffect => findings.warn(path, "has no effect", note),
            _ if only_access && !is_access => {
                findings.warn(path, "has no effect here", "move it to an Ingress")
            }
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
    ACCESS.iter().any(|(name, _)| annotation.strip_prefix(PREFIX) == Some(name))
}
