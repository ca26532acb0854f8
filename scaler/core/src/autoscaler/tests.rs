//! Worked examples of Knative's algorithm.

use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use tidegate_api::{Scaling, Settings};
use tidegate_proto::Load;

use super::kpa::{Autoscaler, Snapshot, instances_for};

struct Example {
    autoscaler: Autoscaler,
    scaling: Scaling,
    snapshot: Snapshot,
    second: i64,
}

impl Example {
    fn new(container_concurrency: u32, annotations: &[(&str, &str)]) -> Self {
        let annotations = annotations
            .iter()
            .map(|(key, value)| (format!("autoscaling.knative.dev/{key}"), value.to_string()));
        Self {
            autoscaler: Autoscaler::default(),
            scaling: Scaling::resolve(&annotations.collect(), container_concurrency, &Settings::default()),
            snapshot: Snapshot { ready: 1, reachable: true, waking: 0 },
            second: 0,
        }
    }

    fn with_target_10() -> Self {
        Self::new(0, &[("target", "10"), ("target-utilization-percentage", "100")])
    }

    fn ready(&mut self, ready: u32) -> &mut Self {
        self.snapshot.ready = ready;
        self
    }

    fn load(&mut self, seconds: i64, value: f64) -> &mut Self {
        for _ in 0..seconds {
            self.second += 1;
            let load = Load { concurrency: value, arrivals: value as u32, ..Load::default() };
            self.autoscaler.record(self.second, load, &self.scaling);
        }
        self
    }

    fn decide(&mut self) -> u32 {
        self.autoscaler.evaluate(self.snapshot, &self.scaling, Timestamp::from_second(self.second).unwrap())
    }

    fn panics(&mut self) -> bool {
        self.decide();
        self.autoscaler.panic.is_some()
    }
}

#[test]
fn the_target_is_seventy_percent_of_capacity() {
    assert_eq!(Example::new(0, &[]).load(60, 350.0).decide(), 5);
    assert_eq!(Example::new(0, &[]).load(60, 351.0).decide(), 6);
    assert_eq!(Example::new(10, &[("target", "50")]).load(60, 20.0).decide(), 3);
    assert_eq!(Example::new(10, &[]).load(60, 21.0).decide(), 3);
    assert_eq!(Example::new(0, &[("metric", "rps"), ("target", "150")]).load(60, 400.0).decide(), 4);
}

#[test]
fn a_burst_starts_a_panic_that_outlasts_it_by_a_window() {
    let mut example = Example::with_target_10();
    assert_eq!(example.ready(2).load(54, 20.0).load(6, 100.0).decide(), 10);
    example.ready(6);
    for _ in 0..30 {
        assert_eq!(example.load(2, 20.0).decide(), 10);
    }
    assert_eq!(example.load(2, 20.0).decide(), 3);
}

#[test]
fn rounding_comes_before_the_panic_threshold() {
    assert!(Example::new(0, &[]).load(6, 71.0).panics());
    assert!(!Example::new(0, &[]).ready(3).load(6, 350.0).panics());
    assert!(Example::new(0, &[]).ready(3).load(6, 351.0).panics());
}

#[test]
fn rate_limits_follow_the_ready_count() {
    let mut example = Example::new(0, &[]);
    example.load(60, 0.0);
    assert_eq!([10, 5, 2, 1].map(|ready| example.ready(ready).decide()), [5, 2, 1, 0]);
    example.snapshot.reachable = false;
    assert_eq!(example.ready(10).decide(), 0);

    let mut example = Example::with_target_10();
    example.scaling.max_up_rate = 2.0;
    assert_eq!(example.ready(3).load(60, 200.0).decide(), 6);
}

#[test]
fn the_scale_down_delay_keeps_the_highest_recent_decision() {
    let mut autoscaler = Autoscaler::default();
    for second in (0..=140).step_by(2) {
        let count = if second <= 100 { 8 } else { 3 };
        let delayed =
            autoscaler.delayed(count, Duration::from_secs(30), Timestamp::from_second(second).unwrap());
        assert_eq!(delayed, if second <= 128 { 8 } else { 3 }, "at {second} s");
    }
}

#[test]
fn activation_scale_is_a_floor_for_as_long_as_there_is_load() {
    let mut example = Example::new(0, &[("activation-scale", "3")]);
    example.snapshot.waking = 1;
    assert_eq!(example.ready(0).decide(), 3);
    assert!(!example.panics());
    example.snapshot.waking = 0;
    assert_eq!(example.ready(3).load(1, 1.0).load(59, 0.0).decide(), 3);
    assert_eq!(example.load(1, 0.0).decide(), 1);
}

#[test]
fn the_first_decision_reflects_the_whole_queue() {
    let mut example = Example::new(2, &[]);
    example.snapshot.waking = 10;
    assert_eq!(example.ready(0).decide(), 8);
}

#[test]
fn one_long_request_gets_one_instance_unless_headroom_was_asked_for() {
    assert_eq!(Example::new(1, &[]).load(300, 1.0).decide(), 1);
    assert_eq!(Example::new(1, &[("target-utilization-percentage", "70")]).load(300, 1.0).decide(), 2);
    assert_eq!(Example::new(0, &[("target", "0.5")]).load(300, 1.0).decide(), 2);
}

#[test]
fn instances_found_running_are_kept_for_a_window() {
    let mut example = Example::new(0, &[]);
    example.autoscaler = Autoscaler::new(7, Timestamp::UNIX_EPOCH);
    assert_eq!(example.ready(7).load(60, 0.0).decide(), 7);
    assert_eq!(example.load(2, 0.0).decide(), 3);
}

#[test]
fn the_shortest_request_keeps_an_instance_for_the_longest_window() {
    let mut example = Example::new(0, &[("window", "1h")]);
    example.autoscaler.record(
        1,
        Load { concurrency: 1e-5, arrivals: 1, ..Load::default() },
        &example.scaling,
    );
    assert_eq!(example.load(3600, 0.0).decide(), 1);
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn default_headroom_covers_the_load_and_never_outnumbers_it(limit in 1_u32..20, load in 0.01_f64..500.0) {
        let count = f64::from(instances_for(load, &Example::new(limit, &[]).scaling));
        prop_assert!(count * f64::from(limit) >= load);
        prop_assert!(count <= load.ceil());
    }
}
