//! DomainMappings and their claims.

use crate::test_cluster::*;

const HOST: &str = "shop.example";

fn mapping(name: &str, kind: Kind, target: &str) -> Value {
    let reference = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": target});
    manifest(Kind::DomainMapping, name, json!({"ref": reference}))
}

fn claiming() -> TestCluster {
    TestCluster::with(2, json!({"autocreate-cluster-domain-claims": true}))
}

#[test]
fn a_mapping_waits_for_an_administrators_claim_which_outlives_it() {
    let mut cluster = TestCluster::with(2, json!({"autocreate-cluster-domain-claims": false}));
    cluster.deploy(&App::new("a"));
    cluster.submit(&mapping(HOST, Kind::Service, "a"));
    assert_eq!(cluster.condition(Kind::DomainMapping, HOST, "Ready"), "False DomainAlreadyClaimed");
    assert_eq!(cluster.fetch(Call::to(HOST)), "NoRoute");

    cluster.submit(&manifest(Kind::ClusterDomainClaim, HOST, json!({"namespace": "default"})));
    assert_eq!(cluster.condition(Kind::DomainMapping, HOST, "Ready"), "True");
    assert_eq!(cluster.status(Kind::DomainMapping, HOST)["url"], "http://shop.example");
    assert_eq!(cluster.fetch(Call::to(HOST)), "a-00001");

    cluster.delete(Kind::DomainMapping, &key(HOST));
    cluster.advance(secs(2));
    assert_eq!(cluster.names(Kind::ClusterDomainClaim), [HOST]);
    assert_eq!(cluster.fetch(Call::to(HOST)), "NoRoute");
}

#[test]
fn a_host_belongs_to_the_first_namespace_until_its_mapping_goes() {
    let mut cluster = claiming();
    let mut rival = App::new("b");
    rival.0["metadata"]["namespace"] = "another".into();
    cluster.deploy(&App::new("a"));
    cluster.deploy(&rival);
    cluster.submit(&mapping(HOST, Kind::Service, "a"));
    cluster.submit(&mapping("another/shop.example", Kind::Service, "b"));
    assert_eq!(
        cluster.condition(Kind::DomainMapping, "another/shop.example", "Ready"),
        "False DomainAlreadyClaimed"
    );
    assert_eq!(cluster.fetch(Call::to(HOST)), "a-00001");

    cluster.delete(Kind::DomainMapping, &key(HOST));
    cluster.advance(secs(2));
    assert_eq!(cluster.condition(Kind::DomainMapping, "another/shop.example", "Ready"), "True");
    assert_eq!(cluster.fetch(Call::to(HOST)), "b-00001");
}

#[test]
fn a_mapping_cannot_take_a_routes_host() {
    let mut cluster = claiming();
    cluster.deploy(&App::new("a"));
    cluster.deploy(&App::new("b"));
    cluster.submit(&mapping("a.default.test", Kind::Service, "b"));
    assert_eq!(
        cluster.condition(Kind::DomainMapping, "a.default.test", "Ready"),
        "False DomainAlreadyClaimed"
    );
    assert_eq!(cluster.fetch(call("a")), "a-00001");
}

#[test]
fn a_mapping_cannot_take_a_routes_name_inside_the_cluster() {
    let mut cluster = claiming();
    cluster.deploy(&App::new("a"));
    cluster.deploy(&App::new("b"));
    for name in ["a.default", "a.default.svc"] {
        // The webhook may refuse the name outright.
        drop(cluster.apply(&mapping(name, Kind::Service, "b")));
        cluster.advance(secs(2));
        assert_eq!(cluster.fetch(inside(name)), "a-00001");
    }
}

#[test]
fn a_mapping_opens_a_cluster_local_service_and_follows_its_deploys() {
    let mut cluster = claiming();
    cluster.submit(&mapping(HOST, Kind::Service, "a"));
    assert_eq!(cluster.condition(Kind::DomainMapping, HOST, "Ready"), "False ResolveFailed");
    let app = App::new("a").label(keys::VISIBILITY, keys::CLUSTER_LOCAL);
    cluster.deploy(&app);
    assert_eq!(cluster.condition(Kind::DomainMapping, HOST, "Ready"), "True");
    cluster.deploy(&app.image("next"));
    assert_eq!(cluster.fetch(Call::to(HOST)), "a-00002");
}

#[test]
fn a_mapping_can_point_at_a_tag_or_at_a_plain_service() {
    let mut cluster = claiming();
    cluster.deploy(&App::new("a"));
    let tagged = json!([{"latestRevision": true, "percent": 100}, {"revisionName": "a-00001", "tag": "old"}]);
    cluster.deploy(&App::new("a").image("next").traffic(tagged));
    cluster.submit(&mapping(HOST, Kind::KubeService, "old-a"));
    assert_eq!(cluster.fetch(Call::to(HOST)), "a-00001");

    let plain = json!({"clusterIP": "10.1.0.9", "selector": {"app": "x"}, "ports": [{"port": 80}]});
    cluster.submit(&manifest(Kind::KubeService, "plain", plain));
    cluster.submit(&mapping(HOST, Kind::KubeService, "plain"));
    assert_eq!(cluster.condition(Kind::DomainMapping, HOST, "Ready"), "True");
    assert_eq!(cluster.split(&Call::to(HOST)), "shop.example=1");
}
