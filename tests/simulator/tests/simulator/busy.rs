//! Apps with work of their own, which a busy check protects.

use crate::test_cluster::*;

const REVISION: &str = "a-00001";

fn checked() -> App {
    App::new("a").with(keys::WINDOW, "6s").with(keys::BUSY_PATH, "/busy")
}

fn with_job(app: &App, job: u64) -> TestCluster {
    let mut cluster = TestCluster::new();
    cluster.deploy(app);
    cluster.fetch(call("a").with_job(secs(job)));
    cluster
}

#[test]
fn a_pod_stays_for_its_job_and_goes_soon_after() {
    let kept = with_job(&checked(), 300).wait_for_count(REVISION, 0, secs(400));
    assert!((secs(299)..secs(307)).contains(&kept), "{kept:?}");
}

#[test]
fn a_pod_that_does_not_answer_stays_up_to_the_limit() {
    let mut cluster = with_job(&checked().with(keys::BUSY_LIMIT, "5m"), 0);
    cluster.set_answers_busy_checks(false);
    let kept = cluster.wait_for_count(REVISION, 0, secs(400));
    assert!(kept > secs(300), "{kept:?}");
    let reported = cluster.notices.iter().filter(|event| event.reason == "BusyLimitReached");
    assert_eq!(reported.count(), 1);
}

#[test]
fn a_scale_down_takes_the_idle_pods_and_leaves_the_busy_one() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&checked().limit(1).with(keys::MAX_SCALE, 3));
    cluster.burst(3, &call("a").taking(secs(20)));
    cluster.advance(secs(25));
    cluster.burst(2, &call("a").taking(secs(1)));
    let request = cluster.send(0, call("a").with_job(secs(200)));
    cluster.wait_for_count(REVISION, 1, secs(60));
    cluster.advance(secs(100));
    assert_eq!(cluster.pod_ids(REVISION), [cluster.requests()[request].forwarded.clone().unwrap().1]);
}

#[test]
fn a_new_revision_takes_the_traffic_while_the_old_one_finishes_but_a_stop_does_not_wait() {
    let mut cluster = with_job(&checked(), 600);
    cluster.deploy(&checked().image("newer"));
    cluster.advance(secs(60));
    assert_eq!((cluster.fetch(call("a")), cluster.count(REVISION)), ("a-00002".into(), 1));
    cluster.annotate(Kind::Service, "a", keys::STOPPED, "true");
    assert_eq!(cluster.count(REVISION), 0);
}

#[test]
fn a_dozing_pod_that_may_have_become_busy_is_woken() {
    let mut cluster = with_job(&checked().with(keys::SLEEP, "doze"), 100);
    let dozes = |world: &World| world.pods(&key(REVISION))[0].record.doze.is_some();
    assert!(cluster.wait(secs(110), dozes) > secs(99));
    cluster.set_answers_busy_checks(false);
    cluster.wait(secs(11), |world| !dozes(world));
}
