//! Probes a starting pod from the scaler, which finds it ready seconds before the kubelet reports that.

use std::net::IpAddr;
use std::time::Duration;

use tidegate_api::RevisionSpec;
use tidegate_scaler::prober::{Check, Failure, Ports, readiness_defaults, until_ready};
use tokio::time::sleep;

/// How often a pod that passed our probe is checked again, until the kubelet reports it ready.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The readiness probes of all containers, or `None` if only the kubelet can judge the pod.
pub(super) fn early_checks(spec: &RevisionSpec) -> Option<Vec<Check>> {
    if spec.pod.readiness_gates.iter().flatten().next().is_some() {
        return None;
    }
    let ports = Ports::from_container(spec.serving_container()?);
    let mut checks = Vec::new();
    for container in &spec.pod.containers {
        if container.startup_probe.is_some()
            || container.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some())
        {
            return None;
        }
        if let Some(probe) = container.readiness_probe.clone() {
            checks.push(Check::new(&readiness_defaults(probe), &ports).ok()?);
        }
    }
    if checks.iter().all(|check| check.port() != ports.actual) {
        checks.push(Check::tcp(ports.actual));
    }
    Some(checks)
}

/// Reports each time that the pod starts or stops passing. It never ends.
pub(in crate::workloads) async fn probe(checks: Vec<Check>, ip: IpAddr, passing: impl Fn(bool)) {
    loop {
        until_ready(&checks, ip).await;
        passing(true);
        futures::future::select_all(checks.iter().map(|check| Box::pin(until_failing(check, ip)))).await;
        passing(false);
    }
}

async fn until_failing(check: &Check, ip: IpAddr) {
    let mut failures = 0;
    while failures < check.timing.failures {
        sleep(RECHECK_INTERVAL).await;
        match check.run(ip).await {
            Ok(()) => failures = 0,
            // A refused connection is not a transient failure, so the failure threshold does not apply.
            Err(Failure::Connect(..)) => return,
            Err(_) => failures += 1,
        }
    }
}
