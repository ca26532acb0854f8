//! `routingState`, and the collection of old Revisions.

use std::collections::BTreeSet;

use crate::test_cluster::*;

fn state(cluster: &TestCluster, revision: &str) -> (Value, Value) {
    let metadata = &cluster.object(Kind::Revision, revision)["metadata"];
    (metadata["labels"][keys::ROUTING_STATE].clone(), metadata["annotations"][keys::ROUTES].clone())
}

fn deploy_many(cluster: &mut TestCluster, count: u32) {
    for number in 1..=count {
        cluster.deploy(&App::new("a").with("number", number));
    }
    cluster.advance(secs(2));
}

#[test]
fn a_revision_is_active_while_a_route_names_it_even_with_no_share() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    let next = App::new("a").image("next");
    let tagged = json!([{"latestRevision": true, "percent": 100}, {"revisionName": "a-00001", "tag": "old"}]);
    cluster.deploy(&next.clone().traffic(tagged));
    assert_eq!(state(&cluster, "a-00001"), (json!("active"), json!("a")));
    cluster.deploy(&next);
    assert_eq!(state(&cluster, "a-00001"), (json!("reserve"), json!(null)));
    assert_eq!(state(&cluster, "a-00002"), (json!("active"), json!("a")));
}

#[test]
fn a_configuration_without_a_route_is_pending_and_holds_its_minimum() {
    let mut cluster = TestCluster::new();
    cluster.submit(&manifest(
        Kind::Configuration,
        "c",
        App::new("c").with(keys::MIN_SCALE, 2).0["spec"].take(),
    ));
    cluster.advance(secs(100));
    assert_eq!((state(&cluster, "c-00001").0, cluster.count("c-00001")), (json!("pending"), 2));

    for route in ["y", "x"] {
        cluster.submit(&manifest(
            Kind::Route,
            route,
            json!({"traffic": [{"configurationName": "c", "percent": 100}]}),
        ));
    }
    assert_eq!(state(&cluster, "c-00001"), (json!("active"), json!("x,y")));
    for route in ["x", "y"] {
        cluster.delete(Kind::Route, &key(route));
    }
    cluster.advance(secs(5));
    assert_eq!((state(&cluster, "c-00001").0, cluster.count("c-00001")), (json!("reserve"), 0));
}

#[test]
fn a_new_revision_that_no_target_names_is_verified_and_then_sleeps() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    let pinned = json!([{"revisionName": "a-00001", "percent": 100}]);
    cluster.deploy(&App::new("a").with(keys::MIN_SCALE, 2).traffic(pinned));
    cluster.advance(secs(5));
    assert_eq!(cluster.status(Kind::Service, "a")["latestReadyRevisionName"], "a-00002");
    assert_eq!((state(&cluster, "a-00002").0, cluster.count("a-00002")), (json!("reserve"), 0));
}

#[test]
fn the_oldest_revisions_over_the_maximum_go_and_protected_ones_do_not_count() {
    let mut cluster =
        TestCluster::with(2, json!({"min-non-active-revisions": 0, "max-non-active-revisions": 2}));
    cluster.deploy(&App::new("a").with(keys::NO_GC, "True"));
    deploy_many(&mut cluster, 5);
    assert_eq!(cluster.names(Kind::Revision), ["a-00001", "a-00004", "a-00005", "a-00006"]);
}

#[test]
fn stale_revisions_go_once_both_times_are_up_and_the_minimum_stays() {
    let mut cluster = TestCluster::with(
        1,
        json!({"min-non-active-revisions": 1, "retain-since-create-time": "2m", "retain-since-last-active-time": "1m"}),
    );
    deploy_many(&mut cluster, 4);
    cluster.advance(secs(100));
    assert_eq!(cluster.names(Kind::Revision).len(), 4);
    cluster.advance(secs(30));
    assert_eq!(cluster.names(Kind::Revision), ["a-00003", "a-00004"]);
}

#[test]
fn with_both_times_disabled_only_the_maximum_applies() {
    let disabled = json!({
        "min-non-active-revisions": 0,
        "retain-since-create-time": "disabled",
        "retain-since-last-active-time": "disabled",
    });
    let mut cluster = TestCluster::with(1, disabled);
    deploy_many(&mut cluster, 3);
    assert_eq!(cluster.names(Kind::Revision).len(), 3);
}

#[test]
fn a_revision_is_not_collected_before_its_last_request_ends() {
    let mut cluster =
        TestCluster::with(2, json!({"min-non-active-revisions": 0, "max-non-active-revisions": 0}));
    cluster.deploy(&App::new("a"));
    cluster.send(1, call("a").taking(secs(60)));
    cluster.deploy(&App::new("a").image("next"));
    cluster.all_served();
    cluster.advance(secs(5));
    assert_eq!(cluster.names(Kind::Revision), ["a-00002"]);
}

#[test]
fn a_revision_that_is_pinned_as_it_is_collected_either_stays_or_gets_no_traffic() {
    let next = App::new("a").image("next");
    let replaced = || {
        let mut cluster =
            TestCluster::with(2, json!({"min-non-active-revisions": 0, "max-non-active-revisions": 0}));
        cluster.deploy(&App::new("a"));
        cluster.timing.api = millis(1)..=millis(300);
        cluster.apply(&next.0).unwrap();
        cluster
    };
    let goes_after = replaced().wait(secs(30), |world| world.get(Kind::Revision, &key("a-00001")).is_null());
    let mut outcomes = BTreeSet::new();
    for offset in 0..100 {
        let mut cluster = replaced();
        cluster.advance(goes_after - secs(1) + millis(10 * offset));
        cluster.apply(&next.clone().traffic(json!([{"revisionName": "a-00001", "percent": 100}])).0).unwrap();
        cluster.advance(secs(5));
        outcomes.insert((cluster.names(Kind::Revision).len(), cluster.split(&call("a"))));
    }
    assert_eq!(outcomes, [(1, "a-00002=100".into()), (2, "a-00001=100".into())].into());
}
