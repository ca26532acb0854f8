//! Which instance goes, and when.

use tidegate_core::Event;
use tidegate_proto::EndpointId;

use crate::test_cluster::*;

const A: &str = "a-00001";

fn three_pods(app: App) -> TestCluster {
    let mut cluster = TestCluster::new();
    cluster.deploy(&app.limit(1).with(keys::MIN_SCALE, 3).with(keys::WINDOW, "6s"));
    cluster.advance(secs(10));
    cluster
}

fn marked(world: &World) -> Vec<EndpointId> {
    world
        .pods(&key(A))
        .iter()
        .filter(|pod| pod.record.mark.is_some())
        .map(|pod| pod.record.id.clone())
        .collect()
}

fn fix_at(cluster: &mut TestCluster, count: u32) {
    let cap = |revision: &mut Value| {
        revision["metadata"]["annotations"][keys::MIN_SCALE] = count.to_string().into();
        revision["metadata"]["annotations"][keys::MAX_SCALE] = count.to_string().into();
    };
    cluster.edit(Kind::Revision, &key(A), cap).unwrap();
}

#[test]
fn idle_pods_go_and_the_working_one_stays_whichever_it_is() {
    for busy in 0..3 {
        let mut cluster = three_pods(App::new("a"));
        for at in 0..3 {
            cluster.send(1, call("a").taking(secs(if at == busy { 290 } else { 1 })));
        }
        cluster.advance(secs(10));
        assert_eq!(marked(&cluster), [], "nothing is marked before the count falls");
        cluster.annotate(Kind::Revision, A, keys::MIN_SCALE, "0");
        cluster.wait_for_count(A, 1, secs(20));
        cluster.advance(secs(1));
        assert_eq!(cluster.pod_ids(A), [cluster.requests()[busy].forwarded.clone().unwrap().1]);
        cluster.all_served();
    }
}

#[test]
fn an_idle_pod_does_not_wait_for_a_busy_one_to_drain() {
    let mut cluster = three_pods(App::new("a"));
    cluster.burst(2, &call("a").taking(secs(100)));
    cluster.advance(secs(2));
    fix_at(&mut cluster, 1);
    cluster.wait_for_count(A, 2, secs(1));
    assert!(cluster.wait_for_count(A, 1, secs(100)) > secs(95));
    cluster.all_served();
}

#[test]
fn a_drain_ends_at_its_timeout() {
    let mut cluster = three_pods(App::new("a").with(keys::DRAIN_TIMEOUT, "30s"));
    cluster.burst(3, &call("a").taking(secs(200)));
    cluster.advance(secs(2));
    fix_at(&mut cluster, 2);
    assert!(cluster.wait_for_count(A, 2, secs(31)) >= secs(30));
}

#[test]
fn demand_cancels_a_drain() {
    let mut cluster = three_pods(App::new("a"));
    cluster.burst(3, &call("a").taking(secs(20)));
    cluster.advance(secs(2));
    let pods = cluster.pod_ids(A);
    fix_at(&mut cluster, 2);
    cluster.wait(secs(1), |world| !marked(world).is_empty());
    fix_at(&mut cluster, 3);
    cluster.wait(secs(1), |world| marked(world).is_empty());
    assert_eq!(cluster.pod_ids(A), pods);
}

#[test]
fn a_drained_pod_serves_again_when_another_is_removed_in_its_place() {
    let mut cluster = three_pods(App::new("a"));
    cluster.timing.controllers = secs(1)..=secs(1);
    fix_at(&mut cluster, 2);
    cluster.wait_for_count(A, 2, secs(1));
    let drained = marked(&cluster).remove(0);
    let other = cluster.pod_ids(A).into_iter().find(|pod| *pod != drained).unwrap();
    cluster.set_readiness(&other, false);
    cluster.advance(millis(1200));
    assert!(cluster.pod_ids(A).contains(&drained) && marked(&cluster).is_empty());
    assert_eq!(cluster.notices.iter().filter(|event| event.reason == Event::WRONG_VICTIM).count(), 1);
}

#[test]
fn a_request_at_any_moment_around_the_step_to_zero_is_served() {
    let idle = || {
        let mut cluster = TestCluster::new();
        cluster.deploy(&App::new("a").limit(1).with(keys::WINDOW, "6s"));
        cluster.fetch(call("a"));
        cluster
    };
    let goes_after = idle().wait_for_count(A, 0, secs(20));
    for offset in 0..60 {
        let mut cluster = idle();
        cluster.advance(goes_after - millis(60) + millis(2 * offset));
        let request = cluster.send(offset as Replica % 2, call("a").taking(secs(7)));
        cluster.all_served();
        assert!(cluster.held(request) < secs(1), "offset {offset}: held for {:?}", cluster.held(request));
    }
}

/// The leader dies with its write on the way, and its successor puts the pod back to work.
pub fn delay_the_step_to_zero(cluster: &mut TestCluster) {
    cluster.deploy(&App::new("a").with(keys::WINDOW, "6s"));
    cluster.fetch(call("a"));
    cluster.wait(secs(20), |world| !marked(world).is_empty());
    let writes = cluster.stats().writes;
    cluster.timing.api = secs(30)..=secs(30);
    cluster.wait(secs(1), |world| world.stats().writes > writes);
    cluster.timing.api = millis(1)..=millis(5);
    let leader = cluster.leader().unwrap();
    cluster.send(1 - leader, call("a").taking(secs(60)));
    cluster.restart_scaler(leader, secs(1));
}

#[test]
fn a_step_to_zero_that_lands_late_does_not_undo_a_wake() {
    let mut cluster = TestCluster::new();
    delay_the_step_to_zero(&mut cluster);
    cluster.all_served();
}

#[test]
fn a_mark_that_lands_late_does_not_get_its_pod_removed() {
    for (idle, busy) in (0..3).flat_map(|idle| (0..3).map(move |busy| (idle, busy))) {
        let mut cluster = three_pods(App::new("a"));
        for at in 0..3 {
            cluster.send(1, call("a").taking(secs(if at == idle { 1 } else { 10 })));
        }
        cluster.advance(secs(3));
        let writes = cluster.stats().writes;
        cluster.timing.api = secs(30)..=secs(30);
        fix_at(&mut cluster, 2);
        cluster.wait(secs(1), |world| world.stats().writes > writes);
        cluster.timing.api = millis(1)..=millis(5);
        let leader = cluster.leader().unwrap();
        cluster.restart_scaler(leader, secs(1));
        fix_at(&mut cluster, 3);
        cluster.advance(secs(20));
        for at in 0..3 {
            cluster.send(1, call("a").taking(secs(if at == busy { 60 } else { 1 })));
        }
        cluster.advance(secs(5));
        // The first leader's mark lands between the fall of the count and the ReplicaSet's choice.
        cluster.timing.controllers = secs(8)..=secs(8);
        fix_at(&mut cluster, 2);
        cluster.all_served();
        assert_eq!((cluster.pod_ids(A).len(), marked(&cluster).len()), (2, 0));
    }
}

#[test]
fn an_evicted_pod_finishes_short_requests_and_gets_no_more() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::MIN_SCALE, 1));
    let pod = cluster.pod_ids(A).remove(0);
    cluster.send(1, call("a").taking(secs(4)));
    cluster.evict(&pod);
    cluster.advance(millis(50));
    cluster.burst(2, &call("a").taking(secs(30)));
    cluster.all_served();
}
