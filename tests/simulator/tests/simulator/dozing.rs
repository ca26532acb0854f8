//! Apps whose last pod dozes, and `idle-timeout`.

use tidegate_core::Doze;

use crate::test_cluster::*;

const REVISION: &str = "a-00001";

fn dozing(name: &str) -> App {
    App::new(name).with(keys::WINDOW, "6s").with(keys::SLEEP, "doze")
}

fn doze(world: &World, revision: &str) -> Option<Doze> {
    world.pods(&key(revision)).iter().find_map(|pod| pod.record.doze)
}

fn dozing_cluster(app: &App) -> TestCluster {
    let mut cluster = TestCluster::new();
    cluster.deploy(app);
    cluster.wait(secs(20), |world| doze(world, REVISION).is_some_and(|doze| doze.memory_request.is_some()));
    cluster
}

fn change_leader(cluster: &mut TestCluster) {
    let leader = cluster.leader().unwrap();
    cluster.add_replica();
    cluster.retire(leader);
    cluster.wait(secs(60), |world| world.leader().is_some_and(|present| present != leader));
}

#[test]
fn the_same_pod_takes_the_next_request_at_once_and_dozes_again() {
    let mut cluster = dozing_cluster(&dozing("a"));
    cluster.advance(secs(1));
    assert_eq!(cluster.condition(Kind::Revision, REVISION, "Dozing"), "True");
    assert_eq!(doze(&cluster, REVISION).unwrap().memory_request, Some(16 << 20));
    let pods = cluster.pod_ids(REVISION);

    let request = cluster.send(0, call("a"));
    assert_eq!((cluster.outcome(request), cluster.held(request)), (Outcome::Served, secs(0)));
    cluster.wait(secs(2), |world| doze(world, REVISION).is_none());
    let awake = cluster.wait(secs(60), |world| doze(world, REVISION).is_some());
    assert!(awake >= secs(5), "{awake:?}");
    assert_eq!(cluster.pod_ids(REVISION), pods);
}

#[test]
fn a_new_leader_neither_wakes_it_nor_starts_its_time_again() {
    let mut cluster = dozing_cluster(&dozing("a").with(keys::DOZE_FOR, "2m"));
    let (before, began) = (doze(&cluster, REVISION), cluster.now());
    cluster.advance(secs(30));
    change_leader(&mut cluster);
    cluster.wait(secs(120), |world| doze(world, REVISION) != before);
    assert!((secs(117)..secs(123)).contains(&(cluster.now() - began)), "{:?}", cluster.now() - began);
    assert_eq!(cluster.count(REVISION), 0);
    assert_eq!(cluster.fetch(call("a")), REVISION);
}

#[test]
fn a_request_in_the_last_moment_of_a_doze_keeps_the_pod() {
    for early in (100..1000).step_by(100).map(millis) {
        let mut cluster = dozing_cluster(&dozing("a").with(keys::DOZE_FOR, "10s"));
        let pods = cluster.pod_ids(REVISION);
        // Paging out has taken the first 3 s.
        cluster.advance(secs(7) - early);
        cluster.fetch(call("a"));
        cluster.advance(secs(5));
        assert_eq!((cluster.pod_ids(REVISION), doze(&cluster, REVISION)), (pods, None), "{early:?}");
    }
}

#[test]
fn a_stop_removes_it_and_so_does_a_new_revision() {
    let mut cluster = dozing_cluster(&dozing("a"));
    cluster.deploy(&dozing("a").image("newer"));
    cluster.wait(secs(20), |world| world.replicas(&key(REVISION)) == 0 && doze(world, "a-00002").is_some());
    cluster.annotate(Kind::Service, "a", keys::STOPPED, "true");
    assert_eq!(cluster.count("a-00002"), 0);
}

#[test]
fn a_pod_that_cannot_grow_back_serves_on_and_is_replaced_only_under_lasting_load() {
    for (max_scale, is_replaced) in [(2, true), (1, false)] {
        let mut cluster = dozing_cluster(&dozing("a").with(keys::MAX_SCALE, max_scale));
        let first = cluster.pod_ids(REVISION);
        cluster.set_room_to_grow(false);
        cluster.send(0, call("a"));
        cluster.advance(secs(3));
        assert_eq!(cluster.condition(Kind::Revision, REVISION, "DozeReady"), "False Deferred");
        cluster.wait(secs(60), |world| doze(world, REVISION).is_some());
        assert_eq!(cluster.pod_ids(REVISION), first);

        for _ in 0..30 {
            cluster.send(0, call("a"));
            cluster.advance(secs(1));
        }
        cluster.all_served();
        assert_eq!((cluster.count(REVISION), cluster.pod_ids(REVISION) != first), (1, is_replaced));
    }
}

#[test]
fn an_idle_timeout_may_be_shorter_than_the_window() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a").with(keys::IDLE_TIMEOUT, "10s"));
    cluster.fetch(call("a"));
    let awake = cluster.wait_for_count(REVISION, 0, secs(60));
    assert!((secs(10)..secs(13)).contains(&awake), "{awake:?}");
}

#[test]
fn a_long_idle_timeout_runs_from_the_last_request_through_changes_of_leader() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a").with(keys::IDLE_TIMEOUT, "10m"));
    cluster.fetch(call("a"));
    cluster.advance(secs(100));
    cluster.fetch(call("a"));
    let last_request = cluster.now();
    for _ in 0..2 {
        cluster.advance(secs(100));
        change_leader(&mut cluster);
    }
    cluster.wait_for_count(REVISION, 0, secs(600));
    let awake = cluster.now() - last_request;
    assert!((secs(600)..secs(670)).contains(&awake), "{awake:?}");
}

#[test]
fn a_dozing_app_lets_go_of_wake_with_but_keeps_wake_after_running() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("api").with(keys::WINDOW, "6s"));
    cluster.deploy(&App::new("cache").with(keys::WINDOW, "6s"));
    cluster.deploy(&dozing("db").with(keys::DOZE_FOR, "10s"));
    cluster.deploy(&dozing("a").annotation(keys::WAKE_WITH, "api").annotation(keys::WAKE_AFTER, "db, cache"));
    cluster.advance(secs(120));
    assert_eq!(["api-00001", "cache-00001", "db-00001"].map(|name| cluster.count(name)), [0, 1, 1]);
    assert!(doze(&cluster, REVISION).is_some() && doze(&cluster, "db-00001").is_some());

    cluster.fetch(call("a"));
    cluster
        .wait(secs(2), |world| doze(world, "db-00001").is_none() && world.replicas(&key("api-00001")) == 1);
}
