//! Reserved instances, and their handovers to and from full-size ones.

use tidegate_simulator::reserved;

use crate::test_cluster::*;

const A: &str = "a-00001";

fn app() -> App {
    App::new("a").with(keys::RESERVE, "enable").with(keys::WINDOW, "6s")
}

/// The full-size pods and the reserved ones.
fn pods(world: &World, revision: &str) -> [usize; 2] {
    [key(revision), reserved(&key(revision))].map(|deployment| world.pods(&deployment).len())
}

fn idle(app: &App) -> TestCluster {
    let mut cluster = TestCluster::new();
    cluster.deploy(app);
    cluster.advance(secs(15));
    assert_eq!(pods(&cluster, A), [0, 1]);
    cluster
}

#[test]
fn no_request_waits_at_either_handover_whenever_it_comes() {
    for offset in 0..40 {
        let mut cluster = idle(&app());
        cluster.timing.app_start = secs(3)..=secs(3);
        cluster.send(1, call("a"));
        cluster.wait(secs(8), |world| pods(world, A) == [1, 0]);
        cluster.wait(secs(30), |world| pods(world, A) == [1, 1]);
        cluster.advance(millis(2500 + offset * 50));
        cluster.send(offset as Replica % 2, call("a"));
        cluster.advance(secs(40));
        cluster.all_served();
        assert_eq!([cluster.held(0), cluster.held(1)], [secs(0); 2], "at offset {offset}");
        assert_eq!(pods(&cluster, A), [0, 1]);
    }
}

#[test]
fn a_reserved_pod_keeps_to_the_limit_and_finishes_its_request_before_it_goes() {
    let mut cluster = idle(&app().limit(1).with(keys::MAX_SCALE, 1));
    let small = cluster.pods(&reserved(&key(A)))[0].record.id.clone();
    cluster.burst(4, &call("a").taking(secs(20)));
    cluster.advance(secs(15));
    assert_eq!(pods(&cluster, A), [1, 1]);
    cluster.wait(secs(7), |world| pods(world, A) == [1, 0]);
    cluster.all_served();
    let on_small = cluster.requests().iter().filter(|request| request.forwarded.as_ref().unwrap().1 == small);
    assert_eq!(on_small.count(), 1);
}

#[test]
fn it_goes_on_serving_while_no_full_size_pod_can_be_scheduled() {
    let mut cluster = idle(&app().with(keys::PROGRESS_DEADLINE, "20s"));
    cluster.set_pod_capacity(Some(1));
    for _ in 0..200 {
        assert_eq!(cluster.fetch(call("a")), A);
        cluster.advance(secs(1));
    }
    assert_eq!(cluster.condition(Kind::Revision, A, "ResourcesAvailable"), "False Unschedulable");
    cluster.set_pod_capacity(None);
    for _ in 0..40 {
        assert_eq!(cluster.fetch(call("a")), A);
        cluster.advance(secs(1));
    }
    assert_eq!((pods(&cluster, A), cluster.condition(Kind::Revision, A, "Ready")), ([1, 0], "True".into()));
}

#[test]
fn it_goes_on_serving_while_full_size_pods_crash_and_their_attempts_are_spaced() {
    let mut cluster = idle(&app());
    cluster.set_image("a", Image::Crashing);
    let mut attempts = std::collections::BTreeSet::new();
    for _ in 0..600 {
        assert_eq!(cluster.fetch(call("a")), A);
        attempts.extend(cluster.pod_ids(A));
        cluster.advance(millis(150));
    }
    assert!((4..=9).contains(&attempts.len()), "{attempts:?}");
}

#[test]
fn one_that_cannot_start_is_reported_keeps_nothing_up_and_recovers() {
    let mut cluster = idle(&app());
    cluster.send(0, call("a"));
    cluster.wait(secs(8), |world| pods(world, A) == [1, 0]);
    cluster.set_image("a", Image::Crashing);
    cluster.advance(secs(30));
    cluster.wait(secs(10), |world| pods(world, A) == [0, 0]);
    assert_eq!(cluster.condition(Kind::Revision, A, "ReserveReady"), "False ExitCode1");
    assert_eq!(cluster.condition(Kind::Revision, A, "Ready"), "True");
    cluster.set_image("a", Image::Sound);
    cluster.advance(secs(70));
    assert_eq!(
        (pods(&cluster, A), cluster.condition(Kind::Revision, A, "ReserveReady")),
        ([0, 1], "True".into())
    );
}

#[test]
fn with_room_for_one_pod_the_full_size_one_gives_way_at_the_progress_deadline() {
    let mut cluster = TestCluster::new();
    cluster.set_pod_capacity(Some(1));
    cluster.deploy(&app().with(keys::PROGRESS_DEADLINE, "20s"));
    assert!(cluster.wait_for_count(A, 0, secs(40)) > secs(19));
    cluster.advance(secs(15));
    assert_eq!(cluster.condition(Kind::Revision, A, "ReserveReady"), "True");
}

#[test]
fn a_request_to_it_starts_a_full_size_pod_without_a_leader() {
    let mut cluster = idle(&app());
    let survivor = 1 - cluster.leader().unwrap();
    cluster.kill_node(1 - survivor, secs(40), secs(300));
    cluster.send(survivor, call("a"));
    cluster.wait_for_count(A, 1, millis(1500));
    assert!(cluster.leader().is_none());
    cluster.all_served();
}

#[test]
fn a_stop_drains_it_and_a_resume_brings_it_back() {
    let mut cluster = idle(&app());
    cluster.set_pod_capacity(Some(1));
    cluster.send(0, call("a").taking(secs(20)));
    cluster.submit(&app().stopped(true).0);
    assert_eq!((cluster.fetch(call("a")), pods(&cluster, A)), ("Stopped".into(), [0, 1]));
    assert_eq!(cluster.outcome(0), Outcome::Served);
    cluster.advance(secs(10));
    assert_eq!(pods(&cluster, A), [0, 0]);
    cluster.deploy(&app());
    assert_eq!(pods(&cluster, A), [0, 1]);
}

#[test]
fn only_revisions_with_a_share_and_no_minimum_keep_any() {
    let mut cluster = idle(&app());
    cluster.deploy(&app().with(keys::RESERVE_REPLICAS, 2).traffic(json!([
        {"revisionName": A, "percent": 0, "tag": "old"},
        {"latestRevision": true, "percent": 100},
    ])));
    cluster.advance(secs(15));
    assert_eq!([pods(&cluster, A), pods(&cluster, "a-00002")], [[0, 0], [0, 2]]);
    cluster.annotate(Kind::Revision, "a-00002", keys::MIN_SCALE, "1");
    cluster.advance(secs(15));
    assert_eq!(pods(&cluster, "a-00002"), [1, 0]);
}

#[test]
fn a_rollout_with_no_surge_waits_until_the_reserved_pod_is_gone() {
    let mut next = app().image("next");
    next.0["metadata"]["annotations"][keys::ROLLOUT_SURGE] = "0".into();
    let mut cluster = idle(&app());
    // Terminating pods take up room too, so a second pod would be found waiting.
    cluster.set_pod_capacity(Some(1));
    cluster.apply(&next.0).unwrap();
    cluster.wait(secs(30), |world| pods(world, "a-00002") == [1, 0]);
    cluster.advance(millis(300));
    assert_eq!(pods(&cluster, A), [0, 0]);
    assert!(cluster.pods(&key("a-00002"))[0].record.fault.is_none());
    cluster.advance(secs(3));
    assert_eq!(cluster.fetch(call("a")), "a-00002");
}
