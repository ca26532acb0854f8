//! Validates a container's probes.

use k8s_openapi::api::core::v1::{Container, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::fields;
use super::syntax::{non_empty, one_of};
use crate::{FeatureGate, Features, Findings};

/// What a container does in its pod, which decides the probes, ports and variables that it may have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The container that receives requests.
    Serving,
    /// Any other regular container.
    Sidecar,
    /// An init container.
    Init,
}

/// Checks the probes of the container at `path`.
pub(super) fn validate(
    container: &Container,
    role: Role,
    path: &str,
    features: &Features,
    findings: &mut Findings,
) {
    let probes = [
        ("readinessProbe", &container.readiness_probe),
        ("livenessProbe", &container.liveness_probe),
        ("startupProbe", &container.startup_probe),
    ];
    for (field, probe) in probes {
        let Some(probe) = probe else { continue };
        let path = format!("{path}.{field}");
        match role {
            Role::Init => {
                findings.error(path, "an init container takes no probes", "remove it");
                continue;
            }
            Role::Sidecar => fields::require(FeatureGate::MultiContainerProbing, &path, features, findings),
            Role::Serving => {}
        }
        validate_handler(probe, container, role, &path, findings);
        validate_timing(probe, &path, findings);
        warn_of_ignored_hosts(probe, &path, findings);
        if field == "readinessProbe" {
            validate_readiness(probe, &path, findings);
        } else if let Some(threshold) = probe.success_threshold.filter(|&threshold| threshold > 1) {
            findings.invalid(
                format!("{path}.successThreshold"),
                threshold,
                "1: only readiness can ask for more",
            );
        }
    }
}

fn validate_handler(probe: &Probe, container: &Container, role: Role, path: &str, findings: &mut Findings) {
    let ports = [
        ("httpGet", probe.http_get.as_ref().map(|action| action.port.clone())),
        ("tcpSocket", probe.tcp_socket.as_ref().map(|action| action.port.clone())),
        ("grpc", probe.grpc.as_ref().map(|action| IntOrString::Int(action.port))),
    ];
    if ports.iter().filter(|(_, port)| port.is_some()).count() + usize::from(probe.exec.is_some()) != 1 {
        findings.error(
            path,
            "a probe needs exactly one handler",
            "give one of httpGet, tcpSocket, grpc and exec",
        );
    }
    if probe.exec.as_ref().is_some_and(|exec| exec.command.as_ref().is_none_or(Vec::is_empty)) {
        findings.error(format!("{path}.exec.command"), "missing field", "give the command to run");
    }
    if let Some(get) = &probe.http_get {
        // Knative runs readiness probes itself, and accepts the scheme in upper or lower case.
        let scheme = get.scheme.as_deref().map(str::to_ascii_uppercase);
        one_of(&scheme, &["HTTP", "HTTPS"], format!("{path}.httpGet.scheme"), findings);
    }
    let declared =
        container.ports.iter().flatten().next().and_then(|port| non_empty(&port.name)).unwrap_or("http");
    for (field, port) in ports {
        let path = format!("{path}.{field}.port");
        match port {
            Some(IntOrString::Int(number)) if u16::try_from(number).is_err() => {
                findings.invalid(path, number, "a port from 1 to 65535")
            }
            Some(IntOrString::Int(0) | IntOrString::String(_)) if role == Role::Sidecar => {
                findings.error(
                    path,
                    "this container has no declared port to probe",
                    "give the port's number",
                );
            }
            Some(IntOrString::String(name)) if !name.is_empty() && name != declared => {
                findings.invalid(path, name, &format!("a number without quotes, or the name {declared:?}"));
            }
            _ => {}
        }
    }
}

fn validate_timing(probe: &Probe, path: &str, findings: &mut Findings) {
    for (field, number) in [
        ("initialDelaySeconds", probe.initial_delay_seconds),
        ("periodSeconds", probe.period_seconds),
        ("timeoutSeconds", probe.timeout_seconds),
        ("successThreshold", probe.success_threshold),
        ("failureThreshold", probe.failure_threshold),
    ] {
        if let Some(number) = number.filter(|number| number.is_negative()) {
            findings.invalid(format!("{path}.{field}"), number, "0 or more");
        }
    }
}

fn validate_readiness(probe: &Probe, path: &str, findings: &mut Findings) {
    let is_set = |number: Option<i32>| number.is_some_and(|number| number != 0);
    for (field, number) in
        [("failureThreshold", probe.failure_threshold), ("timeoutSeconds", probe.timeout_seconds)]
    {
        if is_set(number) && !is_set(probe.period_seconds) {
            findings.error(
                format!("{path}.{field}"),
                "is not allowed without periodSeconds",
                "set periodSeconds, or remove it",
            );
        }
    }
}

fn warn_of_ignored_hosts(probe: &Probe, path: &str, findings: &mut Findings) {
    let hosts = [
        ("httpGet", probe.http_get.as_ref().map(|action| &action.host)),
        ("tcpSocket", probe.tcp_socket.as_ref().map(|action| &action.host)),
    ];
    for (field, _) in hosts.iter().filter(|(_, host)| host.and_then(non_empty).is_some()) {
        findings.warn(
            format!("{path}.{field}.host"),
            "has no effect: the instance itself is probed",
            "remove it",
        );
    }
}
