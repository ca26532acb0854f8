//! Reserved instances, and their handovers to and from full-size ones.

use tidegate_simulator::reserved;

use crate::scene::*;

const A: &str = "a-00001";

fn app() -> App {
    App::new("a").with(keys::RESERVE, "enable").with(keys::WINDOW, "6s")
}

/// The full-size pods and the reserved ones.
fn pods(world: &World, revision: &str) -> [usize; 2] {
    [key(revision), reserved(&key(revision))].map(|deployment| world.pods(&deployment).len())
}

fn idle(app: &App) -> Scene {
    let mut scene = Scene::new();
    scene.deploy(app);
    scene.pass(secs(15));
    assert_eq!(pods(&scene, A), [0, 1]);
    scene
}

#[test]
fn no_request_waits_at_either_handover_whenever_it_comes() {
    for offset in 0..40 {
        let mut scene = idle(&app());
        scene.timing.app_start = secs(3)..=secs(3);
        scene.send(1, call("a"));
        scene.wait(secs(8), |world| pods(world, A) == [1, 0]);
        scene.wait(secs(30), |world| pods(world, A) == [1, 1]);
        scene.pass(millis(2500 + offset * 50));
        scene.send(offset as Replica % 2, call("a"));
        scene.pass(secs(40));
        scene.all_served();
        assert_eq!([scene.held(0), scene.held(1)], [secs(0); 2], "at offset {offset}");
        assert_eq!(pods(&scene, A), [0, 1]);
    }
}

#[test]
fn a_reserved_pod_keeps_to_the_limit_and_finishes_its_request_before_it_goes() {
    let mut scene = idle(&app().limit(1).with(keys::MAX_SCALE, 1));
    let small = scene.pods(&reserved(&key(A)))[0].record.id.clone();
    scene.burst(4, &call("a").taking(secs(20)));
    scene.pass(secs(15));
    assert_eq!(pods(&scene, A), [1, 1]);
    scene.wait(secs(7), |world| pods(world, A) == [1, 0]);
    scene.all_served();
    let on_small = scene.requests().iter().filter(|it| it.forwarded.as_ref().unwrap().1 == small);
    assert_eq!(on_small.count(), 1);
}

#[test]
fn it_goes_on_serving_while_no_full_size_pod_can_be_scheduled() {
    let mut scene = idle(&app().with(keys::PROGRESS_DEADLINE, "20s"));
    scene.set_room(Some(1));
    for _ in 0..200 {
        assert_eq!(scene.fetch(call("a")), A);
        scene.pass(secs(1));
    }
    assert_eq!(scene.condition(Kind::Revision, A, "ResourcesAvailable"), "False Unschedulable");
    scene.set_room(None);
    for _ in 0..40 {
        assert_eq!(scene.fetch(call("a")), A);
        scene.pass(secs(1));
    }
    assert_eq!((pods(&scene, A), scene.condition(Kind::Revision, A, "Ready")), ([1, 0], "True".into()));
}

#[test]
fn it_goes_on_serving_while_full_size_pods_crash_and_their_attempts_are_spaced() {
    let mut scene = idle(&app());
    scene.set_image("a", Image::Crashing);
    let mut attempts = std::collections::BTreeSet::new();
    for _ in 0..600 {
        assert_eq!(scene.fetch(call("a")), A);
        attempts.extend(scene.pod_ids(A));
        scene.pass(millis(150));
    }
    assert!((4..=9).contains(&attempts.len()), "{attempts:?}");
}

#[test]
fn one_that_cannot_start_is_reported_keeps_nothing_up_and_recovers() {
    let mut scene = idle(&app());
    scene.send(0, call("a"));
    scene.wait(secs(8), |world| pods(world, A) == [1, 0]);
    scene.set_image("a", Image::Crashing);
    scene.pass(secs(30));
    scene.wait(secs(10), |world| pods(world, A) == [0, 0]);
    assert_eq!(scene.condition(Kind::Revision, A, "ReserveReady"), "False ExitCode1");
    assert_eq!(scene.condition(Kind::Revision, A, "Ready"), "True");
    scene.set_image("a", Image::Sound);
    scene.pass(secs(70));
    assert_eq!(
        (pods(&scene, A), scene.condition(Kind::Revision, A, "ReserveReady")),
        ([0, 1], "True".into())
    );
}

#[test]
fn with_room_for_one_pod_the_full_size_one_gives_way_at_the_progress_deadline() {
    let mut scene = Scene::new();
    scene.set_room(Some(1));
    scene.deploy(&app().with(keys::PROGRESS_DEADLINE, "20s"));
    assert!(scene.wait_for_count(A, 0, secs(40)) > secs(19));
    scene.pass(secs(15));
    assert_eq!(scene.condition(Kind::Revision, A, "ReserveReady"), "True");
}

#[test]
fn a_request_to_it_starts_a_full_size_pod_without_a_leader() {
    let mut scene = idle(&app());
    let survivor = 1 - scene.leader().unwrap();
    scene.kill_node(1 - survivor, secs(40), secs(300));
    scene.send(survivor, call("a"));
    scene.wait_for_count(A, 1, millis(1500));
    assert!(scene.leader().is_none());
    scene.all_served();
}

#[test]
fn a_stop_drains_it_and_a_resume_brings_it_back() {
    let mut scene = idle(&app());
    scene.set_room(Some(1));
    scene.send(0, call("a").taking(secs(20)));
    scene.submit(&app().stopped(true).0);
    assert_eq!((scene.fetch(call("a")), pods(&scene, A)), ("Stopped".into(), [0, 1]));
    assert_eq!(scene.outcome(0), Outcome::Served);
    scene.pass(secs(10));
    assert_eq!(pods(&scene, A), [0, 0]);
    scene.deploy(&app());
    assert_eq!(pods(&scene, A), [0, 1]);
}

#[test]
fn only_revisions_with_a_share_and_no_minimum_keep_any() {
    let mut scene = idle(&app());
    scene.deploy(&app().with(keys::RESERVE_REPLICAS, 2).traffic(json!([
        {"revisionName": A, "percent": 0, "tag": "old"},
        {"latestRevision": true, "percent": 100},
    ])));
    scene.pass(secs(15));
    assert_eq!([pods(&scene, A), pods(&scene, "a-00002")], [[0, 0], [0, 2]]);
    scene.annotate(Kind::Revision, "a-00002", keys::MIN_SCALE, "1");
    scene.pass(secs(15));
    assert_eq!(pods(&scene, "a-00002"), [1, 0]);
}

#[test]
fn a_rollout_with_no_surge_waits_until_the_reserved_pod_is_gone() {
    let mut next = app().image("next");
    next.0["metadata"]["annotations"][keys::ROLLOUT_SURGE] = "0".into();
    let mut scene = idle(&app());
    // Terminating pods take up room too, so a second pod would be found waiting.
    scene.set_room(Some(1));
    scene.apply(&next.0).unwrap();
    scene.wait(secs(30), |world| pods(world, "a-00002") == [1, 0]);
    scene.pass(millis(300));
    assert_eq!(pods(&scene, A), [0, 0]);
    assert!(scene.pods(&key("a-00002"))[0].record.fault.is_none());
    scene.pass(secs(3));
    assert_eq!(scene.fetch(call("a")), "a-00002");
}
