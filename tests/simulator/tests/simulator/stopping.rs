//! Stopping and resuming.

use crate::scene::*;

fn split_app() -> (Scene, App) {
    let mut scene = Scene::new();
    let app = App::new("a").limit(1).with(keys::MIN_SCALE, 2).with(keys::MAX_SCALE, 2);
    scene.deploy(&app);
    let app = app.image("next").traffic(json!([
        {"revisionName": "a-00001", "percent": 90, "tag": "old"},
        {"revisionName": "a-00002", "percent": 10},
    ]));
    scene.deploy(&app);
    (scene, app)
}

#[test]
fn a_stop_drains_running_requests_refuses_the_rest_and_is_undone_by_a_resume() {
    let (mut scene, app) = split_app();
    let running = scene.burst(2, &call("old-a").taking(secs(20)));
    scene.pass(secs(1));
    let held = scene.send(1, call("old-a"));
    scene.submit(&app.clone().stopped(true).0);
    assert_eq!(scene.outcome(held), Outcome::Refused("Stopped"));
    assert_eq!([scene.fetch(call("a")), scene.fetch(call("old-a"))], ["Stopped"; 2]);
    assert_eq!(scene.condition(Kind::Service, "a", "Stopped"), "True Manual");
    assert!(running.into_iter().all(|request| scene.outcome(request) == Outcome::Served));
    scene.restart_gateway(1, secs(1));
    scene.pass(secs(3));
    assert_eq!(scene.fetch(call("a")), "Stopped");
    assert_eq!([scene.count("a-00001"), scene.count("a-00002")], [0, 0]);

    scene.deploy(&app.stopped(false));
    assert_eq!([scene.count("a-00001"), scene.count("a-00002")], [2, 2]);
    assert_eq!(scene.names(Kind::Revision), ["a-00001", "a-00002"]);
    assert_eq!(scene.split(&call("a")), "a-00001=90 a-00002=10");
    assert_eq!(scene.condition(Kind::Service, "a", "Stopped"), "");
}

#[test]
fn a_stopped_revision_leaves_its_share_to_the_others() {
    let (mut scene, _) = split_app();
    scene.annotate(Kind::Revision, "a-00001", keys::STOPPED, "true");
    assert_eq!(scene.split(&call("a")), "a-00002=10");
    assert_eq!((scene.fetch(call("old-a")), scene.count("a-00001")), ("Stopped".into(), 0));
}

#[test]
fn a_service_that_is_made_stopped_starts_nothing_until_it_is_resumed() {
    let mut scene = Scene::new();
    scene.submit(&App::new("a").stopped(true).0);
    scene.pass(secs(700));
    assert_eq!((scene.fetch(call("a")), scene.count("a-00001")), ("Stopped".into(), 0));
    scene.deploy(&App::new("a").stopped(false));
    assert_eq!(scene.fetch(call("a")), "a-00001");
}
