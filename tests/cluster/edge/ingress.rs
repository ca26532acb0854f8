//! Ingresses. The matching cases are those of Kubernetes' documentation.

use serde_json::{Value, json};

use crate::harness::{App, Ingress, Namespace, PlainApp, SYSTEM_NAMESPACE, kubectl, kubectl_with};

const NO_ROUTE: &str = "NoRoute";

async fn with_two_apps(namespace: Namespace) -> Namespace {
    for name in ["one", "two"] {
        namespace.apply(PlainApp::deployment(name)).await;
    }
    namespace
}

#[tokio::test]
async fn paths_and_hosts_match_as_kubernetes_documents() {
    type Paths = &'static [(&'static str, &'static str, &'static str)];
    const CASES: &[(Paths, &[(&str, &str)])] = &[
        (&[("Prefix", "/", "one")], &[("/", "one"), ("/any/thing", "one")]),
        (&[("Exact", "/foo", "one")], &[("/foo", "one"), ("/bar", NO_ROUTE), ("/foo/", NO_ROUTE)]),
        (&[("Exact", "/foo/", "one")], &[("/foo/", "one"), ("/foo", NO_ROUTE)]),
        (&[("Prefix", "/foo", "one")], &[("/foo", "one"), ("/foo/", "one")]),
        (&[("Prefix", "/foo/", "one")], &[("/foo", "one"), ("/foo/", "one")]),
        (&[("Prefix", "/aaa/bb", "one")], &[("/aaa/bb", "one"), ("/aaa/bbb", NO_ROUTE)]),
        (&[("Prefix", "/aaa/bbb/", "one")], &[("/aaa/bbb", "one")]),
        (
            &[("Prefix", "/aaa/bbb", "one")],
            &[("/aaa/bbb", "one"), ("/aaa/bbb/", "one"), ("/aaa/bbb/ccc", "one"), ("/aaa/bbbxyz", NO_ROUTE)],
        ),
        (&[("Prefix", "/", "one"), ("Prefix", "/aaa", "two")], &[("/aaa/ccc", "two")]),
        (
            &[("Prefix", "/", "one"), ("Prefix", "/aaa", "absent"), ("Prefix", "/aaa/bbb", "two")],
            &[("/aaa/bbb", "two"), ("/ccc", "one")],
        ),
        (&[("Prefix", "/aaa", "one")], &[("/aaa", "one"), ("/ccc", NO_ROUTE)]),
        (&[("Prefix", "/foo", "one"), ("Exact", "/foo", "two")], &[("/foo", "two"), ("/foo/x", "one")]),
        (&[("Prefix", "/foo", "one"), ("Prefix", "/bar", "two")], &[("/foo", "one"), ("/bar", "two")]),
    ];
    let namespace = with_two_apps(Namespace::new("paths").await).await;
    let host = |case: usize| namespace.custom_host(&format!("case{case}"));
    let mut ingress = Ingress::new("all").path(&namespace.custom_host("*.foo"), "Prefix", "/", "two");
    for (case, (paths, _)) in CASES.iter().enumerate() {
        for (type_, path, service) in *paths {
            ingress = ingress.path(&host(case), type_, path, service);
        }
    }
    ingress.0["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "http"});
    namespace.apply(ingress).await;

    for (case, (_, requests)) in CASES.iter().enumerate() {
        for (path, expected) in *requests {
            namespace.wait_responder(namespace.gateway, &host(case), path, expected).await;
        }
    }
    for (label, expected) in [("bar.foo", "two"), ("baz.bar.foo", NO_ROUTE), ("foo", NO_ROUTE)] {
        namespace.wait_responder(namespace.gateway, &namespace.custom_host(label), "/", expected).await;
    }
}

/// Each of these affects the whole cluster, so the test runs alone.
#[tokio::test]
async fn default_back_ends_classes_and_the_address_apply_across_the_cluster() {
    let namespace = with_two_apps(Namespace::exclusive("defaults").await).await;
    let (named, unknown) = (namespace.custom_host("named"), namespace.custom_host("unknown"));
    let wait_responder =
        async |host, path, expected| namespace.wait_responder(namespace.gateway, host, path, expected).await;

    namespace.apply(Ingress::new("only").default_backend("one")).await;
    wait_responder(&unknown, "/", "one").await;
    namespace
        .apply(Ingress::new("only").path(&named, "Prefix", "/", "one").path("", "Prefix", "/", "two"))
        .await;
    wait_responder(&unknown, "/", "two").await;
    wait_responder(&named, "/", "one").await;
    let mut ingress = Ingress::new("only").path(&named, "Prefix", "/aaa", "one").default_backend("two");
    namespace.apply(&ingress).await;
    wait_responder(&named, "/ccc", "two").await;
    wait_responder(&unknown, "/", NO_ROUTE).await;

    let set_address = async |addresses: Value| {
        let patch = json!({"status": {"loadBalancer": {"ingress": addresses}}});
        kubectl(&format!(
            "-n {SYSTEM_NAMESPACE} patch service tidegate --subresource status --type merge -p {patch}"
        ))
        .await
        .assert_success();
    };
    set_address(json!([{"hostname": "balancer.test"}])).await;
    namespace
        .wait_for("ingress/only", |ingress| {
            ingress["status"]["loadBalancer"]["ingress"][0]["hostname"] == "balancer.test"
        })
        .await;
    set_address(Value::Null).await;

    ingress.0["spec"]["ingressClassName"] = namespace.name.clone().into();
    namespace.apply(&ingress).await;
    wait_responder(&named, "/aaa", NO_ROUTE).await;
    let class = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": namespace.name},
        "spec": {"controller": "tidegate.dev/ingress-controller"},
    });
    kubectl_with("create -f -", &class).await.assert_success();
    wait_responder(&named, "/aaa", "one").await;
    kubectl_with("delete -f -", &class).await.assert_success();
    wait_responder(&named, "/aaa", NO_ROUTE).await;
}

#[tokio::test]
async fn a_host_conflict_and_a_snippet_each_raise_a_warning_event() {
    let (owner, other) = tokio::join!(App::asleep().deploy("owner"), App::asleep().deploy("other"));
    let (host, blocked) = (owner.custom_host("shop"), other.custom_host("blocked"));
    owner.apply(Ingress::to(&host, "app")).await;
    owner.wait_responder(owner.gateway, &host, "/", "app-00001").await;

    other.apply(Ingress::new("other").path(&host, "Prefix", "/admin", "app")).await;
    assert!(other.wait_warning("HostInUse").await.contains(&host));
    owner.wait_responder(owner.gateway, &host, "/admin", "app-00001").await;

    other.apply(Ingress::to(&blocked, "app").with("configuration-snippet", "auth_basic staff;")).await;
    assert!(other.wait_warning("RouteBlocked").await.contains("configuration-snippet"));
    other.wait_responder(other.gateway, &blocked, "/", "Blocked").await;
    assert_eq!(other.object("deployment/app-00001-deployment").await["spec"]["replicas"], 0);
}

#[tokio::test]
async fn a_rolling_update_behind_an_ingress_fails_no_request() {
    let namespace = Namespace::new("rolling").await;
    let (mut app, host) = (PlainApp::deployment("one"), namespace.custom_host("shop"));
    app.workload["spec"]["template"]["spec"]["containers"][0]["lifecycle"] =
        json!({"preStop": {"sleep": {"seconds": 3}}});
    namespace.apply(format!("{app}{}", Ingress::to(&host, "one"))).await;
    namespace.wait_responder(namespace.gateway, &host, "/", "one").await;

    let load = crate::harness::Load::start(namespace.gateway, &host, "/", 4);
    namespace.kubectl("set env deployment/one K_REVISION=next").await.assert_success();
    namespace.wait_responder(namespace.gateway, &host, "/", "next").await;
    load.wait_served(100).await;
    load.finish().await.assert_flawless();
}
