//! Probing a starting pod ourselves, which is seconds quicker than waiting for the kubelet.

use std::net::IpAddr;
use std::time::Duration;

use tidegate_api::RevisionSpec;
use tidegate_scaler::prober::{Check, Failure, Ports, readiness_defaults, until_ready};
use tokio::time::sleep;

/// How often a pod that we use early is probed again, until the kubelet takes over.
const RECHECK: Duration = Duration::from_millis(250);

/// The readiness probes of all containers, or `None` if only the kubelet can judge the pod.
pub(super) fn early_checks(spec: &RevisionSpec) -> Option<Vec<Check>> {
    if spec.pod.readiness_gates.iter().flatten().next().is_some() {
        return None;
    }
    let ports = Ports::from_container(spec.serving_container()?);
    let mut checks = Vec::new();
    for container in &spec.pod.containers {
        if container.startup_probe.is_some()
            || container.lifecycle.as_ref().is_some_and(|it| it.post_start.is_some())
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
        sleep(RECHECK).await;
        match check.run(ip).await {
            Ok(()) => failures = 0,
            // A closed port is no passing hiccup.
            Err(Failure::Connect(..)) => return,
            Err(_) => failures += 1,
        }
    }
}
