//! Stopping and resuming.

use crate::test_cluster::*;

fn split_app() -> (TestCluster, App) {
    let mut cluster = TestCluster::new();
    let app = App::new("a").limit(1).with(keys::MIN_SCALE, 2).with(keys::MAX_SCALE, 2);
    cluster.deploy(&app);
    let app = app.image("next").traffic(json!([
        {"revisionName": "a-00001", "percent": 90, "tag": "old"},
        {"revisionName": "a-00002", "percent": 10},
    ]));
    cluster.deploy(&app);
    (cluster, app)
}

#[test]
fn a_stop_drains_running_requests_refuses_the_rest_and_is_undone_by_a_resume() {
    let (mut cluster, app) = split_app();
    let running = cluster.burst(2, &call("old-a").taking(secs(20)));
    cluster.advance(secs(1));
    let held = cluster.send(1, call("old-a"));
    cluster.submit(&app.clone().stopped(true).0);
    assert_eq!(cluster.outcome(held), Outcome::Refused("Stopped"));
    assert_eq!([cluster.fetch(call("a")), cluster.fetch(call("old-a"))], ["Stopped"; 2]);
    assert_eq!(cluster.condition(Kind::Service, "a", "Stopped"), "True Manual");
    assert!(running.into_iter().all(|request| cluster.outcome(request) == Outcome::Served));
    cluster.restart_gateway(1, secs(1));
    cluster.advance(secs(3));
    assert_eq!(cluster.fetch(call("a")), "Stopped");
    assert_eq!([cluster.count("a-00001"), cluster.count("a-00002")], [0, 0]);

    cluster.deploy(&app.stopped(false));
    assert_eq!([cluster.count("a-00001"), cluster.count("a-00002")], [2, 2]);
    assert_eq!(cluster.names(Kind::Revision), ["a-00001", "a-00002"]);
    assert_eq!(cluster.split(&call("a")), "a-00001=90 a-00002=10");
    assert_eq!(cluster.condition(Kind::Service, "a", "Stopped"), "");
}

#[test]
fn a_stopped_revision_leaves_its_share_to_the_others() {
    let (mut cluster, _) = split_app();
    cluster.annotate(Kind::Revision, "a-00001", keys::STOPPED, "true");
    assert_eq!(cluster.split(&call("a")), "a-00002=10");
    assert_eq!((cluster.fetch(call("old-a")), cluster.count("a-00001")), ("Stopped".into(), 0));
}

#[test]
fn a_service_that_is_made_stopped_starts_nothing_until_it_is_resumed() {
    let mut cluster = TestCluster::new();
    cluster.submit(&App::new("a").stopped(true).0);
    cluster.advance(secs(700));
    assert_eq!((cluster.fetch(call("a")), cluster.count("a-00001")), ("Stopped".into(), 0));
    cluster.deploy(&App::new("a").stopped(false));
    assert_eq!(cluster.fetch(call("a")), "a-00001");
}
