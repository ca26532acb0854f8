//! Defaulting: fills in the fields that an object's author left out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Capabilities, Container, PodSpec, Probe, SeccompProfile, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::equivalence::is_equivalent;
use crate::{DefaultsSettings, RevisionSpec, RevisionTemplate, SecurePodDefaults, Settings, TrafficTarget};

pub(super) fn traffic(targets: &mut [TrafficTarget]) {
    for target in targets {
        target.latest_revision.get_or_insert(target.revision_name.is_none());
        target.percent.get_or_insert(0);
    }
}

/// Applies defaults to a template. A template that is equivalent to the stored one is replaced by the stored one, so
/// that a change of the settings alone never creates a Revision.
pub(super) fn template(template: &mut RevisionTemplate, old: Option<&RevisionTemplate>, settings: &Settings) {
    if !old.is_some_and(|old| is_equivalent(old, template)) {
        // Adding `enableServiceLinks` to a template that never had it would create a Revision that nobody asked for.
        let service_links = old.is_none_or(|old| old.spec.pod.enable_service_links.is_some());
        revision_spec(&mut template.spec, service_links, settings);
    }
    // Compare again: with its defaults filled in, the template may now match the stored one.
    if let Some(old) = old.filter(|old| is_equivalent(*old, template)) {
        template.clone_from(old);
    }
}

pub(super) fn revision_spec(spec: &mut RevisionSpec, service_links: bool, settings: &Settings) {
    let defaults = &settings.defaults;
    default_timeouts(spec, defaults);
    spec.container_concurrency.get_or_insert(defaults.container_concurrency.into());
    if service_links {
        spec.pod.enable_service_links = spec.pod.enable_service_links.or(defaults.enable_service_links);
    }
    name_containers(&mut spec.pod);
    read_only_mounts(&mut spec.pod);
    let serving = spec.serving_index();
    for (index, container) in spec.pod.containers.iter_mut().enumerate() {
        default_resources(container, defaults);
        if serving == Some(index) {
            container.readiness_probe.get_or_insert_default();
        }
        if let Some(probe) = &mut container.readiness_probe {
            default_readiness_probe(probe);
        }
    }
    harden(&mut spec.pod, settings.features.secure_pod_defaults);
}

fn default_timeouts(spec: &mut RevisionSpec, defaults: &DefaultsSettings) {
    let seconds = |duration: Duration| i64::try_from(duration.as_secs()).unwrap_or(i64::MAX);
    let timeout =
        spec.timeout_seconds.filter(|&non_empty| non_empty != 0).unwrap_or(seconds(defaults.timeout));
    spec.timeout_seconds = Some(timeout);
    let response_start = defaults.response_start_timeout.unwrap_or(defaults.timeout);
    for (field, default) in [
        (&mut spec.response_start_timeout_seconds, seconds(response_start)),
        (&mut spec.idle_timeout_seconds, seconds(defaults.idle_timeout)),
    ] {
        if field.is_none() && (1..timeout).contains(&default) {
            *field = Some(default);
        }
    }
}

/// Gives each unnamed container a name that is not in use, as Knative does.
fn name_containers(pod: &mut PodSpec) {
    let mut taken: BTreeSet<String> = all_containers(pod).map(|container| container.name.clone()).collect();
    let init_containers = pod.init_containers.as_deref_mut().unwrap_or_default();
    for (containers, base_name) in
        [(pod.containers.as_mut_slice(), "user-container"), (init_containers, "init-container")]
    {
        let bare = (containers.len() == 1).then(|| base_name.to_owned());
        let mut names = bare.into_iter().chain((0_usize..).map(|number| format!("{base_name}-{number}")));
        for container in containers.iter_mut().filter(|container| container.name.is_empty()) {
            container.name = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
        }
    }
}

/// Marks mounts read-only unless their volume is of a writable type.
fn read_only_mounts(pod: &mut PodSpec) {
    let writable: BTreeSet<String> = (pod.volumes.iter().flatten())
        .filter(|volume| {
            volume.empty_dir.is_some()
                || volume.persistent_volume_claim.is_some()
                || volume.ephemeral.is_some()
        })
        .map(|volume| volume.name.clone())
        .collect();
    let mounts = all_containers(pod).flat_map(|container| container.volume_mounts.iter_mut().flatten());
    for mount in mounts.filter(|mount| !writable.contains(&mount.name)) {
        mount.read_only = Some(true);
    }
}

fn default_resources(container: &mut Container, defaults: &DefaultsSettings) {
    if defaults.requests.is_empty() && defaults.limits.is_empty() {
        return;
    }
    let fill = |non_empty: &mut Option<BTreeMap<String, Quantity>>, defaults: &BTreeMap<String, Quantity>| {
        for (name, amount) in defaults {
            non_empty.get_or_insert_default().entry(name.clone()).or_insert_with(|| amount.clone());
        }
    };
    let resources = container.resources.get_or_insert_default();
    fill(&mut resources.requests, &defaults.requests);
    fill(&mut resources.limits, &defaults.limits);
}

fn default_readiness_probe(probe: &mut Probe) {
    if probe.tcp_socket.is_none() && probe.http_get.is_none() && probe.exec.is_none() && probe.grpc.is_none()
    {
        probe.tcp_socket = Some(TCPSocketAction::default());
    }
    let fill = |field: &mut Option<i32>, default| {
        *field = field.filter(|&non_empty| non_empty != 0).or(Some(default))
    };
    fill(&mut probe.success_threshold, 1);
    // Without a period the probe is repeated as fast as possible, and the failure threshold and timeout do not apply.
    if probe.period_seconds.is_some_and(|period| period != 0) {
        fill(&mut probe.failure_threshold, 3);
        fill(&mut probe.timeout_seconds, 1);
    }
}

/// Applies `secure-pod-defaults` to the security settings that the user left unset.
fn harden(pod: &mut PodSpec, level: SecurePodDefaults) {
    if level == SecurePodDefaults::Disabled {
        return;
    }
    let pod_context = pod.security_context.clone().unwrap_or_default();
    for container in all_containers(pod) {
        let binds_low_port =
            container.ports.iter().flatten().any(|port| (1..1024).contains(&port.container_port));
        let context = container.security_context.get_or_insert_default();
        context.allow_privilege_escalation.get_or_insert(false);
        if pod_context.seccomp_profile.is_none() {
            let profile = SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None };
            context.seccomp_profile.get_or_insert(profile);
        }
        if level == SecurePodDefaults::Enabled && pod_context.run_as_non_root.is_none() {
            context.run_as_non_root.get_or_insert(true);
        }
        // Go clients such as `kn` leave empty lists out, so `drop: []` arrives as `capabilities: {}`.
        let keeps_capabilities = context.capabilities == Some(Capabilities::default());
        let capabilities = context.capabilities.get_or_insert_default();
        if capabilities.drop.is_none() && !keeps_capabilities {
            capabilities.drop = Some(vec!["ALL".into()]);
            if binds_low_port {
                capabilities.add.get_or_insert_with(|| vec!["NET_BIND_SERVICE".into()]);
            }
        }
    }
}

fn all_containers(pod: &mut PodSpec) -> impl Iterator<Item = &mut Container> {
    pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten())
}
