//! Services that wake with others.

use crate::test_cluster::*;

const ALL: [&str; 4] = ["shop", "blog", "api", "db"];

fn app(name: &str, needs: &str) -> App {
    let mut app = App::new(name).with(keys::WINDOW, "6s");
    if !needs.is_empty() {
        app.0["metadata"]["annotations"][keys::WAKE_WITH] = needs.into();
    }
    app
}

/// Two frontends share an API, which has a database.
fn environment() -> TestCluster {
    let mut cluster = TestCluster::new();
    for (name, needs) in [("db", ""), ("api", "db"), ("shop", "api"), ("blog", "api")] {
        cluster.deploy(&app(name, needs));
    }
    cluster.advance(secs(30));
    assert_eq!(counts(&cluster), [0; 4]);
    cluster.timing.app_start = secs(5)..=secs(5);
    cluster
}

fn counts(world: &World) -> [u32; 4] {
    ALL.map(|name| world.replicas(&key(&format!("{name}-00001"))))
}

#[test]
fn a_chain_starts_together_and_stays_up_while_any_dependent_is() {
    let mut cluster = environment();
    cluster.send(0, call("shop").taking(secs(20)));
    cluster.wait(millis(500), |world| counts(world) == [1, 0, 1, 1]);
    cluster.send(1, call("blog").taking(secs(100)));
    cluster.wait(secs(60), |world| counts(world)[0] == 0);
    let kept = cluster.wait(secs(100), |world| counts(world) != [0, 1, 1, 1]);
    assert!(kept > secs(60) && counts(&cluster)[1] == 0, "{kept:?}");
    cluster.wait(secs(5), |world| counts(world) == [0; 4]);
    cluster.all_served();
}

#[test]
fn a_chain_starts_without_a_leader() {
    let mut cluster = environment();
    let survivor = 1 - cluster.leader().unwrap();
    cluster.kill_node(1 - survivor, secs(40), secs(300));
    cluster.send(survivor, call("shop"));
    cluster.wait(millis(500), |world| counts(world) == [1, 0, 1, 1]);
    assert!(cluster.leader().is_none());
}

#[test]
fn a_cycle_is_refused_and_keeps_nothing_up_while_its_services_go_on_serving() {
    let mut cluster = environment();
    cluster.submit(&app("db", "shop").0);
    let ready = ALL.map(|name| cluster.condition(Kind::Service, name, "Ready"));
    assert_eq!(ready, ["False DependencyCycle", "True", "False DependencyCycle", "False DependencyCycle"]);
    assert_eq!((cluster.fetch(call("shop")), counts(&cluster)), ("shop-00001".into(), [1, 0, 0, 0]));
    cluster.wait(secs(30), |world| counts(world) == [0; 4]);
    cluster.deploy(&app("db", ""));
    assert_eq!(cluster.condition(Kind::Service, "shop", "Ready"), "True");
}

#[test]
fn a_stopped_dependency_refuses_a_wake_but_not_an_app_that_is_up() {
    for (kind, name) in [(Kind::Service, "db"), (Kind::Revision, "db-00001")] {
        let mut cluster = environment();
        cluster.send(0, call("blog").taking(secs(30)));
        cluster.advance(secs(8));
        cluster.annotate(kind, name, keys::STOPPED, "true");
        assert_eq!(
            [cluster.fetch(call("shop")), cluster.fetch(call("blog"))],
            ["DependencyStopped", "blog-00001"]
        );
        assert_eq!(counts(&cluster), [0, 1, 1, 0]);
        assert_eq!(cluster.condition(Kind::Service, "shop", "DependenciesReady"), "True DependencyStopped");
        // Argo CD calls a Knative Service healthy only while none of its conditions is False or Unknown.
        for service in ["shop", "blog", "api"] {
            let conditions = cluster.status(Kind::Service, service)["conditions"].take();
            assert!(
                conditions.as_array().unwrap().iter().all(|condition| condition["status"] == "True"),
                "{conditions}"
            );
        }
        cluster.annotate(kind, name, keys::STOPPED, "false");
        assert_eq!((counts(&cluster)[3], cluster.fetch(call("shop"))), (1, "shop-00001".into()));
    }
}

#[test]
fn a_missing_dependency_is_reported_until_it_is_made() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&app("shop", "api"));
    assert_eq!(cluster.condition(Kind::Service, "shop", "DependenciesReady"), "False DependencyMissing");
    cluster.deploy(&app("api", ""));
    assert_eq!(cluster.condition(Kind::Service, "shop", "DependenciesReady"), "True");
    assert_eq!(cluster.names(Kind::Revision), ["api-00001", "shop-00001"]);
}

#[test]
fn a_reserved_instance_does_not_keep_dependencies_up() {
    let mut cluster = environment();
    cluster.submit(&app("news", "api").with(keys::RESERVE, "enable").0);
    assert_eq!(counts(&cluster), [0, 0, 1, 1]);
    cluster.wait(secs(40), |world| counts(world) == [0; 4]);
    assert_eq!(cluster.condition(Kind::Revision, "news-00001", "ReserveReady"), "True");
}

/// `shop` starts after `api`, which starts after `db`.
fn ordered() -> TestCluster {
    let mut cluster = TestCluster::new();
    cluster.deploy(&app("db", ""));
    cluster.deploy(&app("api", "").annotation(keys::WAKE_AFTER, "db"));
    cluster.deploy(&app("shop", "").annotation(keys::WAKE_AFTER, "api"));
    cluster.wait(secs(60), |world| counts(world) == [0; 4]);
    cluster.advance(secs(10));
    cluster.timing.app_start = secs(5)..=secs(5);
    cluster
}

#[test]
fn a_chain_of_wake_after_starts_in_order_and_the_caller_is_held() {
    let mut cluster = ordered();
    let follower = 1 - cluster.leader().unwrap();
    let request = cluster.send(follower, call("shop"));
    cluster.wait(millis(500), |world| counts(world) == [0, 0, 0, 1]);
    assert_eq!(cluster.condition(Kind::Revision, "shop-00001", "Active"), "Unknown WaitingForDependency");
    for next in [[0, 0, 1, 1], [1, 0, 1, 1]] {
        assert!(cluster.wait(secs(6), |world| counts(world) == next) > secs(4));
    }
    assert_eq!(cluster.outcome(request), Outcome::Served);
    cluster.wait(secs(60), |world| counts(world) == [0; 4]);
}

#[test]
fn a_wake_that_waits_for_a_dependency_outlasts_its_caller() {
    let mut cluster = ordered();
    cluster.send(0, Call { patience: Some(secs(1)), ..call("shop") });
    cluster.wait(secs(15), |world| counts(world) == [1, 0, 1, 1]);
}

#[test]
fn callers_are_told_when_a_dependency_cannot_start() {
    let mut cluster = ordered();
    cluster.set_image("db", Image::Crashing);
    assert_eq!((cluster.fetch(call("shop")), cluster.count("shop-00001")), ("StartFailed".into(), 0));
    assert!(cluster.now() < secs(100));
    cluster.set_image("db", Image::Sound);
    cluster.advance(secs(30));
    assert_eq!(cluster.fetch(call("shop")), "shop-00001");
}
