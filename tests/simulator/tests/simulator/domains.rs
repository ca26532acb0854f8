//! DomainMappings and their claims.

use crate::scene::*;

const HOST: &str = "shop.example";

fn mapping(name: &str, kind: Kind, target: &str) -> Value {
    let reference = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": target});
    manifest(Kind::DomainMapping, name, json!({"ref": reference}))
}

fn claiming() -> Scene {
    Scene::with(2, json!({"autocreate-cluster-domain-claims": true}))
}

#[test]
fn a_mapping_waits_for_an_administrators_claim_which_outlives_it() {
    let mut scene = Scene::with(2, json!({"autocreate-cluster-domain-claims": false}));
    scene.deploy(&App::new("a"));
    scene.submit(&mapping(HOST, Kind::Service, "a"));
    assert_eq!(scene.condition(Kind::DomainMapping, HOST, "Ready"), "False DomainAlreadyClaimed");
    assert_eq!(scene.fetch(Call::to(HOST)), "NoRoute");

    scene.submit(&manifest(Kind::ClusterDomainClaim, HOST, json!({"namespace": "default"})));
    assert_eq!(scene.condition(Kind::DomainMapping, HOST, "Ready"), "True");
    assert_eq!(scene.status(Kind::DomainMapping, HOST)["url"], "http://shop.example");
    assert_eq!(scene.fetch(Call::to(HOST)), "a-00001");

    scene.delete(Kind::DomainMapping, &key(HOST));
    scene.pass(secs(2));
    assert_eq!(scene.names(Kind::ClusterDomainClaim), [HOST]);
    assert_eq!(scene.fetch(Call::to(HOST)), "NoRoute");
}

#[test]
fn a_host_belongs_to_the_first_namespace_until_its_mapping_goes() {
    let mut scene = claiming();
    let mut rival = App::new("b");
    rival.0["metadata"]["namespace"] = "another".into();
    scene.deploy(&App::new("a"));
    scene.deploy(&rival);
    scene.submit(&mapping(HOST, Kind::Service, "a"));
    scene.submit(&mapping("another/shop.example", Kind::Service, "b"));
    assert_eq!(
        scene.condition(Kind::DomainMapping, "another/shop.example", "Ready"),
        "False DomainAlreadyClaimed"
    );
    assert_eq!(scene.fetch(Call::to(HOST)), "a-00001");

    scene.delete(Kind::DomainMapping, &key(HOST));
    scene.pass(secs(2));
    assert_eq!(scene.condition(Kind::DomainMapping, "another/shop.example", "Ready"), "True");
    assert_eq!(scene.fetch(Call::to(HOST)), "b-00001");
}

#[test]
fn a_mapping_cannot_take_a_routes_host() {
    let mut scene = claiming();
    scene.deploy(&App::new("a"));
    scene.deploy(&App::new("b"));
    scene.submit(&mapping("a.default.test", Kind::Service, "b"));
    assert_eq!(scene.condition(Kind::DomainMapping, "a.default.test", "Ready"), "False DomainAlreadyClaimed");
    assert_eq!(scene.fetch(call("a")), "a-00001");
}

#[test]
fn a_mapping_cannot_take_a_routes_name_inside_the_cluster() {
    let mut scene = claiming();
    scene.deploy(&App::new("a"));
    scene.deploy(&App::new("b"));
    for name in ["a.default", "a.default.svc"] {
        // The webhook may refuse the name outright.
        drop(scene.apply(&mapping(name, Kind::Service, "b")));
        scene.pass(secs(2));
        assert_eq!(scene.fetch(inside(name)), "a-00001");
    }
}

#[test]
fn a_mapping_opens_a_cluster_local_service_and_follows_its_deploys() {
    let mut scene = claiming();
    scene.submit(&mapping(HOST, Kind::Service, "a"));
    assert_eq!(scene.condition(Kind::DomainMapping, HOST, "Ready"), "False ResolveFailed");
    let app = App::new("a").label(keys::VISIBILITY, keys::CLUSTER_LOCAL);
    scene.deploy(&app);
    assert_eq!(scene.condition(Kind::DomainMapping, HOST, "Ready"), "True");
    scene.deploy(&app.image("next"));
    assert_eq!(scene.fetch(Call::to(HOST)), "a-00002");
}

#[test]
fn a_mapping_can_point_at_a_tag_or_at_a_plain_service() {
    let mut scene = claiming();
    scene.deploy(&App::new("a"));
    let tagged = json!([{"latestRevision": true, "percent": 100}, {"revisionName": "a-00001", "tag": "old"}]);
    scene.deploy(&App::new("a").image("next").traffic(tagged));
    scene.submit(&mapping(HOST, Kind::KubeService, "old-a"));
    assert_eq!(scene.fetch(Call::to(HOST)), "a-00001");

    let plain = json!({"clusterIP": "10.1.0.9", "selector": {"app": "x"}, "ports": [{"port": 80}]});
    scene.submit(&manifest(Kind::KubeService, "plain", plain));
    scene.submit(&mapping(HOST, Kind::KubeService, "plain"));
    assert_eq!(scene.condition(Kind::DomainMapping, HOST, "Ready"), "True");
    assert_eq!(scene.split(&Call::to(HOST)), "shop.example=1");
}
