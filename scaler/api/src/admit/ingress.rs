//! Validates an Ingress and its annotations. This includes the checks that an API server would make, because
//! `tidegate check` and `tidegate run` read files without one.

use k8s_openapi::api::networking::v1::{IngressBackend, IngressSpec};
use tidegate_proto::{MAX_ROUTE_BYTES, Pattern};

use crate::{Findings, Ingress, names, nginx};

const PATH_TYPES: [&str; 3] = ["Exact", "Prefix", "ImplementationSpecific"];

pub(super) fn validate(ingress: &Ingress) -> Findings {
    let (mut findings, spec) = (Findings::default(), ingress.spec.clone().unwrap_or_default());
    nginx::validate(&ingress.metadata, false, &mut findings);
    let policy = nginx::Policy::from_meta(&ingress.metadata);
    if policy.use_regex || policy.rewrite_target.is_some() {
        validate_regex_paths(&spec, &mut findings);
    }
    if spec.default_backend.is_none() && spec.rules.iter().flatten().next().is_none() {
        findings.error("spec", "it routes nothing", "add rules, or a defaultBackend");
    }
    if let Some(backend) = &spec.default_backend {
        validate_backend(backend, "spec.defaultBackend", &mut findings);
    }
    for (at, tls) in spec.tls.iter().flatten().enumerate() {
        for (index, name) in tls.hosts.iter().flatten().enumerate() {
            validate_host(name, &format!("spec.tls[{at}].hosts[{index}]"), &mut findings);
        }
    }
    for (at, rule) in spec.rules.iter().flatten().enumerate() {
        if let Some(name) = &rule.host {
            validate_host(name, &format!("spec.rules[{at}].host"), &mut findings);
        }
        for (index, path) in rule.http.iter().flat_map(|http| &http.paths).enumerate() {
            let at = format!("spec.rules[{at}].http.paths[{index}]");
            if !PATH_TYPES.contains(&path.path_type.as_str()) {
                findings.invalid(
                    format!("{at}.pathType"),
                    &path.path_type,
                    "Exact, Prefix or ImplementationSpecific",
                );
            }
            if let Some(text) = path.path.as_ref().filter(|text| !text.is_empty() && !text.starts_with('/')) {
                findings.invalid(format!("{at}.path"), text, "a path that starts with /");
            }
            validate_backend(&path.backend, &format!("{at}.backend"), &mut findings);
        }
    }
    findings
}

/// Checks the paths as regular expressions. A bad one is only a warning, because the Ingress's other paths are still
/// served.
fn validate_regex_paths(spec: &IngressSpec, findings: &mut Findings) {
    let mut total_bytes = 0;
    for (at, rule) in spec.rules.iter().flatten().enumerate() {
        for (index, path) in rule.http.iter().flat_map(|http| &http.paths).enumerate() {
            let measured = Pattern::measure(path.path.as_deref().unwrap_or_default());
            total_bytes += Pattern::cost(&measured);
            if let Err(error) = measured {
                let fix = format!("use {}", nginx::simpler_pattern(&error));
                findings.warn(
                    format!("spec.rules[{at}].http.paths[{index}].path"),
                    "this path is blocked",
                    fix,
                );
            }
            if total_bytes > MAX_ROUTE_BYTES {
                let message =
                    format!("the route is blocked: its paths take more than {} MiB", MAX_ROUTE_BYTES >> 20);
                return findings.warn(
                    "spec.rules",
                    message,
                    "split it into several Ingresses, or simplify its paths",
                );
            }
        }
    }
}

fn validate_host(name: &str, at: &str, findings: &mut Findings) {
    if !name.is_empty() && !names::is_host(name.strip_prefix("*.").unwrap_or(name)) {
        findings.invalid(at, name, "a host name in lower case, with no port; it may start with *.");
    }
}

fn validate_backend(backend: &IngressBackend, at: &str, findings: &mut Findings) {
    if backend.service.is_some() == backend.resource.is_some() {
        findings.error(at, "it must name one back end", "give either service or resource");
    }
}
