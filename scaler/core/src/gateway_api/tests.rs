//! A Gateway's Service and address, and the GatewayClass's status, as the reconcilers settle them.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use tidegate_api::gateway::CONTROLLER;
use tidegate_api::{Key, Kind, Object, Settings};

use super::{class, gateway};
use crate::engine::{Store, View};
use crate::ingress;
use crate::model::Action;

const AWS_INTERNAL: &str = "service.beta.kubernetes.io/aws-load-balancer-internal";
const AWS_SCHEME: &str = "service.beta.kubernetes.io/aws-load-balancer-scheme";
const AWS_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
const GKE_TYPE: &str = "networking.gke.io/load-balancer-type";
const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const POOL: &str = "metallb.io/address-pool";
const IPS: &str = "metallb.io/loadBalancerIPs";

const MAIN: (Kind, &str, &str) = (Kind::KubeService, "system", "tidegate");
const OWN: (Kind, &str, &str) = (Kind::KubeService, "system", "gateway-web-abc");
const GATEWAY: (Kind, &str, &str) = (Kind::Gateway, "team", "web");
const INGRESS: (Kind, &str, &str) = (Kind::Ingress, "team", "web");
const CLASS: (Kind, &str, &str) = (Kind::GatewayClass, "", "tidegate");

/// The Service `tidegate`, a Gateway, its class and an Ingress.
struct Cluster(Store);

impl Cluster {
    fn new() -> Self {
        let mut cluster = Self(Store::new(crate::indexer::indexes_for));
        cluster.0.internal_service = Some(Key::new("system", "tidegate-internal"));
        let listeners = json!([{"name": "http", "port": 80, "protocol": "HTTP"}]);
        for (id, spec) in [
            (MAIN, json!({"type": "LoadBalancer", "clusterIPs": ["10.96.0.5"]})),
            (CLASS, json!({"controllerName": CONTROLLER})),
            (GATEWAY, json!({"gatewayClassName": "tidegate", "listeners": listeners})),
            (INGRESS, json!({"ingressClassName": "tidegate"})),
        ] {
            let (kind, namespace, name) = id;
            let metadata = json!({"namespace": namespace, "name": name, "uid": "abc"});
            cluster.store(json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec}));
        }
        cluster.settle();
        cluster
    }

    fn get(&self, (kind, namespace, name): (Kind, &str, &str)) -> Value {
        json!(self.0.get(kind, &Key::new(namespace, name)))
    }

    fn store(&mut self, object: Value) {
        let object = Object::from_json(object).unwrap();
        self.0.set(object.kind(), &object.key(), Some(object));
    }

    /// Sets the field at a dotted path, and lets the reconcilers react. Gives their writes.
    fn set(&mut self, id: (Kind, &str, &str), path: &str, value: Value) -> Vec<Action> {
        let mut object = self.get(id);
        *path.split('.').fold(&mut object, |parent, field| &mut parent[field]) = value;
        self.store(object);
        self.settle()
    }

    fn configure(&mut self, settings: Value) {
        self.0.settings = Arc::new(Settings::from_document(settings.as_object().unwrap()).unwrap());
        self.settle();
    }

    fn settle(&mut self) -> Vec<Action> {
        let mut writes = Vec::new();
        for _ in 0..10 {
            let (view, web) = (View::new(&self.0, Timestamp::UNIX_EPOCH), Key::new("team", "web"));
            let mut actions = gateway::reconcile(&view, &web);
            if let Some(update) = class::reconcile(&view, &Key::new("", "tidegate")) {
                actions.push(update);
            }
            actions.extend(ingress::reconcile(&view, &web).0);
            if actions.is_empty() {
                return writes;
            }
            for action in &actions {
                match action {
                    Action::Create(object) | Action::Update(object) | Action::UpdateStatus(object) => {
                        self.store(json!(object));
                    }
                    Action::Delete(object) => {
                        self.0.set(object.kind(), &object.key(), None);
                    }
                    other => panic!("{other:?}"),
                }
            }
            writes.extend(actions);
        }
        panic!("the writes never end: {writes:#?}");
    }

    /// Those of the Gateway's Service, without Tidegate's own.
    fn annotations(&self) -> Value {
        let mut annotations = self.get(OWN)["metadata"]["annotations"].take();
        annotations.as_object_mut().unwrap().retain(|key, _| !key.starts_with("tidegate.dev/"));
        annotations
    }

    fn condition(&self, id: (Kind, &str, &str), type_: &str) -> Value {
        let conditions = self.get(id)["status"]["conditions"].take();
        conditions
            .as_array()
            .unwrap()
            .iter()
            .find(|condition| condition["type"] == type_)
            .cloned()
            .unwrap_or_default()
    }
}

#[test]
fn annotations_are_inherited_unless_they_belong_to_one_service() {
    let mut cluster = Cluster::new();
    let inherited = json!({
        GKE_TYPE: "Internal",
        POOL: "lan",
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type": "intranet",
        "unknown-cloud.test/zone": "private",
    });
    let mut all = inherited.clone();
    for key in [
        IPS,
        "meta.helm.sh/release-name",
        "external-dns.alpha.kubernetes.io/hostname",
        "kubernetes.digitalocean.com/load-balancer-id",
        "service.beta.kubernetes.io/aws-load-balancer-eip-allocations",
        "service.beta.kubernetes.io/aws-load-balancer-ssl-cert",
        "unknown-cloud.test/slot",
    ] {
        all[key] = "one".into();
    }
    cluster.configure(json!({"gateway-excluded-annotations": ["unknown-cloud.test/slot"]}));
    cluster.set(MAIN, "metadata.annotations", all);
    assert_eq!(cluster.annotations(), inherited);
}

#[test]
fn a_gateways_annotations_may_expose_it_less_but_never_more() {
    for (main, own, expected, is_rejected) in [
        (json!({GKE_TYPE: "Internal"}), json!({GKE_TYPE: "External"}), json!({GKE_TYPE: "Internal"}), true),
        (json!({GKE_TYPE: "Internal"}), json!({GKE_TYPE: "true"}), json!({GKE_TYPE: "Internal"}), true),
        (json!({GKE_TYPE: "Internal"}), json!({GKE_TYPE: "Internal"}), json!({GKE_TYPE: "Internal"}), false),
        (
            json!({AWS_INTERNAL: "true"}),
            json!({AWS_SCHEME: "internet-facing"}),
            json!({AWS_INTERNAL: "true"}),
            true,
        ),
        (
            json!({AWS_TYPE: "external"}),
            json!({AWS_SCHEME: "internet-facing"}),
            json!({AWS_TYPE: "external"}),
            true,
        ),
        (
            json!({AWS_SCHEME: "internet-facing"}),
            json!({AWS_INTERNAL: "true"}),
            json!({AWS_INTERNAL: "true"}),
            false,
        ),
        (json!({RANGES: "10.0.0.0/8"}), json!({RANGES: "0.0.0.0/0"}), json!({RANGES: "10.0.0.0/8"}), true),
        (json!({RANGES: "10.0.0.0/8"}), json!({RANGES: ""}), json!({RANGES: "10.0.0.0/8"}), true),
        (
            json!({RANGES: "10.0.0.0/8"}),
            json!({RANGES: "10.1.0.0/16"}),
            json!({RANGES: "10.1.0.0/16"}),
            false,
        ),
        (json!({POOL: "wan"}), json!({IPS: "192.0.2.9"}), json!({IPS: "192.0.2.9"}), false),
    ] {
        let mut cluster = Cluster::new();
        cluster.set(GATEWAY, "spec.infrastructure.annotations", own.clone());
        cluster.set(MAIN, "metadata.annotations", main.clone());
        assert_eq!(cluster.annotations(), expected, "{own} over {main}");
        let key = own.as_object().unwrap().keys().next().unwrap();
        let accepted = cluster.condition(GATEWAY, "Accepted");
        assert_eq!(accepted["message"].as_str().unwrap().contains(key), is_rejected, "{own} over {main}");
    }
}

#[test]
fn the_service_follows_changes_and_removals_but_keeps_what_others_set() {
    let mut cluster = Cluster::new();
    cluster.set(OWN, "metadata.annotations", json!({"cloud.test/state": "ready"}));
    cluster.set(MAIN, "metadata.annotations", json!({AWS_INTERNAL: "true"}));
    cluster.set(GATEWAY, "spec.infrastructure", json!({"annotations": {"a": "1"}, "labels": {"b": "2"}}));
    assert_eq!(cluster.annotations(), json!({"cloud.test/state": "ready", AWS_INTERNAL: "true", "a": "1"}));
    assert_eq!(cluster.get(OWN)["metadata"]["labels"], json!({"b": "2"}));
    cluster.set(MAIN, "metadata.annotations", Value::Null);
    cluster.set(GATEWAY, "spec.infrastructure", json!({}));
    assert_eq!(cluster.annotations(), json!({"cloud.test/state": "ready"}));
    assert_eq!(cluster.get(OWN)["metadata"]["labels"], Value::Null);

    cluster.set(OWN, "spec.loadBalancerSourceRanges", json!(["192.0.2.0/24"]));
    assert_eq!(cluster.get(OWN)["spec"]["loadBalancerSourceRanges"], json!(["192.0.2.0/24"]));
    for (field, value) in [
        ("loadBalancerSourceRanges", json!(["10.0.0.0/8"])),
        ("loadBalancerSourceRanges", Value::Null),
        ("externalTrafficPolicy", json!("Local")),
        ("allocateLoadBalancerNodePorts", json!(false)),
        ("type", json!("ClusterIP")),
    ] {
        cluster.set(MAIN, &format!("spec.{field}"), value.clone());
        assert_eq!(cluster.get(OWN)["spec"][field], value, "{field}");
    }
}

#[test]
fn a_service_is_made_again_only_for_another_class_than_the_operators() {
    let mut cluster = Cluster::new();
    assert!(cluster.set(OWN, "spec.loadBalancerClass", json!("cloud.test/default")).is_empty());
    let writes = cluster.set(MAIN, "spec.loadBalancerClass", json!("cloud.test/internal"));
    assert!(matches!(writes[0], Action::Delete(_)), "{writes:?}");
    assert_eq!(cluster.get(OWN)["spec"]["loadBalancerClass"], "cloud.test/internal");
}

#[test]
fn the_webhooks_port_is_never_a_gateways() {
    let mut cluster = Cluster::new();
    cluster.set(OWN, "spec.ports", json!([{"port": 80, "targetPort": 10_250}]));
    assert_ne!(cluster.get(OWN)["spec"]["ports"][0]["targetPort"], 10_250);
}

#[test]
fn a_pending_load_balancer_gives_no_address_but_a_cluster_ip_service_does() {
    let mut cluster = Cluster::new();
    let published = |cluster: &Cluster| {
        json!([
            cluster.get(INGRESS)["status"]["loadBalancer"]["ingress"][0]["ip"],
            cluster.get(GATEWAY)["status"]["addresses"][0]["value"],
            cluster.condition(GATEWAY, "Programmed")["reason"],
        ])
    };
    cluster.set(OWN, "spec.clusterIPs", json!(["10.96.0.6"]));
    assert_eq!(published(&cluster), json!([null, null, "AddressNotAssigned"]));

    for (service, ip) in [(MAIN, "192.0.2.1"), (OWN, "192.0.2.2")] {
        cluster.set(service, "status.loadBalancer.ingress", json!([{"ip": ip}]));
    }
    assert_eq!(published(&cluster), json!(["192.0.2.1", "192.0.2.2", "Programmed"]));

    for service in [MAIN, OWN] {
        cluster.set(service, "status", Value::Null);
    }
    assert_eq!(published(&cluster), json!([null, null, "AddressNotAssigned"]));
    cluster.set(MAIN, "spec.type", json!("ClusterIP"));
    assert_eq!(published(&cluster), json!(["10.96.0.5", "10.96.0.6", "Programmed"]));
}

#[test]
fn the_shared_gateway_has_the_main_address_and_a_service_for_its_other_ports_alone() {
    let mut cluster = Cluster::new();
    cluster.configure(json!({"shared-gateway": "team/web"}));
    assert_eq!(cluster.get(OWN), Value::Null);
    assert_eq!(cluster.condition(GATEWAY, "Programmed")["reason"], "AddressNotAssigned");
    let node = json!([{"ip": "192.0.2.1"}]);
    cluster.set(MAIN, "status.loadBalancer.ingress", node.clone());
    assert_eq!(cluster.condition(GATEWAY, "Programmed")["status"], "True");

    let listeners =
        [80, 8000].map(|port| json!({"name": format!("p{port}"), "port": port, "protocol": "HTTP"}));
    cluster.set(GATEWAY, "spec.listeners", json!(listeners));
    let ports = cluster.get(OWN)["spec"]["ports"].take();
    assert_eq!(Vec::from_iter(ports.as_array().unwrap().iter().map(|port| &port["port"])), [8000]);
    assert_eq!(cluster.condition(GATEWAY, "Programmed")["reason"], "AddressNotAssigned");
    cluster.set(OWN, "status.loadBalancer.ingress", node);
    assert_eq!(
        cluster.get(GATEWAY)["status"]["addresses"],
        json!([{"type": "IPAddress", "value": "192.0.2.1"}])
    );
}

#[test]
fn a_static_address_must_be_listed_and_is_asked_of_the_load_balancer() {
    let mut cluster = Cluster::new();
    let reason = |cluster: &Cluster| cluster.condition(GATEWAY, "Programmed")["reason"].take();
    let asked = |cluster: &Cluster| {
        let spec = cluster.get(OWN)["spec"].take();
        json!([spec["loadBalancerIP"], spec["externalIPs"]])
    };
    cluster.set(GATEWAY, "spec.addresses", json!([{"value": "192.0.2.2"}]));
    assert_eq!((reason(&cluster), asked(&cluster)), (json!("AddressNotUsable"), json!([null, null])));

    cluster.configure(json!({"gateway-address-ranges": "192.0.2.0/24"}));
    assert_eq!(
        (reason(&cluster), asked(&cluster)),
        (json!("AddressNotAssigned"), json!(["192.0.2.2", null]))
    );
    cluster.set(OWN, "status.loadBalancer.ingress", json!([{"ip": "192.0.2.2"}]));
    assert_eq!(reason(&cluster), "Programmed");

    cluster.set(MAIN, "status.loadBalancer.ingress", json!([{"ip": "192.0.2.1"}]));
    cluster.set(GATEWAY, "spec.addresses", json!([{"value": "192.0.2.1"}]));
    assert_eq!((reason(&cluster), asked(&cluster)), (json!("AddressNotUsable"), json!([null, null])));
}

#[test]
fn infrastructure_labels_give_the_gateway_a_service_in_its_own_namespace() {
    let (mut cluster, local) = (Cluster::new(), (Kind::KubeService, "team", "tidegate-gateway-web"));
    assert_eq!(cluster.get(local), Value::Null);
    cluster.set(GATEWAY, "spec.infrastructure", json!({"labels": {"team": "red"}}));
    let service = cluster.get(local);
    assert_eq!(service["spec"]["externalName"], "gateway-web-abc.system.svc.cluster.local");
    assert_eq!(service["metadata"]["labels"]["team"], "red");
    cluster.set(GATEWAY, "spec.infrastructure", json!({}));
    assert_eq!(cluster.get(local), Value::Null);
}

#[test]
fn the_class_names_the_installed_release_and_settles_where_its_features_are_dropped() {
    let mut cluster = Cluster::new();
    for (version, status, has_features) in [
        ("v1.3.0", "False", false),
        ("v1.4.0-rc.1", "True", true),
        ("v1.6.1", "True", true),
        ("v1.10.0", "False", true),
        ("", "False", true),
    ] {
        cluster.0.gateway_api_version = Some(version.into());
        cluster.settle();
        let supported = cluster.condition(CLASS, "SupportedVersion");
        assert_eq!(supported["status"], status, "{version}");
        assert!(supported["message"].as_str().unwrap().contains(version), "{supported}");
        assert_eq!(cluster.condition(CLASS, "Accepted")["status"], "True");
        assert_eq!(cluster.get(CLASS)["status"]["supportedFeatures"] != json!([]), has_features, "{version}");
        assert!(cluster.set(CLASS, "status.supportedFeatures", json!([])).is_empty(), "{version}");
    }
}
