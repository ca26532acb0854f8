//! Several gateways acting as one, and what the loss of a part costs.

use crate::test_cluster::*;

const A: &str = "a-00001";

fn limited(gateways: u32, pods: u32) -> TestCluster {
    let mut cluster = TestCluster::with(gateways, json!({}));
    cluster.deploy(&App::new("a").limit(1).with(keys::MIN_SCALE, pods).with(keys::MAX_SCALE, pods));
    cluster
}

fn follower(cluster: &TestCluster) -> Replica {
    cluster.ready_gateways().into_iter().find(|replica| Some(*replica) != cluster.leader()).unwrap()
}

#[test]
fn two_requests_at_one_gateway_get_both_pods_wherever_the_slots_were() {
    for gateway in 0..3 {
        let mut cluster = limited(3, 2);
        cluster.set_calm(true);
        let requests = [0, 1].map(|_| cluster.send(gateway, call("a").taking(secs(30))));
        cluster.all_served();
        assert!(requests.iter().all(|request| cluster.held(*request) < millis(100)));
    }
}

#[test]
fn three_gateways_take_turns_at_one_slot() {
    let mut cluster = limited(3, 1);
    cluster.set_calm(true);
    for turn in 0..200 {
        cluster.send([0, 0, 0, 0, 0, 0, 0, 0, 1, 2][turn % 10], call("a"));
        cluster.advance(millis(40));
    }
    cluster.all_served();
    // The backlog grows to about 2 s, and the two quiet gateways do not wait for its end.
    assert!((0..200).all(|request| cluster.held(request) < secs(4)));
    assert!([8, 9].iter().all(|request| cluster.held(*request) < millis(1500)));
}

#[test]
fn a_restarted_gateway_frees_its_slot_at_once() {
    for victim in 0..3 {
        let mut cluster = limited(3, 1);
        cluster.advance(secs(10));
        cluster.send(victim, call("a").taking(secs(100)));
        cluster.advance(secs(1));
        let request = cluster.send((victim + 1) % 3, call("a"));
        cluster.restart_gateway(victim, secs(1));
        assert_eq!(cluster.outcome(request), Outcome::Served);
        assert!(cluster.held(request) < secs(2), "{:?}", cluster.held(request));
    }
}

#[test]
fn without_coordination_requests_wait_rather_than_exceed_the_limit() {
    let mut cluster = limited(2, 1);
    let cut_off = follower(&cluster);
    cluster.send(cut_off, call("a").taking(secs(50)));
    cluster.advance(secs(1));
    cluster.partition(cut_off, secs(80));
    let waiting = cluster.send(1 - cut_off, call("a"));
    cluster.all_served();
    assert!(cluster.held(waiting) > secs(49));
}

#[test]
fn a_gateway_that_is_cut_off_and_unready_is_presumed_dead_after_thirty_seconds() {
    let mut cluster = limited(2, 1);
    let cut_off = follower(&cluster);
    cluster.send(cut_off, call("a").taking(secs(100)));
    cluster.advance(secs(1));
    cluster.isolate(cut_off, secs(5), secs(200));
    let waiting = cluster.send(1 - cut_off, call("a"));
    cluster.all_served();
    assert!((secs(29)..secs(32)).contains(&cluster.held(waiting)), "{:?}", cluster.held(waiting));
    assert_eq!(cluster.stats().unseen_gateways, 1);
}

#[test]
fn waking_needs_no_leader() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a"));
    let survivor = follower(&cluster);
    cluster.kill_node(1 - survivor, secs(40), secs(300));
    let request = cluster.send(survivor, call("a"));
    cluster.all_served();
    assert!(cluster.held(request) < secs(1) && cluster.leader().is_none());
}

#[test]
fn routing_goes_on_and_nothing_shrinks_while_the_api_is_out() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    cluster.api_outage(secs(120));
    for _ in 0..12 {
        cluster.burst(2, &call("a"));
        cluster.advance(secs(10));
    }
    cluster.all_served();
    assert!(cluster.wait_for_count(A, 0, secs(100)) >= secs(60));
}

#[test]
fn a_restart_of_the_leader_shrinks_nothing_rewrites_nothing_and_lets_idle_apps_wake() {
    let mut cluster = TestCluster::new();
    for number in 0..80 {
        cluster.apply(&App::new(&format!("idle{number}")).0).unwrap();
    }
    cluster.deploy(&App::new("a").with(keys::TARGET, 1).with(keys::MAX_SCALE, 7));
    cluster.burst(7, &call("a").taking(secs(30)));
    cluster.all_served();
    assert_eq!(cluster.count(A), 7);

    let (leader, writes) = (cluster.leader().unwrap(), cluster.stats().writes);
    cluster.restart_scaler(leader, secs(1));
    cluster.advance(secs(20));
    assert_eq!(cluster.stats().writes, writes);

    let leader = cluster.leader().unwrap();
    cluster.restart_scaler(leader, secs(1));
    cluster.send(leader, call("idle7"));
    cluster.all_served();
    assert!(cluster.wait_for_count(A, 0, secs(200)) > secs(55));
    assert_eq!(cluster.count("idle8-00001"), 0);
}

#[test]
fn nothing_shrinks_until_a_silent_gateway_has_reported_for_a_whole_window() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    cluster.fetch(call("a"));
    let silent = follower(&cluster);
    cluster.partition(silent, secs(200));
    assert!(cluster.wait_for_count(A, 0, secs(270)) >= secs(260));
}

#[test]
fn ready_waits_for_every_gateway() {
    let mut cluster = TestCluster::new();
    let behind = follower(&cluster);
    cluster.cut_from_api(behind, secs(20));
    cluster.submit(&App::new("a").0);
    cluster.advance(secs(15));
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "Unknown IngressNotConfigured");
    cluster.advance(secs(4));
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
}

#[test]
fn a_route_turns_ready_although_the_only_gateway_was_away_for_a_while() {
    let mut cluster = TestCluster::with(1, json!({}));
    cluster.advance(secs(10));
    cluster.restart_gateway(0, secs(5));
    cluster.submit(&App::new("a").0);
    cluster.advance(secs(4));
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
}

#[test]
fn a_gateway_that_restarts_keeps_its_slot_when_its_exit_is_observed_late() {
    let mut cluster = limited(2, 1);
    let restarted = follower(&cluster);
    cluster.advance(secs(10));
    cluster.timing.watch = secs(2)..=secs(2);
    cluster.restart_gateway(restarted, millis(500));
    cluster.advance(secs(1));
    cluster.send(restarted, call("a").taking(secs(10)));
    cluster.advance(millis(100));
    cluster.send(1 - restarted, call("a"));
    cluster.all_served();
    assert_eq!(cluster.stats().unseen_gateways, 0);
}

#[test]
fn a_rolling_restart_of_tidegate_fails_no_request() {
    let mut cluster = limited(2, 2);
    cluster.advance(secs(10));
    for old in 0..2 {
        cluster.add_replica();
        cluster.after(secs(1), move |world| world.retire(old));
        for _ in 0..30 {
            cluster.burst(3, &call("a").taking(millis(100)));
            cluster.advance(millis(200));
        }
    }
    cluster.all_served();
    assert_eq!(cluster.ready_gateways(), [2, 3]);
    assert!((0..cluster.requests().len()).all(|request| cluster.held(request) < secs(3)));
}

#[test]
fn a_late_report_of_a_request_does_not_win_back_a_slot_that_was_reclaimed() {
    // The report arrives at each moment around the start of the other gateway's request.
    for offset in 0..40 {
        let mut cluster = TestCluster::new();
        crate::outages::deploy_one_slot(&mut cluster);
        let late = follower(&cluster);
        cluster.send(late, call("a").taking(secs(4)));
        cluster.advance(millis(500));
        cluster.pause_scaler(late, secs(40));
        cluster.advance(secs(39));
        cluster.send(late, call("a"));
        cluster.advance(millis(980 + offset));
        cluster.send(1 - late, call("a").taking(secs(1)));
        cluster.advance(secs(5));
        cluster.all_served();
    }
}

#[test]
fn an_http_route_is_accepted_only_once_every_gateway_serves_it() {
    let mut cluster = limited(2, 1);
    let listeners = json!([{"name": "http", "port": 80, "protocol": "HTTP"}]);
    cluster.submit(&manifest(
        Kind::Gateway,
        "web",
        json!({"gatewayClassName": "tidegate", "listeners": listeners}),
    ));
    let accepted = |cluster: &TestCluster| {
        cluster.status(Kind::HttpRoute, "shop")["parents"][0]["conditions"][0]["status"].clone()
    };

    let cut_off = follower(&cluster);
    cluster.partition(cut_off, secs(10));
    cluster.submit(&manifest(
        Kind::HttpRoute,
        "shop",
        json!({"parentRefs": [{"name": "web"}], "rules": [{}]}),
    ));
    cluster.advance(secs(3));
    assert_eq!(accepted(&cluster), "Unknown");
    cluster.advance(secs(15));
    assert_eq!(accepted(&cluster), "True");
}
