//! Records each cold start in the log and in histograms.

use std::sync::LazyLock;

use prometheus::{HistogramOpts, HistogramVec};
use tidegate_api::Key;
use tidegate_core::overview::{ColdStart, Ending};

use crate::metrics::registered;

const BUCKETS: [f64; 15] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 600.0];

// These histograms have no app label, because the buckets would cost about 200 series for each app.
static TOTAL_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram("tidegate_cold_start_duration_seconds", "Starts from zero that succeeded.", "trigger")
});
static PHASE_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram("tidegate_cold_start_phase_duration_seconds", "Each phase of those starts.", "phase")
});

pub(crate) fn record(revision: &Key, start: &ColdStart) {
    if start.ending == Some(Ending::Ready) {
        TOTAL_DURATION.with_label_values(&[&start.trigger]).observe(start.seconds());
        for timing in &start.phases {
            PHASE_DURATION.with_label_values(&[&timing.phase]).observe(timing.seconds);
        }
    }
    let rounded = |seconds: f64| (seconds * 1e3).round() / 1e3;
    let phase =
        |name| start.phases.iter().find(|timing| timing.phase == name).map(|timing| rounded(timing.seconds));
    let outcome = match start.ending {
        Some(Ending::Ready) => "ready",
        Some(Ending::Failed) => "failed",
        _ => "abandoned",
    };
    tracing::info!(
        %revision,
        outcome,
        trigger = start.trigger,
        cause = start.cause,
        seconds = rounded(start.seconds()),
        scale_write = phase("scale_write"),
        scheduled = phase("scheduled"),
        image_pulled = phase("image_pulled"),
        started = phase("started"),
        ready = phase("ready"),
        first_byte = phase("first_byte"),
        "cold start"
    );
}

fn histogram(name: &str, help: &str, label: &str) -> HistogramVec {
    let opts = HistogramOpts::new(name, help).buckets(BUCKETS.into());
    registered(HistogramVec::new(opts, &[label])).expect("the names are constant, valid and distinct")
}
