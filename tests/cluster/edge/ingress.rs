//! Ingresses. The matching cases are those of Kubernetes' documentation.

use serde_json::{Value, json};

use crate::harness::{App, Ingress, Namespace, Plain, SYSTEM, kubectl, kubectl_with};

const NONE: &str = "NoRoute";

async fn with_two_apps(space: Namespace) -> Namespace {
    for name in ["one", "two"] {
        space.apply(Plain::deployment(name)).await;
    }
    space
}

#[tokio::test]
async fn paths_and_hosts_match_as_kubernetes_documents() {
    type Paths = &'static [(&'static str, &'static str, &'static str)];
    const CASES: &[(Paths, &[(&str, &str)])] = &[
        (&[("Prefix", "/", "one")], &[("/", "one"), ("/any/thing", "one")]),
        (&[("Exact", "/foo", "one")], &[("/foo", "one"), ("/bar", NONE), ("/foo/", NONE)]),
        (&[("Exact", "/foo/", "one")], &[("/foo/", "one"), ("/foo", NONE)]),
        (&[("Prefix", "/foo", "one")], &[("/foo", "one"), ("/foo/", "one")]),
        (&[("Prefix", "/foo/", "one")], &[("/foo", "one"), ("/foo/", "one")]),
        (&[("Prefix", "/aaa/bb", "one")], &[("/aaa/bb", "one"), ("/aaa/bbb", NONE)]),
        (&[("Prefix", "/aaa/bbb/", "one")], &[("/aaa/bbb", "one")]),
        (
            &[("Prefix", "/aaa/bbb", "one")],
            &[("/aaa/bbb", "one"), ("/aaa/bbb/", "one"), ("/aaa/bbb/ccc", "one"), ("/aaa/bbbxyz", NONE)],
        ),
        (&[("Prefix", "/", "one"), ("Prefix", "/aaa", "two")], &[("/aaa/ccc", "two")]),
        (
            &[("Prefix", "/", "one"), ("Prefix", "/aaa", "absent"), ("Prefix", "/aaa/bbb", "two")],
            &[("/aaa/bbb", "two"), ("/ccc", "one")],
        ),
        (&[("Prefix", "/aaa", "one")], &[("/aaa", "one"), ("/ccc", NONE)]),
        (&[("Prefix", "/foo", "one"), ("Exact", "/foo", "two")], &[("/foo", "two"), ("/foo/x", "one")]),
        (&[("Prefix", "/foo", "one"), ("Prefix", "/bar", "two")], &[("/foo", "one"), ("/bar", "two")]),
    ];
    let space = with_two_apps(Namespace::new("paths").await).await;
    let host = |case: usize| space.own_host(&format!("case{case}"));
    let mut ingress = Ingress::new("all").path(&space.own_host("*.foo"), "Prefix", "/", "two");
    for (case, (paths, _)) in CASES.iter().enumerate() {
        for (type_, path, service) in *paths {
            ingress = ingress.path(&host(case), type_, path, service);
        }
    }
    ingress.0["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "http"});
    space.apply(ingress).await;

    for (case, (_, requests)) in CASES.iter().enumerate() {
        for (path, expected) in *requests {
            space.wait_answer(space.gateway, &host(case), path, expected).await;
        }
    }
    for (label, expected) in [("bar.foo", "two"), ("baz.bar.foo", NONE), ("foo", NONE)] {
        space.wait_answer(space.gateway, &space.own_host(label), "/", expected).await;
    }
}

/// Each of these reaches beyond its namespace.
#[tokio::test]
async fn defaults_classes_and_the_address_are_the_whole_clusters() {
    let space = with_two_apps(Namespace::alone("defaults").await).await;
    let (named, unknown) = (space.own_host("named"), space.own_host("unknown"));
    let answer = async |host, path, expected| space.wait_answer(space.gateway, host, path, expected).await;

    space.apply(Ingress::new("only").default_backend("one")).await;
    answer(&unknown, "/", "one").await;
    space.apply(Ingress::new("only").path(&named, "Prefix", "/", "one").path("", "Prefix", "/", "two")).await;
    answer(&unknown, "/", "two").await;
    answer(&named, "/", "one").await;
    let mut ingress = Ingress::new("only").path(&named, "Prefix", "/aaa", "one").default_backend("two");
    space.apply(&ingress).await;
    answer(&named, "/ccc", "two").await;
    answer(&unknown, "/", NONE).await;

    let set_address = async |addresses: Value| {
        let patch = json!({"status": {"loadBalancer": {"ingress": addresses}}});
        kubectl(&format!("-n {SYSTEM} patch service tidegate --subresource status --type merge -p {patch}"))
            .await
            .text();
    };
    set_address(json!([{"hostname": "balancer.test"}])).await;
    space
        .wait_for("ingress/only", |it| {
            it["status"]["loadBalancer"]["ingress"][0]["hostname"] == "balancer.test"
        })
        .await;
    set_address(Value::Null).await;

    ingress.0["spec"]["ingressClassName"] = space.name.clone().into();
    space.apply(&ingress).await;
    answer(&named, "/aaa", NONE).await;
    let class = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": space.name},
        "spec": {"controller": "tidegate.dev/ingress-controller"},
    });
    kubectl_with("create -f -", &class).await.text();
    answer(&named, "/aaa", "one").await;
    kubectl_with("delete -f -", &class).await.text();
    answer(&named, "/aaa", NONE).await;
}

#[tokio::test]
async fn the_loser_of_a_host_and_the_author_of_a_snippet_are_told() {
    let (owner, rival) = tokio::join!(App::asleep().deploy("owner"), App::asleep().deploy("rival"));
    let (host, blocked) = (owner.own_host("shop"), rival.own_host("blocked"));
    owner.apply(Ingress::to(&host, "app")).await;
    owner.wait_answer(owner.gateway, &host, "/", "app-00001").await;

    rival.apply(Ingress::new("rival").path(&host, "Prefix", "/admin", "app")).await;
    assert!(rival.wait_warning("HostInUse").await.contains(&host));
    owner.wait_answer(owner.gateway, &host, "/admin", "app-00001").await;

    rival.apply(Ingress::to(&blocked, "app").with("configuration-snippet", "deny all;")).await;
    assert!(rival.wait_warning("RouteBlocked").await.contains("configuration-snippet"));
    rival.wait_answer(rival.gateway, &blocked, "/", "Blocked").await;
    assert_eq!(rival.object("deployment/app-00001-deployment").await["spec"]["replicas"], 0);
}

#[tokio::test]
async fn a_rolling_update_behind_an_ingress_fails_no_request() {
    let space = Namespace::new("rolling").await;
    let (mut app, host) = (Plain::deployment("one"), space.own_host("shop"));
    app.workload["spec"]["template"]["spec"]["containers"][0]["lifecycle"] =
        json!({"preStop": {"sleep": {"seconds": 3}}});
    space.apply(format!("{app}{}", Ingress::to(&host, "one"))).await;
    space.wait_answer(space.gateway, &host, "/", "one").await;

    let load = crate::harness::Load::start(space.gateway, &host, "/", 4);
    space.kubectl("set env deployment/one K_REVISION=next").await.text();
    space.wait_answer(space.gateway, &host, "/", "next").await;
    load.wait_served(100).await;
    load.finish().await.assert_flawless();
}
