//! Detects whether an admission webhook has injected something into a pod that its Revision does not have.
//!
//! Such a pod must not be probed early. A mesh's sidecar accepts connections on every port before the app listens, so
//! our probe would pass too soon. An injected probe or readiness gate is a condition that our probe does not check.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Probe};
use tidegate_api::{RevisionSpec, keys};
use tidegate_scaler::prober::{Check, Ports};

/// The port of KServe's agent, if that has been injected to log, batch or pull models. Under Knative, KServe points
/// queue-proxy at it. There is no queue-proxy here, so the gateway must send requests there itself.
pub(super) fn kserve_agent_port(pod: &Pod) -> Option<u16> {
    keys::label(&pod.metadata, "serving.kserve.io/inferenceservice")?;
    let agent = pod.spec.as_ref()?.containers.iter().find(|container| container.name == "agent")?;
    let port = agent.ports.as_ref()?.iter().find(|port| port.name.as_deref() == Some("agent-port"))?;
    port.container_port.try_into().ok()
}

/// The parts of a pod's spec that bear on when it can serve.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ReadinessSpec {
    counts: Counts,
    readiness_probes: Vec<Probe>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Counts {
    containers: usize,
    /// These include native sidecars, and those that redirect the pod's traffic.
    init_containers: usize,
    readiness_gates: usize,
    startup_probes: usize,
    liveness_probes: usize,
    post_start_hooks: usize,
}

impl ReadinessSpec {
    pub fn from_pod_spec(pod: &PodSpec) -> Self {
        let inits = pod.init_containers.as_deref().unwrap_or_default();
        let all = || pod.containers.iter().chain(inits);
        let count = |has: fn(&Container) -> bool| all().filter(|container| has(container)).count();
        Self {
            counts: Counts {
                containers: pod.containers.len(),
                init_containers: inits.len(),
                readiness_gates: pod.readiness_gates.iter().flatten().count(),
                startup_probes: count(|container| container.startup_probe.is_some()),
                liveness_probes: count(|container| container.liveness_probe.is_some()),
                post_start_hooks: count(|container| {
                    container.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some())
                }),
            },
            readiness_probes: all().filter_map(|container| container.readiness_probe.clone()).collect(),
        }
    }

    /// Whether the pod is as the Revision describes it, and `checks` include each of its readiness probes.
    pub fn matches(&self, revision: &RevisionSpec, checks: &[Check]) -> bool {
        let Some(ports) = revision.serving_container().map(Ports::from_container) else { return false };
        // Timings are left out, since Tidegate and the API server both fill in defaults.
        let is_checked = |probe: &Probe| {
            let Ok(mut wanted) = Check::new(probe, &ports) else { return false };
            checks.iter().any(|check| {
                wanted.timing = check.timing;
                wanted == *check
            })
        };
        self.counts == Self::from_pod_spec(&revision.pod).counts
            && self.readiness_probes.iter().all(is_checked)
    }
}
