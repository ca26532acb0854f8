//! How a Revision's annotations and spec override the settings.

use std::time::Duration;

use tidegate_api::*;

use crate::{settings, yaml};

fn scaling(annotations: &[(&str, &str)], limit: u32, settings: &Settings) -> Scaling {
    let annotations =
        annotations.iter().map(|(name, text)| (format!("autoscaling.knative.dev/{name}"), text.to_string()));
    Scaling::resolve(&annotations.collect(), limit, settings)
}

#[test]
fn capacity_follows_the_target_within_the_hard_limit() {
    let capacity = |annotations, limit| scaling(annotations, limit, &Settings::default()).capacity;
    assert_eq!(capacity(&[], 0), 100.0);
    assert_eq!(capacity(&[], 10), 10.0);
    assert_eq!(capacity(&[("target", "50")], 10), 10.0);
    assert_eq!(capacity(&[("metric", "rps")], 10), 200.0);
    assert_eq!(capacity(&[("metric", "rps"), ("target", "150")], 10), 150.0);
}

#[test]
fn the_utilization_setting_leaves_rps_alone() {
    let settings = settings("container-concurrency-target-percentage: 0.5");
    let utilization = |annotations| {
        let scaling = scaling(annotations, 0, &settings);
        (scaling.utilization, scaling.utilization_is_explicit)
    };
    assert_eq!(utilization(&[]), (0.5, true));
    assert_eq!(utilization(&[("metric", "rps")]), (0.7, false));
    assert_eq!(utilization(&[("targetUtilizationPercentage", "1")]), (0.01, true));
}

#[test]
fn the_dashed_spelling_wins_and_a_bad_value_counts_as_absent() {
    let given = [("minScale", "1"), ("min-scale", "2"), ("maxScale", "9"), ("window", "soon")];
    let scaling = scaling(&given, 0, &Settings::default());
    assert_eq!((scaling.min, scaling.max), (2, Some(9)));
    assert_eq!((scaling.window.as_secs(), scaling.panic_window.as_secs()), (60, 6));
}

#[test]
fn holding_and_draining_default_to_the_request_timeout() {
    let limits = |annotations: &str| {
        let text = format!(
            "{{metadata: {{annotations: {{{annotations}}}}}, spec: {{timeoutSeconds: 20, containerConcurrency: 0}}}}"
        );
        let limits = Limits::resolve(&serde_json::from_value(yaml(&text)).unwrap(), &Settings::default());
        assert_eq!(limits.container_concurrency, None);
        (limits.max_held, limits.hold_timeout, limits.drain_timeout.as_secs())
    };
    assert_eq!(limits(""), (10_000, Duration::from_secs(20), 20));
    let given =
        "tidegate.dev/max-held: '3', tidegate.dev/hold-timeout: 500ms, tidegate.dev/drain-timeout: 1m";
    assert_eq!(limits(given), (3, Duration::from_millis(500), 60));
}
