//! The scaler's own metrics.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};
use tidegate_core::WriteError;

pub(crate) static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::register().expect("the names are constant, valid and distinct"));

pub(crate) struct Metrics {
    pub leading: IntGauge,
    pub unusable_default_plugins: IntGauge,
    pub panics: IntCounter,
    pub wrong_victims: IntCounter,
    writes: IntCounterVec,
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        let writes =
            Opts::new("tidegate_scaler_writes_total", "Writes to objects and workloads, by outcome.");
        Ok(Self {
            leading: registered(IntGauge::new("tidegate_scaler_leading", "Whether this scaler leads."))?,
            unusable_default_plugins: registered(IntGauge::new(
                "tidegate_default_plugins_unusable",
                "How many of the default plugins are missing or invalid.",
            ))?,
            panics: registered(IntCounter::new(
                "tidegate_scaler_panics_total",
                "Plans that ended in a panic.",
            ))?,
            wrong_victims: registered(IntCounter::new(
                "tidegate_scaler_wrong_victims_total",
                "Scale-downs that removed an instance other than the drained one.",
            ))?,
            writes: registered(IntCounterVec::new(writes, &["outcome"]))?,
        })
    }

    pub fn count_write(&self, outcome: &Result<(), WriteError>) {
        let outcome = match outcome {
            Ok(()) => "done",
            Err(WriteError::Conflict) => "conflict",
            Err(WriteError::Refused(_)) => "refused",
            Err(WriteError::Unavailable(_)) => "unavailable",
        };
        self.writes.with_label_values(&[outcome]).inc();
    }
}

/// Adds a new metric to the default registry, and returns it.
pub(crate) fn registered<C: Collector + Clone + 'static>(
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let metric = metric?;
    prometheus::register(Box::new(metric.clone()))?;
    Ok(metric)
}
