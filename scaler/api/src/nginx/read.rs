//! Reads an object's annotations into a [`Policy`], with a report on each.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::policy::Policy;
use super::report::{AnnotationReport, SupportLevel};
use super::snippet::{Context, Snippet};
use super::table::{self, ACCESS, ALREADY_SO, BACKEND_TLS, OTHERS};
use crate::closest;

/// The prefix of every ingress-nginx annotation.
pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";

pub(super) const SNIPPETS: [(&str, Context); 3] = [
    ("auth-snippet", Context::AuthRequest),
    ("configuration-snippet", Context::Path),
    ("server-snippet", Context::Host),
];

const NO_SUCH_OPTION: &str = "Tidegate has no such option; remove it";

impl Policy {
    /// Parses an object's annotations. For any kind but Ingress, only [`Self::access`] has an effect.
    pub fn from_meta(meta: &ObjectMeta) -> Self {
        let mut policy = table::defaults();
        for (annotation, text) in meta.annotations.iter().flatten() {
            let Some(name) = annotation.strip_prefix(PREFIX) else { continue };
            let (standing, note) = policy.read(name, text.trim());
            policy.remarks.push(AnnotationReport { annotation: annotation.clone(), standing, note });
        }
        if !policy.remarks.is_empty() {
            policy.check_combinations(meta.namespace.as_deref().unwrap_or_default());
        }
        policy
    }

    /// Whether the route must be closed.
    pub fn is_blocked(&self) -> bool {
        self.remarks.iter().any(|report| report.standing == SupportLevel::Blocks)
    }

    /// Whether it has a protection that only an Ingress can have, and that therefore closes any other route.
    pub fn needs_ingress(&self) -> bool {
        self.remarks.iter().any(|report| self.is_protection_of_ingresses(report))
    }

    pub(super) fn is_protection_of_ingresses(&self, report: &AnnotationReport) -> bool {
        match &report.annotation[PREFIX.len()..] {
            "configuration-snippet" | "server-snippet" | "proxy-ssl-secret" => true,
            "proxy-ssl-verify" => self.proxy_ssl.verifies,
            _ => false,
        }
    }

    /// Applies one annotation, whose `name` has no prefix. Returns its support level and the note for its report.
    fn read(&mut self, name: &str, text: &str) -> (SupportLevel, String) {
        if let Some((_, context)) = SNIPPETS.iter().find(|(known, _)| *known == name) {
            return match Snippet::parse(text, *context) {
                Ok(snippet) => {
                    self.add_snippet(snippet, *context);
                    (SupportLevel::Supported, String::new())
                }
                Err(why) => (SupportLevel::Blocks, why),
            };
        }
        let tables = [
            (ACCESS, SupportLevel::Blocks),
            (BACKEND_TLS, SupportLevel::Blocks),
            (OTHERS, SupportLevel::NoEffect),
        ];
        for (table, when_invalid) in tables {
            let Some((_, set)) = table.iter().find(|(known, _)| *known == name) else { continue };
            return match (set(self, text), table::difference(name, text)) {
                (Err(expected), _) => (when_invalid, format!("{text:?} is not valid; use {expected}")),
                (Ok(()), Some(difference)) => (SupportLevel::Different, difference.into()),
                (Ok(()), None) => (SupportLevel::Supported, String::new()),
            };
        }
        match ALREADY_SO.iter().find(|(known, ..)| *known == name) {
            Some((_, values, _))
                if values.is_empty() || values.iter().any(|value| value.eq_ignore_ascii_case(text)) =>
            {
                (SupportLevel::Supported, String::new())
            }
            Some((.., otherwise)) => (SupportLevel::NoEffect, (*otherwise).into()),
            None => judge_unknown(name, text),
        }
    }

    fn add_snippet(&mut self, mut snippet: Snippet, context: Context) {
        let options = &mut self.access.forward_options;
        options.renamed_headers.append(&mut snippet.auth_headers);
        match context {
            Context::AuthRequest => {
                options.request_headers.extend(snippet.request_headers);
                if let Some(method) = snippet.method {
                    self.access.forward.method = method;
                }
            }
            Context::Host => self.server_snippet = Some(snippet),
            Context::Path | Context::Location => {
                self.access.source_rules.clone_from(&snippet.source_rules);
                self.snippet = snippet;
            }
        }
    }

    /// Annotations that are valid one by one can still be incomplete together.
    fn check_combinations(&mut self, namespace: &str) {
        use SupportLevel::{Blocks, NoEffect};
        const NEEDS_URL: &str = "it needs auth-url, since there is no global one; add that";
        const NEEDS_CA: &str = "it needs auth-tls-secret; add that";
        const FOREIGN: &str = "it names an object in another namespace; copy that into this one";

        let (access, ssl, rewrites) = (&self.access, &self.proxy_ssl, &self.response_rewrites);
        let is_foreign = |reference: &Option<String>| {
            reference
                .as_ref()
                .and_then(|text| text.split_once('/'))
                .is_some_and(|(other, _)| other != namespace)
        };
        let (lacks_url, certificate) = (access.forward.url.is_empty(), &access.client_certificate);
        let lacks_ca = certificate.secret.is_none() && certificate.mode != Some("off");
        let lacks_half = rewrites.location_from.is_some() != rewrites.location_to.is_some();
        let faults = [
            ("auth-type", access.basic && access.secret.is_none(), Blocks, "it needs auth-secret; add that"),
            ("auth-secret", !access.basic, Blocks, "it needs auth-type; set that to basic"),
            (
                "auth-secret",
                is_foreign(&access.secret),
                Blocks,
                "the Secret is in another namespace; copy it into this one",
            ),
            ("auth-signin", lacks_url, Blocks, NEEDS_URL),
            ("auth-snippet", lacks_url, Blocks, NEEDS_URL),
            ("auth-proxy-set-headers", lacks_url, Blocks, NEEDS_URL),
            (
                "auth-proxy-set-headers",
                is_foreign(&access.forward_options.headers_config_map),
                Blocks,
                FOREIGN,
            ),
            (
                "configuration-snippet",
                lacks_url && !access.forward_options.renamed_headers.is_empty(),
                Blocks,
                NEEDS_URL,
            ),
            ("auth-tls-secret", is_foreign(&certificate.secret), Blocks, FOREIGN),
            ("auth-tls-verify-client", lacks_ca, Blocks, NEEDS_CA),
            ("auth-tls-match-cn", lacks_ca, Blocks, NEEDS_CA),
            (
                "auth-tls-match-cn",
                certificate.mode == Some("off"),
                Blocks,
                "it needs a certificate; turn auth-tls-verify-client on",
            ),
            ("proxy-ssl-secret", is_foreign(&ssl.secret), Blocks, FOREIGN),
            (
                "proxy-ssl-verify",
                ssl.verifies && ssl.secret.is_none(),
                Blocks,
                "it needs proxy-ssl-secret; add that",
            ),
            (
                "proxy-ssl-verify",
                ssl.verifies && self.forwarding.tls.is_none(),
                Blocks,
                "it needs TLS; set backend-protocol to HTTPS or GRPCS",
            ),
            ("custom-headers", is_foreign(&self.custom_headers), NoEffect, FOREIGN),
            ("default-backend", is_foreign(&self.default_backend), NoEffect, FOREIGN),
            (
                "custom-http-errors",
                self.default_backend.is_none(),
                NoEffect,
                "it needs default-backend, since there is no global one; add that",
            ),
            (
                "x-forwarded-prefix",
                self.rewrite_target.is_none(),
                NoEffect,
                "as in ingress-nginx, it needs rewrite-target; add that",
            ),
            (
                "proxy-redirect-from",
                lacks_half && rewrites.location_to.is_none(),
                NoEffect,
                "it needs proxy-redirect-to; add that",
            ),
            (
                "proxy-redirect-to",
                lacks_half && rewrites.location_from.is_none(),
                NoEffect,
                "it needs proxy-redirect-from; add that",
            ),
        ];
        for (name, _, standing, note) in faults.into_iter().filter(|(_, is_faulty, ..)| *is_faulty) {
            let report = self.remarks.iter_mut().find(|report| report.annotation[PREFIX.len()..] == *name);
            if let Some(report) = report.filter(|report| report.standing < standing) {
                (report.standing, report.note) = (standing, note.into());
            }
        }
        for reference in [&mut self.custom_headers, &mut self.default_backend] {
            if is_foreign(reference) {
                *reference = None;
            }
        }
    }
}

/// The support level and the note for an annotation that is in no table.
fn judge_unknown(name: &str, text: &str) -> (SupportLevel, String) {
    let names = |table: &'static [(&str, _)]| table.iter().map(|(name, _)| *name);
    let protections = || names(ACCESS).chain(names(BACKEND_TLS)).chain(SNIPPETS.map(|(name, _)| name));
    if table::SAFE_TO_IGNORE.contains(&name) || matches!(text, "false" | "off") {
        return (SupportLevel::NoEffect, NO_SUCH_OPTION.into());
    }
    let suggestion = closest(name, protections().chain(names(OTHERS)));
    match suggestion {
        // A misspelled access rule would leave the app unprotected, so it blocks the route.
        Some(known) if protections().any(|name| name == known) => {
            (SupportLevel::Blocks, format!("it is unknown; did you mean {known}?"))
        }
        _ if table::restricts_access(name) => (
            SupportLevel::Blocks,
            "Tidegate cannot enforce it; protect the app in another way, and remove it".into(),
        ),
        Some(known) => (SupportLevel::NoEffect, format!("it is unknown; did you mean {known}?")),
        None => (SupportLevel::NoEffect, NO_SUCH_OPTION.into()),
    }
}
