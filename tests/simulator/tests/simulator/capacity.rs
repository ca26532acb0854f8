//! Apps that take turns at the units of a capacity group. Every test also checks that the units hold.

use std::time::Duration;

use crate::test_cluster::*;

/// A pod's `preStop` sleep and the longest start, with half a second to spare.
const SWITCH_TIME: Duration = millis(5000 + 700 + 500);
const MAX_WAIT: Duration = secs(30);

pub fn member(name: &str) -> App {
    App::new(name).annotation(keys::CAPACITY_GROUP, "gpu").with(keys::INITIAL_SCALE, 0)
}

/// Sets the group up with these members, and then starts the first of them.
pub fn share(cluster: &mut TestCluster, units: u32, members: &[App]) {
    cluster.configure(settings(
        json!({"capacity-groups": {"gpu": {"units": units, "namespaces": ["default"]}}}),
    ));
    cluster.advance(secs(1));
    for app in members {
        cluster.deploy(app);
    }
    cluster.fetch(call("a"));
    cluster.advance(secs(3));
}

fn sharing(units: u32, members: &[App]) -> TestCluster {
    let mut cluster = TestCluster::new();
    share(&mut cluster, units, members);
    cluster
}

/// Sends a short request four times a second, which is too short to be running in most reports.
pub fn keep_busy(cluster: &mut TestCluster, name: &'static str, seconds: u64) {
    for turn in 0..seconds * 4 {
        cluster.after(millis(250 * turn), move |world| {
            let gateway = world.ready_gateways()[0];
            world.send(gateway, call(name).taking(millis(5)));
        });
    }
}

fn wait_of(cluster: &mut TestCluster, call: Call) -> Duration {
    let request = cluster.send(1, call);
    assert_eq!(cluster.outcome(request), Outcome::Served);
    cluster.held(request)
}

fn active_message(cluster: &TestCluster, revision: &str) -> String {
    let status = cluster.status(Kind::Revision, revision);
    let active =
        status["conditions"].as_array().unwrap().iter().find(|condition| condition["type"] == "Active");
    active.unwrap()["message"].as_str().unwrap().into()
}

#[test]
fn an_idle_holder_gives_way_at_once_even_if_it_has_only_just_answered() {
    let mut cluster = sharing(1, &[member("a"), member("b")]);
    for name in ["b", "a", "b"] {
        let waited = wait_of(&mut cluster, call(name));
        assert!(waited < SWITCH_TIME, "{waited:?}");
    }
}

#[test]
fn a_dozing_holder_gives_way_at_once() {
    let mut cluster = sharing(1, &[member("a").with(keys::SLEEP, "doze"), member("b")]);
    cluster.wait(secs(200), |world| world.pods(&key("a-00001"))[0].record.doze.is_some());
    assert!(wait_of(&mut cluster, call("b")) < SWITCH_TIME);
}

#[test]
fn a_busy_holder_gives_way_after_max_wait_and_finishes_its_requests() {
    let mut cluster = sharing(1, &[member("a"), member("b")]);
    keep_busy(&mut cluster, "a", 100);
    cluster.send(0, call("a").taking(secs(40)));
    let waited = wait_of(&mut cluster, call("b"));
    assert!((secs(40)..secs(40) + SWITCH_TIME).contains(&waited), "{waited:?}");
    cluster.advance(secs(20));
    let waited = wait_of(&mut cluster, call("b"));
    assert!((MAX_WAIT..MAX_WAIT + SWITCH_TIME).contains(&waited), "{waited:?}");
    cluster.all_served();
}

#[test]
fn two_busy_members_switch_no_more_often_than_max_wait() {
    let mut cluster = sharing(1, &[member("a"), member("b")]);
    keep_busy(&mut cluster, "a", 300);
    cluster.advance(secs(2));
    keep_busy(&mut cluster, "b", 300);
    cluster.advance(secs(300));
    let switches = cluster.stats().removals;
    assert!((8..=10).contains(&switches), "{switches}");
    cluster.all_served();
}

#[test]
fn a_member_whose_callers_have_left_displaces_nobody() {
    let mut cluster = sharing(1, &[member("a"), member("b")]);
    keep_busy(&mut cluster, "a", 90);
    cluster.advance(secs(2));
    cluster.send(0, Call { patience: Some(secs(25)), ..call("b") });
    cluster.advance(secs(10));
    assert_eq!(cluster.condition(Kind::Revision, "b-00001", "Active"), "Unknown WaitingForCapacity");
    cluster.advance(secs(80));
    assert_eq!((cluster.stats().removals, cluster.count("b-00001")), (0, 0));
}

#[test]
fn a_caller_who_keeps_giving_up_and_retrying_gets_a_turn() {
    let mut cluster = sharing(1, &[member("a"), member("b")]);
    keep_busy(&mut cluster, "a", 90);
    cluster.advance(secs(2));
    let is_served = (0..22).any(|_| {
        let request = cluster.send(0, Call { patience: Some(secs(1)), ..call("b") });
        cluster.advance(secs(2));
        cluster.outcome(request) == Outcome::Served
    });
    assert!(is_served);
}

#[test]
fn a_member_that_a_pin_keeps_out_names_it_and_never_counts_as_failed() {
    let mut cluster = sharing(1, &[member("a").with(keys::MIN_SCALE, 1)]);
    cluster.submit(&member("b").with(keys::INITIAL_SCALE, 1).0);
    cluster.advance(secs(900));
    assert_eq!(cluster.condition(Kind::Revision, "b-00001", "Ready"), "Unknown WaitingForCapacity");
    assert_eq!(
        active_message(&cluster, "b-00001"),
        "It waits for 1 unit of the capacity group gpu, held by a (pinned by its min-scale)."
    );
    cluster.annotate(Kind::Revision, "a-00001", keys::MIN_SCALE, "0");
    cluster.advance(SWITCH_TIME);
    assert_eq!(cluster.condition(Kind::Service, "b", "Ready"), "True");
}

#[test]
fn a_holder_with_a_job_stays_and_another_goes_in_its_place() {
    let checked = |name| member(name).with(keys::BUSY_PATH, "/busy");
    let mut cluster = sharing(2, &[checked("a"), checked("b"), member("c")]);
    cluster.fetch(call("a").with_job(secs(200)));
    cluster.fetch(call("b").with_job(secs(50)));
    let waited = wait_of(&mut cluster, call("c"));
    assert!((secs(49)..secs(56) + SWITCH_TIME).contains(&waited), "{waited:?}");
    assert_eq!((cluster.count("a-00001"), cluster.count("b-00001")), (1, 0));
}

#[test]
fn a_pinned_and_busy_member_that_fills_its_group_can_be_replaced() {
    for surge in [None, Some("0")] {
        let pinned = member("a").with(keys::MIN_SCALE, 1);
        let app = surge.map_or(pinned.clone(), |surge| pinned.annotation(keys::ROLLOUT_SURGE, surge));
        let mut cluster = sharing(1, std::slice::from_ref(&app));
        keep_busy(&mut cluster, "a", 60);
        cluster.submit(&app.image("next").0);
        cluster.advance(secs(60));
        assert_eq!((cluster.split(&call("a")), cluster.stats().removals), ("a-00002=100".into(), 1));
        cluster.all_served();
    }
}

#[test]
fn a_member_scales_out_into_free_units_and_gives_one_back() {
    let mut cluster = sharing(3, &[member("a").limit(1), member("b").annotation(keys::CAPACITY_UNITS, "2")]);
    cluster.burst(60, &call("a").taking(secs(4)));
    cluster.advance(secs(10));
    assert_eq!(cluster.count("a-00001"), 3);
    assert!(wait_of(&mut cluster, call("b")) < MAX_WAIT + secs(4) + SWITCH_TIME);
    assert_eq!(cluster.count("a-00001"), 1);
    cluster.all_served();
}

#[test]
fn a_new_leader_carries_on_wherever_a_switch_was_interrupted() {
    for interrupted_after in [0, 5, 15, 40, 2000, 5050, 5100] {
        let mut cluster = sharing(1, &[member("a"), member("b"), member("c")]);
        cluster.burst(2, &call("b"));
        cluster.burst(2, &call("c"));
        cluster.advance(millis(interrupted_after));
        let leader = cluster.leader().unwrap();
        cluster.restart_scaler(leader, secs(1));
        cluster.all_served();
    }
}
