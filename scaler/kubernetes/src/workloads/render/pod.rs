//! Renders the pod spec of a Revision: the user's containers, with no sidecar.

use k8s_openapi::api::core::v1::{
    Affinity, Container, ContainerPort, EnvVar, Lifecycle, LifecycleHandler, PodAffinityTerm,
    PodAntiAffinity, PodSpec, Probe, SleepAction, TCPSocketAction, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::{ContainerStatus, FeatureGate, Limits, Revision, Settings, keys};
use tidegate_scaler::prober::{Ports, readiness_defaults};

use super::{PinnedImages, name};

/// The length of the `preStop` sleep, which lets the gateways learn of an eviction before the app gets SIGTERM.
const PRE_STOP_SECONDS: i64 = 5;

pub(super) fn spec(revision: &Revision, images: &PinnedImages, settings: &Settings) -> PodSpec {
    let mut pod = revision.spec.pod.clone();
    let grace = i64::try_from(Limits::resolve(revision, settings).timeout.as_secs()).unwrap_or(i64::MAX);
    let ports = Ports::from_container(&revision.spec.serving_container().cloned().unwrap_or_default());
    for (index, container) in pod.containers.iter_mut().enumerate() {
        let serves = Some(index) == revision.spec.serving_index();
        if serves {
            make_serving(container, &ports, settings);
        }
        prepare(container, images.containers.get(index));
        set_env(container, revision, serves.then_some(ports.actual));
        normalize_probes(container, &ports);
        let sleep = Some(SleepAction { seconds: PRE_STOP_SECONDS.min(grace) });
        container.lifecycle.get_or_insert_with(Lifecycle::default).pre_stop =
            Some(LifecycleHandler { sleep, ..Default::default() });
    }
    for (index, container) in pod.init_containers.iter_mut().flatten().enumerate() {
        prepare(container, images.init_containers.get(index));
    }
    pod.termination_grace_period_seconds = Some(grace);
    pod.enable_service_links = pod.enable_service_links.or(settings.defaults.enable_service_links);
    pod.affinity.get_or_insert_with(|| spread_over_nodes(name(revision)));
    pod
}

fn prepare(container: &mut Container, image: Option<&ContainerStatus>) {
    if let Some(pinned) = image.filter(|image| !image.image_digest.is_empty()) {
        container.image = Some(pinned.image_digest.clone());
    }
    // The last lines of the log then explain a crash in the Revision's conditions.
    container.termination_message_policy.get_or_insert_with(|| "FallbackToLogsOnError".into());
}

fn make_serving(container: &mut Container, ports: &Ports, settings: &Settings) {
    let port = ContainerPort {
        name: Some("user-port".into()),
        container_port: ports.actual.into(),
        ..Default::default()
    };
    container.ports = Some(vec![port]);
    let readiness = container.readiness_probe.get_or_insert_default();
    if readiness.exec.is_none() && readiness.http_get.is_none() && readiness.grpc.is_none() {
        readiness.tcp_socket.get_or_insert_with(TCPSocketAction::default);
    }
    // Without that feature gate, the liveness probe always goes to the serving port, which 0 stands for.
    if let Some(liveness) = &mut container.liveness_probe
        && !settings.features.allows(FeatureGate::MultiContainerProbing)
    {
        if let Some(get) = &mut liveness.http_get {
            get.port = IntOrString::Int(0);
        }
        if let Some(tcp) = &mut liveness.tcp_socket {
            tcp.port = IntOrString::Int(0);
        }
    }
}

/// Adds `PORT` and the `K_*` variables. They come first, so that the user's variables can refer to them.
fn set_env(container: &mut Container, revision: &Revision, port: Option<u16>) {
    let label = |key| keys::label(&revision.metadata, key).unwrap_or_default().to_owned();
    let ours = port.map(|port| ("PORT", port.to_string())).into_iter().chain([
        ("K_REVISION", name(revision).to_owned()),
        ("K_CONFIGURATION", label(keys::CONFIGURATION)),
        ("K_SERVICE", label(keys::SERVICE)),
    ]);
    let ours = ours.map(|(name, value)| EnvVar { name: name.into(), value: Some(value), value_from: None });
    container.env = Some(ours.chain(container.env.take().into_iter().flatten()).collect());
}

fn normalize_probes(container: &mut Container, ports: &Ports) {
    container.readiness_probe = container.readiness_probe.take().map(readiness_defaults);
    let probes =
        [&mut container.readiness_probe, &mut container.liveness_probe, &mut container.startup_probe];
    for probe in probes.into_iter().flatten() {
        normalize_probe(probe, ports);
    }
}

/// Rewrites a probe for the kubelet, which needs real port numbers and an upper-case scheme. `host` is removed, so
/// that a user cannot make the kubelet probe another address.
fn normalize_probe(probe: &mut Probe, ports: &Ports) {
    let number = |port: &IntOrString| i32::from(ports.resolve(port).unwrap_or(ports.actual));
    if let Some(get) = &mut probe.http_get {
        get.port = IntOrString::Int(number(&get.port));
        get.host = None;
        if let Some(scheme) = &mut get.scheme {
            scheme.make_ascii_uppercase();
        }
    }
    if let Some(tcp) = &mut probe.tcp_socket {
        tcp.port = IntOrString::Int(number(&tcp.port));
        tcp.host = None;
    }
    if let Some(grpc) = &mut probe.grpc {
        grpc.port = number(&IntOrString::Int(grpc.port));
    }
}

fn spread_over_nodes(revision: &str) -> Affinity {
    let match_labels = Some([(keys::REVISION.to_owned(), revision.to_owned())].into());
    let pod_affinity_term = PodAffinityTerm {
        label_selector: Some(LabelSelector { match_labels, match_expressions: None }),
        topology_key: "kubernetes.io/hostname".into(),
        ..Default::default()
    };
    let preferred = vec![WeightedPodAffinityTerm { weight: 100, pod_affinity_term }];
    let apart = PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(preferred),
        ..Default::default()
    };
    Affinity { pod_anti_affinity: Some(apart), ..Default::default() }
}
