//! The causes that `routes` and `why` give for a request that fails, and that they call no sound route faulty.

use serde_json::{Value, json};

use super::empty_service;
use crate::edge::{app, serve, service_at};
use crate::gateway::kit::App;
use crate::harness::{
    Ingress, Port, Service, Setup, body, documents, gateway_with, http_route, in_namespace, request,
    with_plugins,
};

const MISSING_PLUGIN: &str = "Plugin default/nope does not exist";

fn route_for(name: &str, rules: Value) -> Value {
    let mut route = http_route(name, rules);
    route["spec"]["hostnames"] = json!([format!("{name}.test")]);
    route
}

#[tokio::test]
async fn a_blocked_service_gives_its_cause_wherever_it_is_reached_from() {
    let shop = app("shop").annotation("tidegate.dev/plugins", "nope");
    let by_template = app("wiki")
        .template_annotation("nginx.ingress.kubernetes.io/auth-type", "basic")
        .template_annotation("nginx.ingress.kubernetes.io/auth-secret", "users");
    let plain = with_plugins(empty_service("plain"), "nope");
    let site = Ingress::to("site.test", "shop").path("site.test", "Prefix", "/plain", "plain");
    let tidegate = serve(Setup::new(), &[&shop, &by_template, &plain, &site]).await;
    for _ in 0..3 {
        assert_eq!(tidegate.get("shop", "/").await.verdict(), (503, "Blocked"));
    }

    let why = tidegate.wait_output("why shop", &["is failing", MISSING_PLUGIN, "3 got a 5xx"]).await;
    assert!(!why.contains("until the next request"), "{why}");
    tidegate.wait_output("why wiki", &["is failing", "Secret default/users"]).await;
    tidegate.wait_output("why shop.default.localhost", &["503 Blocked", MISSING_PLUGIN]).await;
    tidegate.wait_output("why wiki.default.localhost", &["503 Blocked", "Secret default/users"]).await;
    let backends = ["Service default/shop is itself blocked", "Service default/plain is itself blocked"];
    tidegate.wait_output("routes site", &[backends[0], backends[1], MISSING_PLUGIN]).await;
}

#[tokio::test]
async fn an_app_that_a_default_plugin_blocks_is_failing() {
    let tidegate = Setup::new().settings("default-plugins: [ops/office]").app(app("shop")).start().await;
    tidegate.wait_output("why shop", &["is failing", "Plugin ops/office"]).await;
}

#[tokio::test]
async fn a_canary_is_faulty_only_without_pods() {
    let backend = App::start().await;
    let canary = |host: &str, service| {
        let ingress = Ingress::new(&format!("canary-{service}")).path(host, "Prefix", "/", service);
        ingress.with("canary", true).with("canary-weight", 30)
    };
    let (main, second) = (service_at("main", backend.address), service_at("second", backend.address));
    let services = documents(&[&main, &second, &empty_service("empty")]);
    let (a, b) = (Ingress::to("a.test", "main"), Ingress::to("b.test", "main"));
    let tidegate =
        serve(Setup::new(), &[&a, &b, &canary("a.test", "second"), &canary("b.test", "empty"), &services])
            .await;

    let why = tidegate.wait_output("why a.test", &["With a chance of 30% it goes to second"]).await;
    assert!(!why.contains("canary"), "{why}");
    for line in ["why b.test", "routes b.test"] {
        let output =
            tidegate.wait_output(line, &["Service default/empty has no ready pod, so this canary"]).await;
        assert!(!output.contains("not served"), "{output}");
    }
}

#[tokio::test]
async fn a_ready_endpoint_that_refuses_connections_is_called_unreachable() {
    let port = Port::reserve();
    let tidegate =
        serve(Setup::new(), &[&Ingress::to("site.test", "web"), &service_at("web", port.address())]).await;
    let held = tidegate.get("site.test", "/");
    let diagnose = async {
        tidegate
            .wait_output("why site.test", &["The last connection to 1 of them failed", "target port"])
            .await;
        tidegate.wait_output("routes", &["web (1 of 1 unreachable)"]).await;
    };
    let (reply, ()) = tokio::join!(held, diagnose);
    assert_eq!(reply.verdict(), (504, "HoldTimeout"));
}

#[tokio::test]
async fn gateway_api_routes_show_redirects_and_the_faults_that_their_status_lacks() {
    let (http, https) = (Port::reserve(), Port::reserve());
    let gateway = gateway_with(json!([
        {"name": "http", "port": http.address().port(), "protocol": "HTTP"},
        {"name": "https", "port": https.address().port(), "protocol": "HTTPS", "hostname": "secure.test",
         "tls": {"certificateRefs": [{"name": "nope"}]}},
    ]));
    let to_shop = |weight| json!({"backendRefs": [{"name": "shop", "port": 80, "weight": weight}]});
    let redirect =
        json!({"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "statusCode": 301}});
    let mut mistyped = route_for("mistyped", json!([to_shop(1)]));
    mistyped["spec"]["parentRefs"][0]["name"] = json!("wbe");
    let routes = documents(&[
        &mistyped,
        &route_for("moved", json!([{"filters": [redirect]}])),
        &route_for("secure", json!([to_shop(1)])),
        &route_for("weightless", json!([to_shop(0)])),
    ]);
    let tidegate = serve(Setup::new(), &[&app("shop"), &gateway, &routes]).await;

    let moved = tidegate.wait_output("routes moved", &["(301 Redirect)"]).await;
    assert!(!moved.contains("faults"), "{moved}");
    tidegate.wait_output("routes mistyped", &["is not served", "Gateway default/wbe does not exist"]).await;
    tidegate.wait_output("routes weightless", &["500 InvalidRoute", "spec.rules[0] leads nowhere"]).await;
    let why = format!("why https://secure.test:{}", https.address().port());
    tidegate
        .wait_output(&why, &["NoCertificate", "Listener \"https\"", "Secret default/nope does not exist"])
        .await;
}

#[tokio::test]
async fn the_owner_of_a_route_is_not_told_why_another_namespace_blocks_its_back_end() {
    let port = Port::reserve();
    let gateway = gateway_with(json!([{"name": "http", "port": port.address().port(), "protocol": "HTTP"}]));
    let route =
        route_for("far", json!([{"backendRefs": [{"name": "web", "namespace": "other", "port": 80}]}]));
    let grant = json!({
        "apiVersion": "gateway.networking.k8s.io/v1beta1",
        "kind": "ReferenceGrant",
        "metadata": {"name": "all", "namespace": "other"},
        "spec": {
            "from": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "default"}],
            "to": [{"group": "", "kind": "Service"}],
        },
    });
    let web = in_namespace(with_plugins(empty_service("web"), "nope"), "other");
    let tidegate = serve(Setup::new(), &[&gateway, &route, &grant, &web]).await;
    let routes =
        tidegate.wait_output("routes far", &["Service other/web is itself blocked. Ask its owner."]).await;
    assert!(!routes.contains("nope"), "{routes}");
}

#[tokio::test]
async fn every_host_that_a_knative_object_asks_for_is_explained() {
    let private = app("private").label("networking.knative.dev/visibility", "cluster-local");
    let starting = Service::new("slow")
        .container("command", json!(["sleep", "600"]))
        .traffic(json!([{"latestRevision": true, "percent": 100, "tag": "next"}]));
    let lost = app("lost").traffic(json!([{"revisionName": "gone-00001", "percent": 100}]));
    let mapping = json!({
        "apiVersion": "serving.knative.dev/v1beta1",
        "kind": "DomainMapping",
        "metadata": {"name": "mapped.test"},
        "spec": {
            "ref": {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "private"},
            "tls": {"secretName": "nope"},
        },
    });
    let setup = Setup::new().settings("autocreate-cluster-domain-claims: true");
    let tidegate = setup.app(documents(&[&private, &starting, &lost, &mapping])).start().await;
    for (line, parts) in [
        ("why private.default.localhost", ["404 NoRoute", "at http://private.default.svc.cluster.local"]),
        ("why next-slow.default.localhost", ["Knative Service default/slow", "not ready yet"]),
        ("routes lost.default", ["default/lost is not served", "gone-00001"]),
        ("why https://mapped.test", ["NoCertificate", "Secret default/nope does not exist"]),
    ] {
        tidegate.wait_output(line, &parts).await;
    }
}

#[tokio::test]
async fn rules_that_others_keep_from_matching_are_pointed_out() {
    let backend = App::start().await;
    let first = Ingress::new("first").path("x.wild.test", "Prefix", "/x", "web");
    let second = Ingress::new("second").path("x.wild.test", "Prefix", "/x", "web");
    let wild = Ingress::new("wild").path("*.wild.test", "Prefix", "/a", "web");
    let tidegate = serve(Setup::new(), &[&first, &second, &wild, &service_at("web", backend.address)]).await;

    let routes = tidegate.wait_output("routes wild", &["ingress/second", "(shadowed)"]).await;
    let shadowed = Vec::from_iter(routes.lines().filter(|row| row.contains("(shadowed)")));
    assert!(matches!(shadowed[..], [row] if row.contains("ingress/second")), "{routes}");
    tidegate.wait_output("why x.wild.test/x", &["Ingress default/first"]).await;
    tidegate.wait_output("why x.wild.test/a", &["404 NoRoute", "Only the closest host counts"]).await;
}

#[tokio::test]
async fn a_preflight_and_a_browsers_navigation_are_predicted() {
    let cors = Ingress::to("api.test", "empty").with("enable-cors", true);
    let wiki = app("wiki").annotation("tidegate.dev/waiting-page", true);
    let tidegate = serve(Setup::new(), &[&cors, &empty_service("empty"), &wiki]).await;

    let preflight = request("OPTIONS", "api.test", "/")
        .header("origin", "null")
        .header("access-control-request-method", "PUT");
    assert_eq!(tidegate.send(preflight.body(body("")).unwrap()).await.verdict(), (204, "Preflight"));
    let why = "why api.test -X OPTIONS -H origin:null -H access-control-request-method:PUT";
    tidegate.wait_output(why, &["204 Preflight"]).await;
    let why = "why wiki.default.localhost -H accept:text/html -H sec-fetch-mode:navigate";
    tidegate.wait_output(why, &["503 Starting", "unless it is ready within 1s"]).await;
}

#[tokio::test]
async fn an_app_that_is_missing_because_its_file_is_refused_is_explained() {
    let tidegate = serve(Setup::new(), &[&app("shop")]).await;
    tidegate.write("apps/new.yaml", app("new").scaling("window", "banana"));
    for line in ["why new.default.localhost -o json", "routes -o json"] {
        tidegate.wait_output(line, &["The files are refused", "banana"]).await;
    }
    let error = tidegate.command("why new").await.unwrap_err();
    assert!(error.contains("there is no app") && error.contains("banana"), "{error}");
}
