//! Which instance goes, and when.

use tidegate_core::Notice;
use tidegate_proto::EndpointId;

use crate::scene::*;

const A: &str = "a-00001";

fn three_pods(app: App) -> Scene {
    let mut scene = Scene::new();
    scene.deploy(&app.limit(1).with(keys::MIN_SCALE, 3).with(keys::WINDOW, "6s"));
    scene.pass(secs(10));
    scene
}

fn marked(world: &World) -> Vec<EndpointId> {
    world
        .pods(&key(A))
        .iter()
        .filter(|pod| pod.record.mark.is_some())
        .map(|pod| pod.record.id.clone())
        .collect()
}

fn fix_at(scene: &mut Scene, count: u32) {
    let cap = |revision: &mut Value| {
        revision["metadata"]["annotations"][keys::MIN_SCALE] = count.to_string().into();
        revision["metadata"]["annotations"][keys::MAX_SCALE] = count.to_string().into();
    };
    scene.edit(Kind::Revision, &key(A), cap).unwrap();
}

#[test]
fn idle_pods_go_and_the_working_one_stays_whichever_it_is() {
    for busy in 0..3 {
        let mut scene = three_pods(App::new("a"));
        for at in 0..3 {
            scene.send(1, call("a").taking(secs(if at == busy { 290 } else { 1 })));
        }
        scene.pass(secs(10));
        assert_eq!(marked(&scene), [], "nothing is marked before the count falls");
        scene.annotate(Kind::Revision, A, keys::MIN_SCALE, "0");
        scene.wait_for_count(A, 1, secs(20));
        scene.pass(secs(1));
        assert_eq!(scene.pod_ids(A), [scene.requests()[busy].forwarded.clone().unwrap().1]);
        scene.all_served();
    }
}

#[test]
fn an_idle_pod_does_not_wait_for_a_busy_one_to_drain() {
    let mut scene = three_pods(App::new("a"));
    scene.burst(2, &call("a").taking(secs(100)));
    scene.pass(secs(2));
    fix_at(&mut scene, 1);
    scene.wait_for_count(A, 2, secs(1));
    assert!(scene.wait_for_count(A, 1, secs(100)) > secs(95));
    scene.all_served();
}

#[test]
fn a_drain_ends_at_its_timeout() {
    let mut scene = three_pods(App::new("a").with(keys::DRAIN_TIMEOUT, "30s"));
    scene.burst(3, &call("a").taking(secs(200)));
    scene.pass(secs(2));
    fix_at(&mut scene, 2);
    assert!(scene.wait_for_count(A, 2, secs(31)) >= secs(30));
}

#[test]
fn demand_cancels_a_drain() {
    let mut scene = three_pods(App::new("a"));
    scene.burst(3, &call("a").taking(secs(20)));
    scene.pass(secs(2));
    let pods = scene.pod_ids(A);
    fix_at(&mut scene, 2);
    scene.wait(secs(1), |world| !marked(world).is_empty());
    fix_at(&mut scene, 3);
    scene.wait(secs(1), |world| marked(world).is_empty());
    assert_eq!(scene.pod_ids(A), pods);
}

#[test]
fn a_drained_pod_serves_again_when_another_is_removed_in_its_place() {
    let mut scene = three_pods(App::new("a"));
    scene.timing.controllers = secs(1)..=secs(1);
    fix_at(&mut scene, 2);
    scene.wait_for_count(A, 2, secs(1));
    let drained = marked(&scene).remove(0);
    let other = scene.pod_ids(A).into_iter().find(|pod| *pod != drained).unwrap();
    scene.set_readiness(&other, false);
    scene.pass(millis(1200));
    assert!(scene.pod_ids(A).contains(&drained) && marked(&scene).is_empty());
    assert_eq!(scene.notices.iter().filter(|it| it.reason == Notice::WRONG_VICTIM).count(), 1);
}

#[test]
fn a_request_at_any_moment_around_the_step_to_zero_is_served() {
    let idle = || {
        let mut scene = Scene::new();
        scene.deploy(&App::new("a").limit(1).with(keys::WINDOW, "6s"));
        scene.fetch(call("a"));
        scene
    };
    let goes_after = idle().wait_for_count(A, 0, secs(20));
    for offset in 0..60 {
        let mut scene = idle();
        scene.pass(goes_after - millis(60) + millis(2 * offset));
        let request = scene.send(offset as Replica % 2, call("a").taking(secs(7)));
        scene.all_served();
        assert!(scene.held(request) < secs(1), "offset {offset}: held for {:?}", scene.held(request));
    }
}

/// The leader dies with its write on the way, and its successor puts the pod back to work.
pub fn delay_the_step_to_zero(scene: &mut Scene) {
    scene.deploy(&App::new("a").with(keys::WINDOW, "6s"));
    scene.fetch(call("a"));
    scene.wait(secs(20), |world| !marked(world).is_empty());
    let writes = scene.tally().writes;
    scene.timing.api = secs(30)..=secs(30);
    scene.wait(secs(1), |world| world.tally().writes > writes);
    scene.timing.api = millis(1)..=millis(5);
    let leader = scene.leader().unwrap();
    scene.send(1 - leader, call("a").taking(secs(60)));
    scene.restart_scaler(leader, secs(1));
}

#[test]
fn a_step_to_zero_that_lands_late_does_not_undo_a_wake() {
    let mut scene = Scene::new();
    delay_the_step_to_zero(&mut scene);
    scene.all_served();
}

#[test]
fn a_mark_that_lands_late_does_not_get_its_pod_removed() {
    for (idle, busy) in (0..3).flat_map(|idle| (0..3).map(move |busy| (idle, busy))) {
        let mut scene = three_pods(App::new("a"));
        for at in 0..3 {
            scene.send(1, call("a").taking(secs(if at == idle { 1 } else { 10 })));
        }
        scene.pass(secs(3));
        let writes = scene.tally().writes;
        scene.timing.api = secs(30)..=secs(30);
        fix_at(&mut scene, 2);
        scene.wait(secs(1), |world| world.tally().writes > writes);
        scene.timing.api = millis(1)..=millis(5);
        let leader = scene.leader().unwrap();
        scene.restart_scaler(leader, secs(1));
        fix_at(&mut scene, 3);
        scene.pass(secs(20));
        for at in 0..3 {
            scene.send(1, call("a").taking(secs(if at == busy { 60 } else { 1 })));
        }
        scene.pass(secs(5));
        // The first leader's mark lands between the fall of the count and the ReplicaSet's choice.
        scene.timing.controllers = secs(8)..=secs(8);
        fix_at(&mut scene, 2);
        scene.all_served();
        assert_eq!((scene.pod_ids(A).len(), marked(&scene).len()), (2, 0));
    }
}

#[test]
fn an_evicted_pod_finishes_short_requests_and_gets_no_more() {
    let mut scene = Scene::new();
    scene.deploy(&App::new("a").with(keys::MIN_SCALE, 1));
    let pod = scene.pod_ids(A).remove(0);
    scene.send(1, call("a").taking(secs(4)));
    scene.evict(&pod);
    scene.pass(millis(50));
    scene.burst(2, &call("a").taking(secs(30)));
    scene.all_served();
}
