//! A Service's children: their names, labels and generations.

use tidegate_api::Object;

use crate::test_cluster::*;

#[test]
fn a_service_gets_a_configuration_a_route_a_revision_and_an_alias() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    for (kind, name, owner) in [
        (Kind::Configuration, "a", Kind::Service),
        (Kind::Route, "a", Kind::Service),
        (Kind::Revision, "a-00001", Kind::Configuration),
        (Kind::KubeService, "a", Kind::Route),
    ] {
        assert_eq!(cluster.names(kind), [name]);
        let reference = &cluster.object(kind, name)["metadata"]["ownerReferences"][0];
        assert_eq!(reference["uid"], cluster.object(owner, "a")["metadata"]["uid"]);
        assert_eq!(reference["controller"], true);
    }
    assert_eq!(cluster.object(Kind::Route, "a")["spec"]["traffic"][0]["configurationName"], "a");
    let alias = cluster.object(Kind::KubeService, "a");
    assert_eq!(alias["spec"]["externalName"], "tidegate-internal.tidegate-system.svc.cluster.local");
}

#[test]
fn a_revision_has_the_templates_labels_and_not_the_services() {
    let mut cluster = TestCluster::new();
    let mut app = App::new("a").label("team", "red");
    app.0["spec"]["template"]["metadata"]["labels"]["tier"] = "web".into();
    cluster.deploy(&app);
    let uid = |kind| cluster.object(kind, "a")["metadata"]["uid"].take();
    let labels = |kind, name| cluster.object(kind, name)["metadata"]["labels"].take();
    assert_eq!(labels(Kind::Route, "a"), json!({"team": "red", keys::SERVICE: "a"}));
    assert_eq!(
        labels(Kind::Configuration, "a"),
        json!({"team": "red", keys::SERVICE: "a", keys::SERVICE_UID: uid(Kind::Service)})
    );
    assert_eq!(
        labels(Kind::Revision, "a-00001"),
        json!({
            "tier": "web",
            keys::SERVICE: "a",
            keys::SERVICE_UID: uid(Kind::Service),
            keys::CONFIGURATION: "a",
            keys::CONFIGURATION_UID: uid(Kind::Configuration),
            keys::CONFIGURATION_GENERATION: "1",
            keys::ROUTING_STATE: "active",
        })
    );
}

#[test]
fn a_removed_label_leaves_the_children_but_stays_on_the_alias() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").label("team", "red"));
    cluster.deploy(&App::new("a"));
    let team = |kind| cluster.object(kind, "a")["metadata"]["labels"]["team"].take();
    assert_eq!(
        [Kind::Configuration, Kind::Route, Kind::KubeService].map(team),
        [json!(null), json!(null), json!("red")]
    );
}

#[test]
fn kubectls_copy_of_the_manifest_is_not_passed_on() {
    let mut cluster = TestCluster::new();
    let mut app = App::new("a");
    app.0["metadata"]["annotations"] = json!({keys::LAST_APPLIED: "{}", "note": "kept"});
    cluster.deploy(&app);
    let annotations = |kind| cluster.object(kind, "a")["metadata"]["annotations"].take();
    assert_eq!(annotations(Kind::Configuration), json!({"note": "kept", keys::ROUTES: "a"}));
    assert_eq!(annotations(Kind::Route), json!({"note": "kept"}));
}

#[test]
fn only_a_change_to_the_template_makes_a_revision() {
    let mut cluster = TestCluster::new();
    let app = App::new("a");
    cluster.deploy(&app);
    let app =
        app.label("team", "red").traffic(json!([{"latestRevision": true, "percent": 100, "tag": "new"}]));
    cluster.deploy(&app);
    assert_eq!(cluster.names(Kind::Revision), ["a-00001"]);
    cluster.deploy(&app.with("note", "new"));
    assert_eq!(cluster.names(Kind::Revision), ["a-00001", "a-00002"]);
    assert_eq!(cluster.fetch(call("a")), "a-00002");
}

#[test]
fn a_generation_that_was_never_seen_leaves_a_gap() {
    let mut cluster = TestCluster::with(1, json!({}));
    let configuration = |image| manifest(Kind::Configuration, "c", App::new(image).0["spec"].take());
    cluster.submit(&configuration("one"));
    cluster.pause_scaler(0, secs(1));
    cluster.apply(&configuration("two")).unwrap();
    cluster.submit(&configuration("three"));
    assert_eq!(cluster.names(Kind::Revision), ["c-00001", "c-00003"]);
}

#[test]
fn the_revision_of_a_long_name_still_fits_a_label() {
    let mut cluster = TestCluster::new();
    let name = "n".repeat(63);
    cluster.deploy(&App::new(&name));
    let revision = &cluster.names(Kind::Revision)[0];
    assert!(revision.len() == 63 && revision.ends_with("-00001"), "{revision}");
    assert_eq!(cluster.fetch(call(&name)), *revision);
}

#[test]
fn naming_an_earlier_revision_again_rolls_back_to_it() {
    let mut cluster = TestCluster::new();
    let blue = App::new("a").revision_name("a-blue");
    cluster.deploy(&blue);
    cluster.deploy(&App::new("a").image("next").revision_name("a-green"));
    assert_eq!(cluster.fetch(call("a")), "a-green");
    cluster.deploy(&blue);
    assert_eq!(cluster.names(Kind::Revision), ["a-blue", "a-green"]);
    assert_eq!(cluster.status(Kind::Service, "a")["latestReadyRevisionName"], "a-blue");
    assert_eq!(cluster.fetch(call("a")), "a-blue");

    cluster.set_image("broken", Image::Crashing);
    cluster.submit(&App::new("a").image("broken").0);
    assert_eq!(cluster.fetch(call("a")), "a-blue", "a failed deploy must not undo the rollback");
}

#[test]
fn a_chosen_name_that_stands_for_another_spec_is_refused() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").revision_name("a-blue"));
    cluster.deploy(&App::new("a").image("two").revision_name("a-green"));
    cluster.submit(&App::new("a").image("three").revision_name("a-blue").0);
    assert_eq!(cluster.condition(Kind::Service, "a", "RoutesReady"), "False RevisionNameTaken");
    assert_eq!(cluster.fetch(call("a")), "a-green");
}

#[test]
fn someone_elses_object_of_the_same_name_is_left_alone() {
    let route = json!({"traffic": [{"configurationName": "other", "percent": 100}]});
    let plain = json!({"selector": {"app": "x"}, "ports": [{"port": 80}]});
    for (kind, spec, condition) in [
        (Kind::Configuration, App::new("other").0["spec"].take(), "ConfigurationsReady"),
        (Kind::Route, route, "RoutesReady"),
        (Kind::KubeService, plain, "RoutesReady"),
    ] {
        let mut cluster = TestCluster::new();
        cluster.submit(&manifest(kind, "a", spec));
        let before = cluster.object(kind, "a")["spec"].take();
        cluster.submit(&App::new("a").0);
        assert_eq!(cluster.condition(Kind::Service, "a", condition), "False NotOwned", "{kind}");
        assert_eq!(cluster.object(kind, "a")["spec"], before);

        cluster.delete(kind, &key("a"));
        cluster.advance(secs(3));
        assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True", "{kind}");
    }
}

#[test]
fn a_deleted_child_is_made_again() {
    for (kind, name) in [
        (Kind::Route, "a"),
        (Kind::Configuration, "a"),
        (Kind::Revision, "a-00001"),
        (Kind::KubeService, "a"),
    ] {
        let mut cluster = TestCluster::new();
        cluster.deploy(&App::new("a"));
        cluster.delete(kind, &key(name));
        cluster.advance(secs(3));
        assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True", "{kind}");
        assert_eq!(cluster.fetch(call("a")), "a-00001");
    }
}

#[test]
fn deleting_a_service_takes_its_children_its_pods_and_its_host() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").with(keys::MIN_SCALE, 1));
    cluster.delete(Kind::Service, &key("a"));
    cluster.advance(secs(2));
    assert!(Kind::ALL.iter().all(|kind| cluster.list(*kind).is_empty()));
    assert_eq!(cluster.pod_ids("a-00001"), []);
    assert_eq!(cluster.fetch(call("a")), "NoRoute");
}

#[test]
fn a_service_made_again_at_once_is_verified_afresh() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a"));
    cluster.fetch(call("a"));
    cluster.advance(secs(2));
    cluster.delete(Kind::Service, &key("a"));
    cluster.deploy_asleep(&App::new("a").image("next"));
    assert_eq!(cluster.object(Kind::Revision, "a-00001")["spec"]["containers"][0]["image"], "next");
}

#[test]
fn whatever_is_written_reads_back_equal() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").traffic(json!([{"latestRevision": true, "percent": 100, "tag": "new"}])));
    for (kind, key) in
        Kind::ALL.iter().flat_map(|kind| cluster.list(*kind).into_iter().map(|key| (*kind, key)))
    {
        let json = cluster.get(kind, &key);
        assert_eq!(serde_json::to_value(Object::from_json(json.clone()).unwrap()).unwrap(), json);
    }
}
