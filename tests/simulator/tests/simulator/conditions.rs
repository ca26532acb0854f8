//! What status says, and when.

use crate::test_cluster::*;

fn types(status: &Value) -> Vec<&str> {
    status["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|condition| condition["type"].as_str().unwrap())
        .collect()
}

#[test]
fn a_healthy_service_has_knatives_conditions_and_addresses() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    let status = cluster.status(Kind::Service, "a");
    assert_eq!(types(&status), ["ConfigurationsReady", "Ready", "RoutesReady"]);
    assert_eq!(status["url"], "http://a.default.test");
    assert_eq!(status["address"]["url"], "http://a.default.svc.cluster.local");
    assert_eq!(status["latestCreatedRevisionName"], "a-00001");
    assert_eq!(
        status["traffic"],
        json!([{"revisionName": "a-00001", "percent": 100, "latestRevision": true}])
    );
    let route = cluster.status(Kind::Route, "a");
    assert_eq!(types(&route), ["AllTrafficAssigned", "CertificateProvisioned", "IngressReady", "Ready"]);
    assert_eq!(cluster.condition(Kind::Route, "a", "CertificateProvisioned"), "True TLSNotEnabled");
    let revision = cluster.status(Kind::Revision, "a-00001");
    assert_eq!(types(&revision), ["Active", "ContainerHealthy", "Ready", "ResourcesAvailable"]);
    assert_eq!((&revision["actualReplicas"], &revision["desiredReplicas"]), (&json!(1), &json!(1)));
}

#[test]
fn a_revision_stays_ready_with_no_pods() {
    let mut cluster = TestCluster::new();
    cluster.deploy_asleep(&App::new("a"));
    assert_eq!(cluster.condition(Kind::Revision, "a-00001", "Active"), "False NoTraffic");
    assert_eq!(cluster.condition(Kind::Revision, "a-00001", "Ready"), "True");
    cluster.send(0, call("a"));
    cluster.advance(millis(200));
    assert_eq!(cluster.condition(Kind::Revision, "a-00001", "Active"), "Unknown Queued");
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
}

/// A client such as `kn` stops waiting at the first True or False `Ready` for its generation.
#[test]
fn the_first_ready_status_of_a_new_generation_is_final() {
    for seed in 0..10 {
        let mut world = World::new(seed, settings(json!({})));
        world.timing.watch = millis(1)..=millis(300);
        world.add_replica();
        world.add_replica();
        world.set_image("broken", Image::Crashing);
        let pinned = json!([{"revisionName": "a-named", "percent": 100}]);
        for (app, expected, serving) in [
            (App::new("a"), "True", "a-00001"),
            (App::new("a").image("next"), "True", "a-00002"),
            (App::new("a").image("broken"), "False", "a-00002"),
            (App::new("a").image("fixed"), "True", "a-00004"),
            (App::new("a").revision_name("a-named").traffic(pinned), "True", "a-named"),
            (App::new("a").image("last"), "True", "a-00006"),
        ] {
            let ready = |world: &World| {
                let service = world.get(Kind::Service, &key("a"));
                let current = service["status"]["observedGeneration"] == service["metadata"]["generation"];
                Some(service["status"]["conditions"][1]["status"].clone())
                    .filter(|status| current && status != "Unknown")
            };
            world.apply(&app.0).unwrap();
            world.run_until(secs(30), |world| ready(world).is_some()).unwrap();
            let status = world.get(Kind::Service, &key("a"))["status"].take();
            assert_eq!(ready(&world), Some(json!(expected)), "seed {seed}: {status}");
            assert_eq!(status["traffic"][0]["revisionName"], serving, "seed {seed}");
        }
    }
}

#[test]
fn a_failed_revision_fails_the_service_while_the_old_one_serves() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    cluster.set_image("broken", Image::Crashing);
    cluster.submit(&App::new("a").image("broken").0);
    assert_eq!(cluster.condition(Kind::Revision, "a-00002", "ContainerHealthy"), "False ExitCode1");
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "False RevisionFailed");
    let status = cluster.status(Kind::Service, "a");
    assert!(status["conditions"][1]["message"].as_str().unwrap().contains("The pod reports ExitCode1."));
    assert_eq!(status["latestCreatedRevisionName"], "a-00002");
    assert_eq!(status["latestReadyRevisionName"], "a-00001");
    assert_eq!(cluster.fetch(call("a")), "a-00001");
}

#[test]
fn one_bad_target_freezes_the_route_even_with_no_share() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    let before = cluster.status(Kind::Route, "a")["traffic"].take();
    let traffic = json!([{"latestRevision": true, "percent": 100}, {"revisionName": "a-nope", "percent": 0}]);
    cluster.submit(&App::new("a").image("next").traffic(traffic).0);
    cluster.advance(secs(10));
    assert_eq!(cluster.condition(Kind::Route, "a", "AllTrafficAssigned"), "False RevisionMissing");
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "False RevisionMissing");
    assert_eq!(cluster.status(Kind::Route, "a")["traffic"], before);
    assert_eq!(
        cluster.object(Kind::Revision, "a-00001")["metadata"]["labels"][keys::ROUTING_STATE],
        "active"
    );
    assert_eq!(cluster.fetch(call("a")), "a-00001");
}

#[test]
fn a_route_says_which_kind_of_target_it_lacks() {
    let mut cluster = TestCluster::new();
    cluster.submit(&manifest(
        Kind::Route,
        "r",
        json!({"traffic": [{"configurationName": "c", "percent": 100}]}),
    ));
    assert_eq!(cluster.condition(Kind::Route, "r", "Ready"), "False ConfigurationMissing");
    cluster.set_image("slow", Image::Hanging);
    cluster.submit(&manifest(Kind::Configuration, "c", App::new("slow").0["spec"].take()));
    assert_eq!(cluster.condition(Kind::Route, "r", "AllTrafficAssigned"), "Unknown RevisionMissing");
    assert_eq!(cluster.condition(Kind::Configuration, "c", "Ready"), "Unknown");
}

#[test]
fn a_service_cannot_route_to_another_services_revision() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    cluster.submit(&App::new("b").traffic(json!([{"revisionName": "a-00001", "percent": 100}])).0);
    assert_eq!(cluster.condition(Kind::Service, "b", "Ready"), "False RevisionNotOwned");
    assert_eq!(cluster.fetch(call("b")), "NoRoute");
}

#[test]
fn a_bad_spec_that_slips_past_the_webhook_leaves_the_last_good_one_serving() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    cluster.set_webhook_down(true);
    cluster.submit(&App::new("a").with(keys::MIN_SCALE, "many").0);
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "False InvalidSpec");
    assert_eq!(cluster.fetch(call("a")), "a-00001");
}

#[test]
fn a_service_without_stored_defaults_settles() {
    let mut cluster = TestCluster::new();
    cluster.set_webhook_down(true);
    cluster.deploy_asleep(&App::new("a"));
    cluster.set_webhook_down(false);
    let writes = cluster.stats().writes;
    cluster.advance(secs(120));
    assert_eq!(cluster.stats().writes, writes);
}

#[test]
fn a_change_of_defaults_makes_no_revision() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    cluster.configure(settings(json!({"revision-timeout-seconds": 100})));
    cluster.advance(secs(2));
    assert_eq!(cluster.names(Kind::Revision), ["a-00001"]);
}

#[test]
fn a_condition_keeps_its_time_until_it_changes() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    let times = |cluster: &TestCluster| {
        let status = cluster.status(Kind::Revision, "a-00001");
        [0, 2].map(|at| status["conditions"][at]["lastTransitionTime"].clone())
    };
    let [active, ready] = times(&cluster);
    cluster.advance(secs(10));
    assert_ne!(times(&cluster)[0], active);
    assert_eq!(times(&cluster)[1], ready);
}
