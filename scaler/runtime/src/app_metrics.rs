//! The metrics of each Revision. They are computed from the overview at each scrape, so only the leader has them, and
//! a series disappears once its Revision has neither traffic nor pods.

use std::collections::BTreeSet;
use std::time::Duration;

use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, Opts, Registry};
use tidegate_core::overview::{AppKind, Ending, Endings, Overview, Query};
use tokio::time::timeout;

use crate::ScalerHandle;

/// If the engine is too busy to answer within this time, the scrape succeeds without these metrics instead of
/// failing.
const OVERVIEW_TIMEOUT: Duration = Duration::from_secs(5);

impl ScalerHandle {
    /// The per-Revision metrics, to be served together with those of the default registry.
    pub async fn metrics(self) -> Vec<MetricFamily> {
        let overview = timeout(OVERVIEW_TIMEOUT, self.overview(Query::default())).await.ok().flatten();
        overview.and_then(|overview| metric_families(&overview).ok()).unwrap_or_default()
    }
}

fn metric_families(overview: &Overview) -> prometheus::Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let labels = |more: &[&'static str]| [&["namespace", "service", "revision"], more].concat();
    let gauge = |name, help, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let counter = |name, help, labels: &[&str]| {
        let counter = CounterVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(counter.clone())).map(|()| counter)
    };
    let desired = gauge("tidegate_desired_pods", "The pods that a Revision should have.", &labels(&[]))?;
    let ready = gauge("tidegate_ready_pods", "Those that take requests.", &labels(&[]))?;
    let reserved = gauge("tidegate_reserved_pods", "Reserved pods that take requests.", &labels(&[]))?;
    let dozing = gauge("tidegate_dozing_pods", "Ready pods that doze.", &labels(&[]))?;
    let paged_out = gauge("tidegate_freed_memory_bytes", "Their memory that is paged out.", &labels(&[]))?;
    let freed_memory = gauge(
        "tidegate_freed_memory_request_bytes",
        "How far their memory requests have shrunk.",
        &labels(&[]),
    )?;
    let freed_cpu =
        gauge("tidegate_freed_cpu_request_cores", "How far their CPU requests have shrunk.", &labels(&[]))?;
    let last = gauge("tidegate_last_cold_start_seconds", "The last start, by phase.", &labels(&["phase"]))?;
    let starts = counter("tidegate_cold_starts_total", "Starts from zero.", &labels(&["outcome"]))?;
    let saved = counter("tidegate_saved_pod_seconds_total", "Time spent with no pod.", &labels(&[]))?;
    let silent = gauge("tidegate_silent_gateways", "Gateways that the leader does not hear.", &[])?;
    if let Some(leader) = &overview.leader {
        silent.with_label_values::<&str>(&[]).set(leader.silent_gateways.into());
    }

    // A Route and a Service can share a Revision. Services are listed first, so that the `service` label matches the
    // one on the gateways' metrics.
    let mut apps = Vec::from_iter(&overview.apps);
    apps.sort_by_key(|app| app.kind == AppKind::Route);
    let mut listed = BTreeSet::new();
    for (app, revision) in
        apps.into_iter().flat_map(|app| app.revisions.iter().map(move |revision| (app, revision)))
    {
        let is_revision = app.kind != AppKind::KubernetesService;
        if is_revision && !listed.insert((&app.namespace, &revision.name)) {
            continue;
        }
        let names = [app.namespace.as_str(), &app.name, if is_revision { &revision.name } else { "" }];
        let names_and = |value| [names[0], names[1], names[2], value];
        desired.with_label_values(&names).set(revision.desired_pods.into());
        ready.with_label_values(&names).set(revision.ready_pods.into());
        reserved.with_label_values(&names).set(revision.reserved_pods.into());
        // Most Revisions never doze, and need no series for it.
        if revision.dozing_pods > 0 {
            dozing.with_label_values(&names).set(revision.dozing_pods.into());
            paged_out.with_label_values(&names).set(revision.freed_memory_bytes as f64);
            freed_memory.with_label_values(&names).set(revision.freed_memory_request_bytes as f64);
            freed_cpu.with_label_values(&names).set(revision.freed_cpu_request_millicores as f64 / 1e3);
        }
        saved.with_label_values(&names).inc_by(revision.saved_pod_seconds);
        let Endings { ready, failed, abandoned } = revision.cold_starts;
        for (outcome, count) in [("ready", ready), ("failed", failed), ("abandoned", abandoned)] {
            starts.with_label_values(&names_and(outcome)).inc_by(count as f64);
        }
        let succeeded = revision.cold_start.iter().filter(|start| start.ending == Some(Ending::Ready));
        for timing in succeeded.flat_map(|start| &start.phases) {
            last.with_label_values(&names_and(&timing.phase)).set(timing.seconds);
        }
    }
    Ok(registry.gather())
}
