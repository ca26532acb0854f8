//! How many instances a Revision gets.

use std::time::Duration;

use crate::test_cluster::*;

const A: &str = "a-00001";
const HPA: &str = "hpa.autoscaling.knative.dev";

/// From the end of a long-active pod's last request to its Revision's scaling to zero.
fn time_to_zero(app: App) -> Duration {
    let mut cluster = TestCluster::new();
    cluster.deploy(&app);
    cluster.send(1, call("a").taking(secs(120)));
    cluster.all_served();
    cluster.wait_for_count(A, 0, secs(200))
}

#[test]
fn the_last_pod_goes_when_it_would_in_knative() {
    let direct = App::new("a").with(keys::BURST_CAPACITY, 0);
    for (app, seconds) in [
        (App::new("a"), 60),
        (direct.clone(), 90),
        (App::new("a").with(keys::RETENTION, "45s"), 105),
        (direct.with(keys::RETENTION, "45s"), 105),
    ] {
        let took = time_to_zero(app);
        assert!((secs(seconds)..secs(seconds + 4)).contains(&took), "{took:?} instead of {seconds} s");
    }
}

#[test]
fn the_count_is_the_load_over_the_target() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").limit(10).with(keys::TARGET, 50).with(keys::WINDOW, "10s"));
    cluster.burst(20, &call("a").taking(secs(200)));
    cluster.advance(secs(60));
    assert_eq!(cluster.count(A), 3);
}

#[test]
fn requests_per_second_can_be_the_load() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::METRIC, "rps").with(keys::TARGET, 5).with(keys::WINDOW, "6s"));
    for _ in 0..200 {
        cluster.burst(1, &call("a"));
        cluster.advance(millis(100));
    }
    assert_eq!(cluster.count(A), 3);
}

#[test]
fn a_long_request_keeps_its_pod_although_the_rate_is_zero() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::METRIC, "rps").with(keys::WINDOW, "6s"));
    cluster.send(1, call("a").taking(secs(100)));
    cluster.all_served();
}

#[test]
fn one_long_request_gets_one_pod_unless_headroom_was_asked_for() {
    let app = App::new("a").limit(1).with(keys::MAX_SCALE, 4);
    for (app, most) in [(app.clone(), 1), (app.with(keys::TARGET_UTILIZATION, 70), 2)] {
        let mut cluster = TestCluster::new();
        cluster.deploy_asleep(&app);
        cluster.send(1, call("a").taking(secs(300)));
        assert!(!cluster.run_until(secs(400), |world| world.replicas(&key(A)) > most).unwrap());
        assert_eq!(cluster.stats().removals, u64::from(most) + 1);
        cluster.all_served();
    }
}

#[test]
fn a_queue_at_zero_is_scaled_for_at_once_up_to_the_maximum() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a").limit(1).with(keys::MAX_SCALE, 4));
    cluster.burst(10, &call("a").taking(secs(10)));
    cluster.wait_for_count(A, 4, millis(150));
    assert!(!cluster.run_until(secs(40), |world| world.replicas(&key(A)) > 4).unwrap());
    cluster.all_served();
}

#[test]
fn the_count_falls_by_halves() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::MIN_SCALE, 10).with(keys::WINDOW, "6s"));
    cluster.advance(secs(10));
    cluster
        .edit(Kind::Revision, &key(A), |revision| {
            revision["metadata"]["annotations"][keys::MIN_SCALE] = "0".into()
        })
        .unwrap();
    for count in [5, 2, 1, 0] {
        let before = cluster.count(A);
        cluster.wait(secs(10), |world| world.replicas(&key(A)) != before);
        assert_eq!(cluster.count(A), count);
    }
}

#[test]
fn a_scale_down_delay_holds_the_count() {
    let app = App::new("a").with(keys::WINDOW, "10s");
    let delay = time_to_zero(app.clone().with(keys::SCALE_DOWN_DELAY, "30s")) - time_to_zero(app);
    assert!((secs(27)..=secs(32)).contains(&delay), "{delay:?}");
}

#[test]
fn the_activation_scale_is_a_floor_while_there_is_any_load() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a").with(keys::ACTIVATION_SCALE, 3));
    cluster.fetch(call("a"));
    cluster.advance(secs(55));
    assert_eq!(cluster.count(A), 3);
    cluster.wait_for_count(A, 0, secs(20));
}

#[test]
fn a_new_revision_gets_traffic_only_with_its_whole_minimum_and_then_the_old_one_goes() {
    let mut cluster = TestCluster::new();
    let app = App::new("a").with(keys::MIN_SCALE, 3);
    cluster.deploy(&app);
    cluster.set_pod_capacity(Some(5));
    cluster.submit(&app.image("next").0);
    assert_eq!(cluster.condition(Kind::Revision, "a-00002", "Ready"), "False Unschedulable");
    assert_eq!((cluster.fetch(call("a")), cluster.count(A)), (A.into(), 3));
    cluster.set_pod_capacity(None);
    cluster.wait_for_count(A, 0, secs(5));
    assert_eq!((cluster.fetch(call("a")), cluster.count("a-00002")), ("a-00002".into(), 3));
}

#[test]
fn editing_a_live_revisions_annotations_takes_effect_without_a_new_one() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a"));
    cluster.annotate(Kind::Revision, A, keys::MIN_SCALE, "3");
    assert_eq!(cluster.count(A), 3);
    cluster.annotate(Kind::Revision, A, keys::MIN_SCALE, "1");
    cluster.annotate(Kind::Revision, A, keys::MAX_SCALE, "2");
    assert_eq!(cluster.count(A), 2);
    assert_eq!(cluster.names(Kind::Revision), [A]);
}

#[test]
fn the_last_pod_stays_where_scale_to_zero_is_off() {
    let mut cluster = TestCluster::with(2, json!({"enable-scale-to-zero": false}));
    cluster.deploy(&App::new("a"));
    cluster.advance(secs(200));
    assert_eq!(cluster.count(A), 1);
}

#[test]
fn another_autoscalers_count_is_left_alone() {
    for class in [HPA, "autoscaler.example"] {
        let mut cluster = TestCluster::new();
        cluster.deploy(&App::new("a").with(keys::CLASS, class));
        cluster.scale(&key(A), 4);
        cluster.advance(secs(200));
        assert_eq!(cluster.count(A), 4, "{class}");
        assert_eq!(cluster.condition(Kind::Revision, A, "Active"), "True");
        cluster.scale(&key(A), 2);
        cluster.advance(secs(5));
        assert_eq!((cluster.fetch(call("a")), cluster.count(A)), (A.into(), 2), "{class}");
    }
}

#[test]
fn an_hpa_revision_without_a_route_goes_to_zero_and_comes_back_with_one() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::CLASS, HPA));
    cluster.deploy(&App::new("a"));
    cluster.wait_for_count(A, 0, secs(5));
    cluster.deploy(&App::new("a").traffic(json!([{"revisionName": A, "percent": 100}])));
    assert_eq!(cluster.count(A), 1);
}

#[test]
fn a_request_wakes_a_revision_that_another_autoscaler_put_to_sleep() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::CLASS, "autoscaler.example"));
    cluster.scale(&key(A), 0);
    cluster.advance(secs(20));
    assert_eq!(cluster.count(A), 0);
    assert_eq!(cluster.fetch(call("a")), A);
}
