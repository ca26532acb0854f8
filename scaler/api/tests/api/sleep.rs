//! The annotations about sleep, and the names of scale targets.

use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{Admit, Findings, KubeService, Object, Settings, SleepPolicy};

fn service(target: &str, annotations: Value) -> KubeService {
    let mut all = json!({"tidegate.dev/scale-target": target});
    for (key, value) in annotations.as_object().unwrap() {
        all[format!("tidegate.dev/{key}")] = value.clone();
    }
    serde_json::from_value(json!({"metadata": {"name": "a", "annotations": all}})).unwrap()
}

fn findings(annotations: Value) -> Findings {
    Object::from(service("deployment/a", annotations)).validate(None, &Settings::default())
}

fn target(text: &str) -> Option<String> {
    ScaleTarget::annotated(&service(text, json!({}))).map(|target| target.to_string())
}

#[test]
fn timeouts_may_be_days() {
    let annotations = json!({"sleep": "doze", "idle-timeout": "1d12h", "doze-for": "720h"});
    assert_eq!(findings(annotations.clone()), Findings::default());
    let policy = SleepPolicy::from_meta(&service("deployment/a", annotations).metadata);
    assert_eq!(
        [policy.idle_timeout, policy.doze_for],
        [36, 720].map(|hours| Some(Duration::from_hours(hours)))
    );
}

#[test]
fn each_mistake_is_refused_at_its_annotation_with_what_is_expected() {
    for (key, value, expected) in [
        ("sleep", "deep", "zero or doze"),
        ("idle-timeout", "3 days", "8h or 3d"),
        ("idle-timeout", "0s", "above zero"),
        ("doze-for", "4294967295d", "8h or 3d"),
        ("busy-path", "api/jobs", "a path"),
        ("busy-path", "/a b", "a path"),
        ("busy-pattern", "(", "a regular expression"),
        ("busy-pattern", "", "would match every answer"),
        ("busy-pattern", "busy", "no effect without tidegate.dev/busy-path"),
        ("busy-secret", "other/token", "in this namespace"),
        ("busy-header", "X Key", "the name of a header"),
        ("wake-after", "other/db", "names of Services"),
        ("awake-until", "tomorrow", "a time"),
    ] {
        let errors = findings(json!({key: value})).to_string();
        assert!(errors.contains(&format!("[tidegate.dev/{key}]")) && errors.contains(expected), "{errors}");
    }
}

#[test]
fn a_scale_target_is_named_as_in_kubectl_and_a_typo_is_no_resource() {
    for (text, name) in [
        ("Deployments.apps/a", "deployment/a"),
        ("StatefulSet/a", "statefulset/a"),
        ("replicaset/a", "replicaset.apps/a"),
        ("replicationcontroller/a", "replicationcontroller/a"),
        ("Rollout.argoproj.io/a", "rollout.argoproj.io/a"),
        ("statefulsets.apps.kruise.io/a", "statefulsets.apps.kruise.io/a"),
    ] {
        assert_eq!(target(text).as_deref(), Some(name));
    }
    for text in ["deploymnet/a", "a", "deployment/", ".apps/a", "rollouts./a", "a.b/c/d", "../a"] {
        assert_eq!(target(text), None, "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The name is stored in a condition, from which the workload is found again when the annotation has changed.
    #[test]
    fn a_targets_name_reads_back_as_itself(text in "(deployment|replicaset|[a-cS]{0,3})s?(\\.apps|[a.-]{0,4})/[a.-]{0,3}") {
        if let Some(name) = target(&text) {
            prop_assert_eq!(target(&name), Some(name));
        }
    }
}
