//! First starts, cold starts and failed starts.

use crate::test_cluster::*;

const A: &str = "a-00001";

#[test]
fn the_pod_that_verifies_a_revision_goes_within_five_seconds() {
    let mut cluster = TestCluster::new();
    cluster.apply(&App::new("a").0).unwrap();
    cluster.wait(secs(2), |world| world.pods(&key(A)).iter().any(|pod| pod.listening.is_some()));
    cluster.wait_for_count(A, 0, secs(5));
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
}

#[test]
fn a_silence_that_the_leader_slept_through_keeps_that_pod_for_a_whole_window() {
    let mut cluster = TestCluster::new();
    cluster.apply(&App::new("a").0).unwrap();
    cluster.wait(secs(2), |world| !world.pods(&key(A)).is_empty());
    let leader = cluster.leader().unwrap();
    cluster.pause_scaler(leader, secs(5));
    assert!(cluster.wait_for_count(A, 0, secs(70)) >= secs(64));
}

#[test]
fn one_request_keeps_that_pod_for_a_whole_window() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    cluster.fetch(call("a").taking(millis(1)));
    assert!(cluster.wait_for_count(A, 0, secs(65)) >= secs(59));
}

#[test]
fn a_larger_initial_scale_is_reached_once_and_then_forgotten() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::INITIAL_SCALE, 3));
    assert_eq!(cluster.count(A), 3);
    cluster.wait_for_count(A, 0, secs(75));
    cluster.fetch(call("a"));
    assert_eq!(cluster.count(A), 1);
}

#[test]
fn with_an_initial_scale_of_zero_a_revision_is_unverified_until_it_has_run() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::INITIAL_SCALE, 0));
    assert_eq!(cluster.stats().removals + u64::from(cluster.count(A)), 0);
    assert_eq!(cluster.condition(Kind::Revision, A, "Ready"), "True Unverified");
    assert_eq!(cluster.condition(Kind::Revision, A, "Active"), "False NoTraffic");
    assert_eq!(cluster.fetch(call("a")), A);
    cluster.advance(secs(1));
    assert_eq!(cluster.condition(Kind::Revision, A, "Ready"), "True");
}

#[test]
fn a_cold_start_does_not_wait_for_the_kubelet() {
    for limit in [0, 1] {
        let mut cluster = TestCluster::new();
        cluster.deploy_asleep(&App::new("a").limit(limit));
        cluster.timing.app_start = millis(200)..=millis(200);
        cluster.timing.kubelet = secs(10)..=secs(10);
        let request = cluster.send(1, call("a"));
        cluster.all_served();
        assert!(cluster.held(request) < millis(420), "{:?}", cluster.held(request));
    }
}

#[test]
fn a_client_that_leaves_is_dropped_from_the_demand() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a").limit(1).with(keys::WINDOW, "6s"));
    cluster.burst(3, &Call { patience: Some(millis(100)), ..call("a") });
    cluster.advance(secs(1));
    cluster.wait_for_count(A, 0, secs(20));
    assert_eq!(cluster.stats().forwarded, 0);
}

#[test]
fn a_wake_that_fails_is_named_refused_promptly_and_recovers_without_a_deploy() {
    for (image, cause, initial) in [
        (Image::Missing, "False ImagePullBackOff", 1),
        (Image::Crashing, "False ExitCode1", 1),
        (Image::Crashing, "False ExitCode1", 0),
    ] {
        let mut cluster = TestCluster::new();
        cluster.deploy_asleep(&App::new("a").with(keys::INITIAL_SCALE, initial));
        cluster.set_image("a", image);
        for _ in 0..60 {
            let asked = cluster.now();
            assert_eq!(cluster.fetch(call("a")), "StartFailed");
            assert!(cluster.now() - asked < secs(2));
            cluster.advance(secs(1));
            assert_eq!(cluster.condition(Kind::Revision, A, "Ready"), cause);
            assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "False RevisionFailed");
        }
        cluster.set_image("a", Image::Sound);
        cluster.advance(secs(30));
        assert_eq!(cluster.fetch(call("a")), A);
        cluster.advance(secs(1));
        assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
    }
}

#[test]
fn failed_starts_are_spaced_ever_wider_with_no_pod_in_between_until_one_succeeds() {
    let mut cluster = TestCluster::new();
    cluster.set_image("a", Image::Crashing);
    cluster.apply(&App::new("a").0).unwrap();
    cluster.wait_for_count(A, 1, secs(1));
    for rest in [2, 4, 8, 16, 32, 64] {
        cluster.wait_for_count(A, 0, secs(3));
        let rested = cluster.wait_for_count(A, 1, secs(rest));
        assert!(rested > secs(rest - 1), "{rested:?} instead of {rest} s");
    }
    cluster.set_image("a", Image::Sound);
    cluster.advance(secs(2));
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
}

#[test]
fn a_failed_revision_that_is_superseded_is_not_tried_again() {
    let mut cluster = TestCluster::new();
    cluster.set_image("a", Image::Crashing);
    cluster.submit(&App::new("a").0);
    cluster.deploy(&App::new("a").image("fixed"));
    cluster.advance(secs(5));
    assert!(!cluster.run_until(secs(700), |world| world.replicas(&key(A)) > 0).unwrap());
}

#[test]
fn a_start_that_hangs_fails_at_its_deadline_and_is_given_up_thirty_seconds_later() {
    let mut cluster = TestCluster::new();
    cluster.set_image("a", Image::Hanging);
    cluster.submit(&App::new("a").with(keys::PROGRESS_DEADLINE, "20s").0);
    cluster.advance(secs(17));
    assert_eq!(cluster.condition(Kind::Revision, A, "Ready"), "Unknown Deploying");
    cluster.advance(secs(2));
    assert_eq!(cluster.condition(Kind::Revision, A, "Ready"), "False ProgressDeadlineExceeded");
    assert!(cluster.wait_for_count(A, 0, secs(31)) > secs(28));
    cluster.advance(millis(100));
    assert_eq!(cluster.condition(Kind::Revision, A, "Active"), "False TimedOut");
}

#[test]
fn requests_wait_for_a_pod_that_waits_for_a_node() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a"));
    cluster.set_pod_capacity(Some(0));
    cluster.send(1, call("a"));
    cluster.advance(secs(100));
    assert_eq!(cluster.condition(Kind::Revision, A, "Ready"), "False Unschedulable");
    cluster.set_pod_capacity(None);
    cluster.all_served();
}

#[test]
fn an_app_that_crashes_once_is_restarted_in_place_while_requests_wait() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::MIN_SCALE, 1));
    let pods = cluster.pod_ids(A);
    cluster.crash(&pods[0]);
    assert_eq!(cluster.fetch(call("a")), A);
    assert_eq!(cluster.pod_ids(A), pods);
}

#[test]
fn callers_are_refused_during_a_long_back_off_and_the_same_pod_serves_after_it() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::MIN_SCALE, 1));
    let pods = cluster.pod_ids(A);
    cluster.crash_into_back_off(&pods[0], secs(80));
    for _ in 0..7 {
        let asked = cluster.now();
        assert_eq!(cluster.fetch(call("a")), "StartFailed");
        assert!(cluster.now() - asked < secs(1));
        cluster.advance(secs(10));
        assert_eq!(cluster.condition(Kind::Revision, A, "ContainerHealthy"), "False ExitCode1");
        assert_eq!(cluster.condition(Kind::Revision, A, "Active"), "False BackOff");
        assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "False RevisionFailed");
    }
    cluster.advance(secs(15));
    assert_eq!((cluster.fetch(call("a")), cluster.pod_ids(A)), (A.into(), pods));
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
}

#[test]
fn one_pod_in_back_off_refuses_nobody_while_another_serves_or_is_about_to() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::MIN_SCALE, 2));
    let pods = cluster.pod_ids(A);
    cluster.crash_into_back_off(&pods[0], secs(80));
    cluster.advance(secs(1));
    assert_eq!(cluster.fetch(call("a")), A);
    assert_eq!(cluster.condition(Kind::Revision, A, "Ready"), "True");
    cluster.crash(&pods[1]);
    assert_eq!(cluster.fetch(call("a")), A);
}
