//! Hosts, splits and tags.

use crate::test_cluster::*;

const TAG: &str = "Knative-Serving-Tag";

/// `a-00001` has 90% and the tag `old`; `a-00002` has the rest.
fn canary(document: Value) -> TestCluster {
    let mut cluster = TestCluster::with(2, document);
    cluster.deploy(&App::new("a"));
    cluster.deploy(&App::new("a").image("next").traffic(json!([
        {"revisionName": "a-00001", "percent": 90, "tag": "old"},
        {"latestRevision": true, "percent": 4},
        {"latestRevision": true, "percent": 6},
    ])));
    cluster
}

fn with_tag(call: Call, tag: &str) -> Call {
    Call { headers: vec![(TAG.into(), tag.into())], ..call }
}

#[test]
fn status_follows_the_specs_order_and_merges_equal_targets() {
    let cluster = canary(json!({}));
    let old = json!({
        "revisionName": "a-00001", "percent": 90, "latestRevision": false, "tag": "old", "url": "http://old-a.default.test",
    });
    let new = json!({"revisionName": "a-00002", "percent": 10, "latestRevision": true});
    assert_eq!(cluster.status(Kind::Service, "a")["traffic"], json!([old, new]));
    assert_eq!(cluster.split(&call("a")), "a-00001=90 a-00002=10");
}

#[test]
fn a_tag_has_a_host_and_an_alias_for_as_long_as_it_exists() {
    let mut cluster = canary(json!({}));
    assert_eq!(cluster.split(&call("old-a")), "a-00001=90");
    assert_eq!(cluster.names(Kind::KubeService), ["a", "old-a"]);
    cluster.deploy(&App::new("a").image("next"));
    assert_eq!(cluster.fetch(call("old-a")), "NoRoute");
    assert_eq!(cluster.names(Kind::KubeService), ["a"]);
}

#[test]
fn the_tag_header_selects_a_target_only_when_the_feature_is_on() {
    let off = canary(json!({"tag-header-based-routing": "disabled"}));
    assert_eq!(off.split(&with_tag(call("a"), "old")), "a-00001=90 a-00002=10");

    let cluster = canary(json!({"tag-header-based-routing": "enabled"}));
    assert_eq!(cluster.split(&with_tag(call("a"), "old")), "a-00001=90");
    let set = |call: Call| match &cluster.rule(0, &call).unwrap().filters[..] {
        [tidegate_proto::Filter::Plugin(spec)] if spec.type_name == "headers" => {
            spec.config["request"]["set"].clone()
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(
        set(with_tag(call("a"), "unknown")),
        json!([{"name": "Knative-Serving-Default-Route", "value": "true"}])
    );
    assert_eq!(set(call("old-a")), json!([{"name": TAG, "value": "old"}]));
}

#[test]
fn every_route_answers_to_its_cluster_names_on_the_inside_only() {
    let cluster = canary(json!({}));
    for host in ["old-a.default", "old-a.default.svc", "old-a.default.svc.cluster.local"] {
        assert_eq!(cluster.split(&inside(host)), "a-00001=90");
        assert_eq!(cluster.split(&Call::to(host)), "");
    }
    assert_eq!(cluster.split(&inside("old-a.default.test")), "a-00001=90");
    assert_eq!(cluster.split(&inside("old-a")), "");
}

#[test]
fn a_cluster_local_service_has_no_public_host_until_the_label_goes() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").label(keys::VISIBILITY, keys::CLUSTER_LOCAL));
    assert_eq!(cluster.status(Kind::Service, "a")["url"], "http://a.default.svc.cluster.local");
    assert_eq!(cluster.fetch(call("a")), "NoRoute");
    assert_eq!(cluster.fetch(Call::to("a.default.svc.cluster.local")), "NoRoute");
    assert_eq!(cluster.fetch(inside("a.default.svc.cluster.local")), "a-00001");
    cluster.deploy(&App::new("a"));
    assert_eq!(cluster.fetch(call("a")), "a-00001");
}

#[test]
fn a_label_on_a_tags_alias_makes_that_tag_alone_cluster_local() {
    let mut cluster = canary(json!({"tag-header-based-routing": "enabled"}));
    let hide = |alias: &mut Value| alias["metadata"]["labels"][keys::VISIBILITY] = keys::CLUSTER_LOCAL.into();
    cluster.edit(Kind::KubeService, &key("old-a"), hide).unwrap();
    cluster.advance(secs(2));
    assert_eq!(
        cluster.status(Kind::Route, "a")["traffic"][0]["url"],
        "http://old-a.default.svc.cluster.local"
    );
    assert_eq!(cluster.split(&call("old-a")), "");
    assert_eq!(cluster.split(&with_tag(call("a"), "old")), "a-00001=90 a-00002=10");
    assert_eq!(cluster.split(&with_tag(inside("a.default"), "old")), "a-00001=90");
}

#[test]
fn a_domain_is_chosen_by_the_routes_labels_and_follows_the_settings() {
    let mut cluster = TestCluster::new();
    cluster.deploy(&App::new("a").label("stage", "live"));
    cluster.configure(settings(json!({"domains": {"live.example": {"selector": {"stage": "live"}}}})));
    cluster.advance(secs(2));
    assert_eq!(cluster.status(Kind::Service, "a")["url"], "http://a.default.live.example");
    assert_eq!(cluster.fetch(Call::to("a.default.live.example")), "a-00001");
    assert_eq!(cluster.fetch(call("a")), "NoRoute");
}

#[test]
fn a_host_stays_with_the_route_that_has_it_and_passes_on_when_that_goes() {
    let mut cluster = TestCluster::with(2, json!({"domain-template": "{{.Name}}.{{.Domain}}"}));
    cluster.deploy(&App::new("a"));
    let mut rival = App::new("a").revision_name("a-rival");
    rival.0["metadata"]["namespace"] = "another".into();
    cluster.submit(&rival.0);
    assert_eq!(cluster.condition(Kind::Service, "another/a", "Ready"), "False HostInUse");
    assert_eq!(cluster.fetch(Call::to("a.test")), "a-00001");
    cluster.delete(Kind::Service, &key("a"));
    cluster.advance(secs(2));
    assert_eq!(cluster.condition(Kind::Service, "another/a", "Ready"), "True");
    assert_eq!(cluster.fetch(Call::to("a.test")), "a-rival");
}

#[test]
fn a_tag_cannot_take_the_host_of_another_service() {
    let mut cluster = TestCluster::new();
    let tagged = App::new("a").traffic(json!([{"latestRevision": true, "percent": 100, "tag": "old"}]));
    cluster.deploy(&App::new("a"));
    cluster.deploy(&App::new("old-a"));
    cluster.submit(&tagged.0);
    assert!(cluster.condition(Kind::Service, "a", "Ready").starts_with("False"));
    assert_eq!(cluster.fetch(call("a")), "a-00001");
    assert_eq!(cluster.fetch(call("old-a")), "old-a-00001");
    assert_eq!(cluster.fetch(inside("old-a.default")), "old-a-00001");
}

#[test]
fn a_cluster_local_tag_cannot_take_the_name_of_another_service_either() {
    let mut cluster = TestCluster::new();
    let private = |name| App::new(name).label(keys::VISIBILITY, keys::CLUSTER_LOCAL);
    cluster.deploy(&private("old-a"));
    cluster.submit(&App::new("a").traffic(json!([{"latestRevision": true, "percent": 100, "tag": "old"}])).0);
    assert!(cluster.condition(Kind::Service, "a", "Ready").starts_with("False"));
    assert_eq!(cluster.fetch(inside("old-a.default")), "old-a-00001");
}

#[test]
fn a_request_that_beats_the_first_revision_is_held_for_it() {
    let mut cluster = TestCluster::new();
    cluster.timing.app_start = secs(5)..=secs(5);
    cluster.submit(&App::new("a").0);
    assert_eq!(cluster.condition(Kind::Revision, "a-00001", "Ready"), "Unknown Deploying");
    assert_eq!(cluster.fetch(call("a")), "a-00001");
}

#[test]
fn deleting_one_revision_of_a_split_fails_the_route_and_spares_the_other_hosts() {
    let mut cluster = canary(json!({}));
    cluster.delete(Kind::Revision, &key("a-00001"));
    cluster.advance(secs(2));
    assert_eq!(cluster.condition(Kind::Route, "a", "Ready"), "False RevisionMissing");
    assert_eq!(cluster.fetch(call("old-a")), "NoBackend");
    assert_eq!(cluster.split(&call("a")), "a-00001=90 a-00002=10");
}
