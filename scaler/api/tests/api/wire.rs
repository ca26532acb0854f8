//! What clients send is accepted, and what we write reads back equal.

use std::time::Duration;

use proptest::prelude::*;
use tidegate_api::*;

use crate::{defaulted, service, to_json};

#[test]
fn go_zero_values_mean_unset() {
    let Object::Service(service) = service(
        r#"{metadata: {creationTimestamp: null}, status: {conditions: null, url: ""},
            spec: {traffic: [{tag: "", revisionName: "", percent: 100}], template: {metadata: {creationTimestamp: null},
                   spec: {containers: [{name: "", image: app, resources: {}, ports: [{name: h2c, containerPort: 0}]}]}}}}"#,
    ) else {
        panic!("not a Service")
    };
    assert_eq!(service.spec.traffic, [TrafficTarget { percent: Some(100), ..Default::default() }]);
    assert_eq!(service.status, Some(ServiceStatus::default()));
    assert_eq!(service.spec.template.spec.port(), 8080);
    assert!(service.spec.template.spec.is_h2c());
}

#[test]
fn a_written_object_reads_back_equal() {
    let Object::Service(service) = defaulted(service("{}"), &Settings::default()) else {
        panic!("not a Service")
    };
    let time = stored_time("2026-01-02T03:04:05.678Z".parse().unwrap());
    let ready = Condition { type_: "Ready".into(), last_transition_time: Some(time), ..Default::default() };
    let mut revision = Revision::new("app-00001", service.spec.template.spec.clone());
    revision.status = Some(RevisionStatus {
        common: Status { observed_generation: Some(1), conditions: vec![ready], ..Default::default() },
        actual_replicas: Some(0),
        ..Default::default()
    });
    let placeholder = KubeService { spec: Some(Default::default()), ..Default::default() };
    for object in [Object::Service(service), revision.into(), placeholder.into()] {
        assert_eq!(Object::from_json(to_json(&object)).unwrap(), object);
    }
}

#[test]
fn long_names_are_shortened_as_knative_does() {
    assert_eq!(names::revision("app", 12), "app-00012");
    assert_eq!(names::child(&"a".repeat(52), "-deployment").len(), 63);
    // The hashes are those that `md5sum` prints.
    assert_eq!(
        names::child(&"a".repeat(53), "-deployment"),
        format!("{}e9e7e260dce84ffa6e0e7eb5fd9d37fc-deployment", "a".repeat(20))
    );
    assert_eq!(
        names::child("a", &"-b".repeat(40)),
        format!("ae285f5a5bf5018dde71412de8247d33d{}", "-b".repeat(15))
    );
}

#[test]
fn durations_use_go_syntax() {
    for (text, millis) in [("0", 0), ("90s", 90_000), ("1m30s", 90_000), ("1.5h", 5_400_000), (".5s", 500)] {
        assert_eq!(duration::parse(text), Some(Duration::from_millis(millis)), "{text}");
    }
    for text in ["", "60", "s", "-1s", "1d", "1 s", "1.2.3s", "1s2", "9999999999h"] {
        assert_eq!(duration::parse(text), None, "{text}");
    }
}

#[test]
fn durations_may_have_one_plus_sign_and_any_spelling_of_microseconds() {
    for (text, micros) in [("+0", 0), ("+1.s", 1_000_000), ("1us1µs1μs", 3), ("2000ns", 2)] {
        assert_eq!(duration::parse(text), Some(Duration::from_micros(micros)), "{text}");
    }
    let too_many_digits = format!("{}h", "9".repeat(400));
    for text in
        ["+", "-0", "++1s", "+-1s", "1s-1s", "1s0", "00", "1e3s", "infs", "2562048h", &too_many_digits]
    {
        assert_eq!(duration::parse(text), None, "{text}");
    }
}

#[test]
fn whole_hours_and_minutes_are_formatted_as_such() {
    for text in ["0s", "250ms", "1.5s", "90s", "1m", "90m", "48h"] {
        assert_eq!(duration::format(duration::parse(text).unwrap()), text);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_formatted_duration_parses_back(millis in 0..1_000_000_000_u64) {
        let duration = Duration::from_millis(millis);
        prop_assert_eq!(duration::parse(&duration::format(duration)), Some(duration));
    }

    #[test]
    fn the_parts_of_a_duration_add_up_exactly(hours in 0..2_000_000_u64, tenths in 0..600_u64, nanos in 0..1_000_000_000_u64) {
        let text = format!("{hours}h{}.{}m{nanos}ns", tenths / 10, tenths % 10);
        let expected = Duration::from_secs(hours * 3600 + tenths * 6) + Duration::from_nanos(nanos);
        prop_assert_eq!(duration::parse(&text), Some(expected));
    }

    #[test]
    fn tenths_of_an_hour_are_whole_seconds_however_long_the_duration(tenths in 0..25_000_000_u64) {
        let text = format!("{}.{}h", tenths / 10, tenths % 10);
        prop_assert_eq!(duration::parse(&text), Some(Duration::from_secs(tenths * 360)));
    }

    #[test]
    fn three_decimals_are_exact_in_each_unit(thousandths in 0..2_000_000_000_u64, divisor in 1..2_000_u64) {
        for (unit, nanos) in [("us", 1), ("ms", 1_000), ("s", 1_000_000), ("m", 60_000_000), ("h", 3_600_000_000)] {
            for count in [thousandths, thousandths / divisor] {
                let text = format!("{}.{:03}{unit}", count / 1000, count % 1000);
                prop_assert_eq!(duration::parse(&text), Some(Duration::from_nanos(count * nanos)), "{}", text);
            }
        }
    }

    #[test]
    fn any_text_is_refused_or_gives_a_duration_that_can_be_formatted(text in "([0-9]{1,24}|[-+.eé ]|[nuµm]?s|[mh]){0,6}") {
        if let Some(parsed) = duration::parse(&text) {
            prop_assert!(duration::parse(&duration::format(parsed)).is_some());
        }
    }

    #[test]
    fn a_child_of_a_valid_name_is_valid(parent in "[a-z][a-z0-9-]{0,61}[a-z]", suffix in "-[a-z-]{0,70}[a-z]") {
        prop_assert!(names::is_service_name(&names::child(&parent, &suffix)));
    }
}
