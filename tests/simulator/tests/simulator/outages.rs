//! Apps with a `containerConcurrency` while the API server is away, for all of Tidegate's pods or for some.

use std::ops::Range;
use std::time::Duration;

use tidegate_core::PeerReport;
use tidegate_simulator::Saboteur;

use crate::test_cluster::*;

/// One pod with one slot. The short timeout lets a leader reclaim the slot of a silent gateway soon.
pub fn deploy_one_slot(cluster: &mut TestCluster) {
    let app = App::new("a").limit(1).with(keys::MIN_SCALE, 1).with(keys::MAX_SCALE, 1);
    cluster.deploy(&app.spec("timeoutSeconds", 5));
    cluster.advance(secs(10));
}

fn one_slot(gateways: u32) -> TestCluster {
    let mut cluster = TestCluster::with(gateways, json!({}));
    deploy_one_slot(&mut cluster);
    cluster
}

/// Sends a request to each of the gateways at the same instant, once a second, and returns those requests.
fn load(cluster: &mut TestCluster, gateways: &[Replica], seconds: u64) -> Range<RequestId> {
    let first = cluster.requests().len();
    for _ in 0..seconds {
        for gateway in gateways {
            cluster.send(*gateway, call("a").taking(millis(200)));
        }
        cluster.advance(secs(1));
    }
    first..cluster.requests().len()
}

#[track_caller]
fn assert_served_promptly(cluster: &mut TestCluster, requests: Range<RequestId>) {
    for request in requests {
        assert_eq!(cluster.outcome(request), Outcome::Served, "request {request}");
        assert!(
            cluster.held(request) < secs(1),
            "request {request} was held for {:?}",
            cluster.held(request)
        );
    }
    assert_eq!(cluster.stats().unseen_gateways, 0, "the limit held with no exception");
}

#[track_caller]
fn assert_none_forwarded(cluster: &TestCluster, requests: Range<RequestId>) {
    assert!(cluster.requests()[requests].iter().all(|request| request.forwarded.is_none()));
}

#[test]
fn one_slot_serves_every_gateway_through_ten_minutes_and_the_return() {
    for count in 1..=3 {
        let (mut cluster, gateways) = (one_slot(count), Vec::from_iter(0..count));
        let writes = cluster.stats().writes;
        // This turns on the checks for stranded slots and starved gateways.
        cluster.set_calm(true);
        cluster.api_outage(secs(600));
        let during = load(&mut cluster, &gateways, 599);
        assert_eq!((cluster.leader(), cluster.stats().writes), (None, writes));
        cluster.set_calm(false);
        let after = load(&mut cluster, &gateways, 30);
        assert_served_promptly(&mut cluster, during.start..after.end);
        assert!(cluster.leader().is_some());
    }
}

#[test]
fn requests_wait_once_the_outage_has_lasted_over_twelve_minutes() {
    let mut cluster = one_slot(2);
    cluster.api_outage(secs(800));
    cluster.advance(secs(700));
    let in_time = load(&mut cluster, &[0, 1], 10);
    assert_served_promptly(&mut cluster, in_time);
    cluster.advance(secs(40));
    let late = load(&mut cluster, &[0, 1], 10);
    assert_none_forwarded(&cluster, late);
}

#[test]
fn a_partition_during_the_outage_holds_requests_only_until_it_heals() {
    let mut cluster = one_slot(3);
    cluster.api_outage(secs(600));
    cluster.advance(secs(60));
    cluster.partition(2, secs(60));
    load(&mut cluster, &[0, 1, 2], 22);
    let apart = load(&mut cluster, &[0, 1, 2], 30);
    assert_none_forwarded(&cluster, apart);
    cluster.advance(secs(15));
    let healed = load(&mut cluster, &[0, 1, 2], 60);
    assert_served_promptly(&mut cluster, healed);
}

#[test]
fn a_follower_for_which_the_api_returns_first_takes_over_within_the_limit() {
    let mut cluster = one_slot(2);
    let old = cluster.leader().unwrap();
    cluster.api_outage(secs(60));
    cluster.cut_from_api(old, secs(200));
    load(&mut cluster, &[0, 1], 100);
    assert_eq!(cluster.leader(), Some(1 - old));
    let at_old = load(&mut cluster, &[old], 10);
    assert_none_forwarded(&cluster, at_old);
    let at_new = load(&mut cluster, &[1 - old], 10);
    assert_served_promptly(&mut cluster, at_new);
}

#[test]
fn an_acknowledgement_that_waited_for_a_paused_leader_renews_no_grant() {
    let mut cluster = one_slot(2);
    let old = cluster.leader().unwrap();
    cluster.cut_from_api(old, secs(200));
    cluster.api_outage(secs(30));
    load(&mut cluster, &[old], 20);
    // With a round trip of over a second, an acknowledgement is on its way when the leader is paused.
    cluster.timing.link = millis(600)..=millis(600);
    cluster.advance(secs(5));
    cluster.pause_scaler(old, secs(60));
    cluster.advance(secs(50));
    let first = cluster.requests().len();
    load(&mut cluster, &[0, 1], 30);
    let forwarded = cluster.requests()[first..].iter().filter(|request| request.forwarded.is_some());
    assert_eq!(Vec::from_iter(forwarded.map(|request| request.gateway)), [1 - old; 30]);
}

/// Both nodes lose the API server and are called unready. A new pod, which their watches never show, takes the Lease.
pub fn replace_cut_off_pods(cluster: &mut TestCluster, lasts: Duration) -> Replica {
    for replica in 0..2 {
        cluster.cut_node_from_api(replica, secs(5), lasts);
    }
    cluster.advance(secs(10));
    let new = cluster.add_replica();
    cluster.advance(secs(10));
    assert_eq!(cluster.leader(), Some(new));
    new
}

#[test]
fn a_new_leader_leaves_the_slots_to_gateways_that_may_still_be_serving_and_so_does_the_next() {
    let mut cluster = one_slot(2);
    let new = replace_cut_off_pods(&mut cluster, secs(400));
    let at_new = load(&mut cluster, &[new], 100);
    let next = cluster.add_replica();
    cluster.advance(secs(10));
    cluster.retire(new);
    cluster.advance(secs(5));
    assert_eq!(cluster.leader(), Some(next));
    let at_next = load(&mut cluster, &[next], 100);
    assert_none_forwarded(&cluster, at_new.start..at_next.end);
    let at_cut_off = load(&mut cluster, &[0, 1], 100);
    assert_served_promptly(&mut cluster, at_cut_off);

    cluster.advance(secs(70));
    let healed = load(&mut cluster, &[0, 1, next], 10);
    assert_served_promptly(&mut cluster, healed);
}

#[test]
fn a_scaler_whose_watch_has_missed_the_interim_leader_catches_up_before_it_leads() {
    let mut cluster = one_slot(1);
    // The first pod will see the second one 10 s after its own API server is back.
    cluster.timing.watch = secs(10)..=secs(10);
    cluster.cut_node_from_api(0, secs(1), secs(900));
    let new = cluster.add_replica();
    // The new pod leads after the first one's interim, takes it for dead, and makes a quorum by itself.
    cluster.advance(secs(880));
    cluster.cut_from_api(new, secs(300));
    cluster.advance(secs(40));
    assert_eq!(cluster.leader(), Some(0));
    let at_first = load(&mut cluster, &[0], 60);
    assert_none_forwarded(&cluster, at_first);
    let at_new = load(&mut cluster, &[new], 10);
    assert_served_promptly(&mut cluster, at_new);
}

#[test]
fn the_slots_of_gateways_that_all_died_are_reclaimed_when_their_pods_go_or_else_after_the_longest_interim() {
    for (deleted_after, reclaimed_after) in [(100, 101), (2000, 12 * 60 + 45)] {
        let mut cluster = one_slot(1);
        cluster.kill_node(0, secs(40), secs(deleted_after));
        let new = cluster.add_replica();
        cluster.advance(secs(reclaimed_after));
        let requests = load(&mut cluster, &[new], 5);
        assert_served_promptly(&mut cluster, requests);
    }
}

#[test]
fn a_gateway_that_was_presumed_dead_before_the_outage_is_not_needed() {
    let mut cluster = one_slot(3);
    let dead = (cluster.leader().unwrap() + 1) % 3;
    cluster.kill_node(dead, secs(5), secs(2000));
    cluster.advance(secs(40));
    cluster.api_outage(secs(200));
    let alive = cluster.ready_gateways();
    let requests = load(&mut cluster, &alive, 100);
    assert_served_promptly(&mut cluster, requests);
}

#[test]
fn a_gateway_that_restarts_ends_the_interim() {
    let mut cluster = one_slot(2);
    cluster.api_outage(secs(200));
    cluster.advance(secs(60));
    cluster.restart_gateway(1, secs(1));
    cluster.advance(secs(22));
    let requests = load(&mut cluster, &[0, 1], 10);
    assert_none_forwarded(&cluster, requests);
}

/// Makes reports look like those of the release 5bc0281, which say nothing of the quorum.
struct OldFollowers;

impl Saboteur for OldFollowers {
    fn peer_report(&mut self, peer_report: &mut PeerReport) {
        let mut json = serde_json::to_value(&*peer_report).unwrap();
        json.as_object_mut().unwrap().remove("heeds_quorum").unwrap();
        *peer_report = serde_json::from_value(json).unwrap();
    }
}

#[test]
fn a_follower_of_5bc0281_gets_slots_from_a_leader_but_not_from_an_interim_leader() {
    let mut cluster = TestCluster::new();
    cluster.sabotage(Box::new(OldFollowers));
    deploy_one_slot(&mut cluster);
    let before = load(&mut cluster, &[0, 1], 30);
    assert_served_promptly(&mut cluster, before);
    cluster.api_outage(secs(100));
    cluster.advance(secs(30));
    let during = load(&mut cluster, &[0, 1], 10);
    assert_none_forwarded(&cluster, during);
}
