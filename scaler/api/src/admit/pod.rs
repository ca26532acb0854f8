//! Validates a Revision's pod spec as a whole.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodSpec;

use super::probes::Role;
use super::syntax::non_empty;
use super::{container, fields, volumes};
use crate::{FeatureGate, Findings, RevisionSpec, Settings, names};

/// The API server's wording, which Knative's conformance suite expects to the letter.
const SUBDOMAIN_SYNTAX: &str = "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, \
    '-' or '.', and must start and end with an alphanumeric character (e.g. 'example.com', regex used for \
    validation is '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";

/// Checks the spec at `path`.
pub(super) fn validate(spec: &RevisionSpec, path: &str, settings: &Settings, findings: &mut Findings) {
    let pod = &spec.pod;
    fields::validate(pod, path, &settings.features, findings);
    validate_limits(spec, path, settings, findings);
    validate_serving_port(pod, path, settings, findings);
    let serving = spec.serving_index();
    let regular = pod.containers.iter().enumerate().map(|(index, container)| {
        let role = if serving == Some(index) { Role::Serving } else { Role::Sidecar };
        (container, role, format!("{path}.containers[{index}]"))
    });
    let init = pod.init_containers.iter().flatten().enumerate();
    let init =
        init.map(|(index, container)| (container, Role::Init, format!("{path}.initContainers[{index}]")));
    let volumes = volumes::validate(pod, path, &settings.features, findings);
    let mut taken = BTreeSet::new();
    for (container, role, path) in regular.chain(init) {
        container::validate(container, role, &path, &settings.features, findings);
        volumes::validate_mounts(container, &volumes, &path, findings);
        if !container.name.is_empty() && !taken.insert(&container.name) {
            let message = format!("two containers are named {:?}", container.name);
            findings.error(format!("{path}.name"), message, "rename one of the two");
        }
    }
    if let Some(name) = non_empty(&pod.service_account_name).filter(|name| !names::is_subdomain(name)) {
        findings.error(
            format!("{path}.serviceAccountName"),
            format!("invalid value: {name}"),
            SUBDOMAIN_SYNTAX,
        );
    }
    if let Some(context) = &pod.security_context {
        let named = [
            ("runAsUser", context.run_as_user),
            ("runAsGroup", context.run_as_group),
            ("fsGroup", context.fs_group),
        ];
        let groups = context.supplemental_groups.iter().flatten().map(|&id| ("supplementalGroups", Some(id)));
        container::validate_ids(named.into_iter().chain(groups), path, findings);
    }
}

fn validate_limits(spec: &RevisionSpec, path: &str, settings: &Settings, findings: &mut Findings) {
    let limits = &settings.defaults;
    let max_timeout = i64::try_from(limits.max_timeout.as_secs()).unwrap_or(i64::MAX);
    if let Some(timeout) = spec.timeout_seconds.filter(|timeout| !(0..=max_timeout).contains(timeout)) {
        let expected = format!("0 to {max_timeout}, or raise max-revision-timeout-seconds in the settings");
        findings.invalid(format!("{path}.timeoutSeconds"), timeout, &expected);
    }
    let (min, max) =
        (i64::from(!limits.allow_container_concurrency_zero), limits.container_concurrency_max_limit);
    if let Some(count) = spec.container_concurrency.filter(|count| !(min..=max.into()).contains(count)) {
        findings.invalid(format!("{path}.containerConcurrency"), count, &format!("{min} to {max}"));
    }
    let others = [
        ("responseStartTimeoutSeconds", spec.response_start_timeout_seconds),
        ("idleTimeoutSeconds", spec.idle_timeout_seconds),
    ];
    for (field, _) in others.iter().filter(|(_, seconds)| seconds.is_some_and(i64::is_negative)) {
        findings.warn(
            format!("{path}.{field}"),
            "a negative limit counts as none",
            "use 0, or a number of seconds",
        );
    }
}

/// Checks that it is clear which container serves requests: at most one port is declared, and exactly one if there
/// are several containers.
fn validate_serving_port(pod: &PodSpec, path: &str, settings: &Settings, findings: &mut Findings) {
    let path = format!("{path}.containers");
    let mut ports = pod.containers.iter().enumerate().flat_map(|(index, container)| {
        container.ports.iter().flatten().enumerate().map(move |(port, _)| (index, port))
    });
    if pod.containers.is_empty() {
        findings.error(&path, "missing field", "add a container with an image");
    } else if pod.containers.len() > 1 {
        fields::require(FeatureGate::MultiContainer, &format!("{path}[1]"), &settings.features, findings);
    }
    if ports.next().is_none() && pod.containers.len() > 1 {
        findings.error(
            &path,
            "no container declares a port",
            "give the one that serves requests a containerPort",
        );
    }
    if let Some((index, port)) = ports.next() {
        let fix = "declare only the port that serves requests; the app may still listen on others";
        findings.error(format!("{path}[{index}].ports[{port}]"), "more than one port is declared", fix);
    }
}
