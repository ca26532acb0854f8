//! Gateway API: listeners, route matching, back ends, and the status of Gateways and routes.

use futures::{SinkExt, StreamExt};
use tokio_tungstenite::tungstenite::Message;

use super::*;
use crate::gateway::kit::{App, GRPC};
use crate::harness::{
    Load, condition, free_port, gateway_object, gateway_with, http_route, in_namespace, open_h2, open_on,
    request,
};

/// Serves the documents beside a Gateway with one listener, and waits until that is open.
pub async fn behind_gateway(parts: &[&dyn std::fmt::Display]) -> (Tidegate, SocketAddr) {
    let address = free_port();
    let listener = json!({"name": "http", "port": address.port(), "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "All"}}});
    let tidegate =
        serve(Setup::new().file("apps/gateway.yaml", gateway_with(json!([listener]))), parts).await;
    eventually("the listener", async || tokio::net::TcpStream::connect(address).await.ok()).await;
    (tidegate, address)
}

pub fn backend_refs(name: &str) -> Value {
    json!([{"name": name, "port": 80}])
}

/// Waits until a route's condition for its first parent has this reason, and returns the condition.
pub async fn wait_route_reason(
    tidegate: &Tidegate,
    kind: &str,
    route: &str,
    type_: &str,
    reason: &str,
) -> Value {
    let of_parent = |route: &Value| condition(&json!({"status": route["status"]["parents"][0]}), type_);
    of_parent(&tidegate.wait_stored(kind, route, |route| of_parent(route)["reason"] == reason).await)
}

async fn wait_reason(tidegate: &Tidegate, route: &str, type_: &str, reason: &str) {
    wait_route_reason(tidegate, "HTTPRoute", route, type_, reason).await;
}

#[tokio::test]
async fn the_most_specific_match_wins() {
    let matching_rule =
        |matches: Value, name| json!({"name": name, "matches": matches, "backendRefs": backend_refs(name)});
    let rules = json!([
        matching_rule(json!([]), "rest"),
        matching_rule(json!([{"queryParams": [{"name": "v", "value": "a b"}]}]), "query"),
        matching_rule(
            json!([{"headers": [{"name": "Beta", "type": "RegularExpression", "value": "y|yes"}]}]),
            "header"
        ),
        matching_rule(json!([{"method": "PUT"}]), "method"),
        matching_rule(
            json!([{"path": {"type": "Exact", "value": "/a"}}, {"path": {"type": "RegularExpression", "value": "/[0-9]+"}}]),
            "path"
        ),
    ]);
    let apps = documents(&[&app("rest"), &app("query"), &app("header"), &app("method"), &app("path")]);
    let (tidegate, address) = behind_gateway(&[&http_route("all", rules), &apps]).await;
    for (method, path, beta, expected) in [
        ("GET", "/1x?v=c&v=a+b", "yet", "rest"),
        ("GET", "/?v=a%20b", "no", "query"),
        ("GET", "/?v=a+b", "yes", "header"),
        ("PUT", "/?v=a+b", "yes", "method"),
        ("PUT", "/a", "yes", "path"),
        ("PUT", "/12", "yes", "path"),
    ] {
        assert_eq!(
            responder(&send(address, request(method, "any.test", path).header("beta", beta)).await),
            expected,
            "{method} {path}"
        );
    }
    assert_eq!(tidegate.get("any.test", "/").await.status, 404);
}

#[tokio::test]
async fn each_back_end_of_a_split_wakes_alone_and_keeps_its_own_stop_page() {
    let split = |weights: [u32; 2]| {
        let backends = ["blue", "green"].iter().zip(weights);
        let refs = backends.map(|(name, weight)| json!({"group": "serving.knative.dev", "kind": "Service", "name": name, "weight": weight}));
        http_route("shop", json!([{"backendRefs": refs.collect::<Vec<_>>()}]))
    };
    let (tidegate, address) = behind_gateway(&[&split([1, 0]), &app("blue"), &app("green")]).await;
    let get = || request("GET", "shop.test", "/");
    let next_four = async || {
        let mut responders = Vec::new();
        for _ in 0..4 {
            responders.push(responder(&send(address, get()).await));
        }
        responders.sort();
        responders
    };
    assert_eq!(next_four().await, ["blue"; 4]);
    assert_asleep(&tidegate, "green");
    tidegate.edit(documents(&[&split([3, 1]), &app("blue"), &app("green")])).await;
    wait_responder(address, "green", get).await;
    assert_eq!(next_four().await, ["blue", "blue", "blue", "green"]);
    tidegate
        .edit(documents(&[
            &split([3, 1]),
            &app("blue"),
            &app("green").annotation("serving.knative.dev/stopped", true),
        ]))
        .await;
    assert_eq!(wait_responder(address, "503", get).await.text(), "green is stopped.\n");
}

#[tokio::test]
async fn listeners_keep_their_hosts_certificates_and_namespaces_apart() {
    let (address, [wide, narrow]) =
        (free_port(), ["*.shop.test", "pay.shop.test"].map(|name| Certificate::new(&[name])));
    let listener = |name, hostname| json!({"name": name, "hostname": hostname, "port": address.port(), "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": name}]}});
    let gateway = gateway_with(
        json!([listener("wide", "*.shop.test"), listener("narrow", "pay.shop.test"), {"name": "raw", "port": 9, "protocol": "UDP"}]),
    );
    let route = |name, mut parent: Value, hostnames: &[&str]| {
        parent["name"] = "web".into();
        parent["namespace"] = "default".into();
        gateway_object(
            "HTTPRoute",
            name,
            json!({"parentRefs": [parent], "hostnames": hostnames, "rules": [{"backendRefs": backend_refs("web")}]}),
        )
    };
    let routes = documents(&[
        &route("shop", json!({"sectionName": "wide", "port": address.port()}), &[]),
        &route("wrong-port", json!({"port": 1}), &[]),
        &route("wrong-host", json!({}), &["other.test"]),
        &in_namespace(route("stranger", json!({}), &[]), "other"),
    ]);
    let tidegate = serve(
        Setup::new(),
        &[&gateway, &routes, &wide.secret("wide"), &narrow.secret("narrow"), &app("web")],
    )
    .await;
    let get_over_tls = async |certificate: &Certificate, name, host| {
        let stream =
            eventually(name, async || certificate.connect(address, name, "http/1.1").await.ok()).await;
        responder(
            &Reply::read(open_on(stream, request("GET", host, "/").body(body("")).unwrap()).await.unwrap())
                .await,
        )
    };
    assert_eq!(get_over_tls(&wide, "a.shop.test", "b.c.shop.test").await, "web");
    assert_eq!(get_over_tls(&wide, "a.shop.test", "pay.shop.test").await, "421");
    assert_eq!(get_over_tls(&narrow, "pay.shop.test", "pay.shop.test").await, "404");

    for (route, reason) in [
        ("shop", "Accepted"),
        ("wrong-port", "NoMatchingParent"),
        ("wrong-host", "NoMatchingListenerHostname"),
    ] {
        wait_reason(&tidegate, route, "Accepted", reason).await;
    }
    let gateway = tidegate
        .wait_stored("Gateway", "web", |gateway| condition(gateway, "Programmed")["status"] == "True")
        .await;
    assert_eq!(condition(&gateway, "Accepted")["reason"], "ListenersNotValid");
    let listeners = gateway["status"]["listeners"].as_array().unwrap().iter();
    let statuses: Vec<_> = listeners
        .map(|listener| json!([listener["attachedRoutes"], listener["conditions"][0]["reason"]]))
        .collect();
    assert_eq!(json!(statuses), json!([[1, "Accepted"], [0, "Accepted"], [0, "UnsupportedProtocol"]]));

    tidegate.edit(app("web")).await;
    eventually("the port to close", async || tokio::net::TcpStream::connect(address).await.err()).await;
}

#[tokio::test]
async fn another_namespaces_back_end_needs_a_reference_grant() {
    let route =
        http_route("shop", json!([{"backendRefs": [{"name": "api", "namespace": "other", "port": 80}]}]));
    let api = in_namespace(app("api").0, "other");
    let from = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "default"});
    let grant = gateway_object(
        "ReferenceGrant",
        "shop",
        json!({"from": [from], "to": [{"group": "", "kind": "Service", "name": "api"}]}),
    );
    let (tidegate, address) = behind_gateway(&[&route, &api]).await;
    let get = || request("GET", "shop.test", "/");
    wait_reason(&tidegate, "shop", "ResolvedRefs", "RefNotPermitted").await;
    assert_eq!(send(address, get()).await.status, 500);
    tidegate.edit(documents(&[&route, &api, &in_namespace(grant, "other")])).await;
    wait_responder(address, "api", get).await;
    tidegate.edit(documents(&[&route, &api])).await;
    wait_responder(address, "500", get).await;
}

#[tokio::test]
async fn an_unsupported_filter_closes_only_its_own_rule() {
    let guarded = json!({"matches": [{"path": {"value": "/admin"}}], "filters": [{"type": "ExternalAuth", "externalAuth": {}}], "backendRefs": backend_refs("web")});
    let (tidegate, address) = behind_gateway(&[
        &http_route("shop", json!([guarded, {"backendRefs": backend_refs("web")}])),
        &app("web"),
    ])
    .await;
    wait_reason(&tidegate, "shop", "PartiallyInvalid", "UnsupportedValue").await;
    assert_eq!(send(address, request("GET", "shop.test", "/admin")).await.status, 500);
    assert_eq!(responder(&send(address, request("GET", "shop.test", "/")).await), "web");
}

#[tokio::test]
async fn grpc_calls_are_routed_by_service_method_and_header() {
    let server = App::start().await;
    let rule = |matched: Value| json!({"matches": [matched], "backendRefs": backend_refs("echo")});
    let rules = [
        rule(json!({"method": {"service": "test.Echo", "method": "Say"}})),
        rule(json!({"method": {"service": "test.Open"}})),
        rule(json!({"method": {"method": "Ping"}, "headers": [{"name": "team", "value": "blue"}]})),
    ];
    let route =
        gateway_object("GRPCRoute", "calls", json!({"parentRefs": [{"name": "web"}], "rules": rules}));
    let (_tidegate, address) = behind_gateway(&[&route, &service_at("echo", server.address)]).await;
    let call = async |path, team| {
        let call = request("POST", "any.test", path).header("content-type", GRPC).header("team", team);
        Reply::read(open_h2(address, call.body(body("hi")).unwrap()).await.unwrap()).await
    };
    assert_eq!(call("/test.Echo/Say", "red").await.trailers["grpc-status"], "0");
    assert_eq!(call("/test.Open/Any", "red").await.json()["protocol"], "HTTP/2.0");
    assert_eq!(call("/test.Other/Ping", "blue").await.json()["uri"], "/test.Other/Ping");
    for path in ["/test.Echo/Shout", "/test.Other/Ping"] {
        assert_eq!(call(path, "red").await.header("grpc-status"), Some("12"), "{path}");
    }
}

#[tokio::test]
async fn a_backend_tls_policy_verifies_both_the_hostname_and_the_ca() {
    let (server, certificate) = (Mock::new().await, Certificate::new(&["vault.inside"]));
    let common = documents(&[
        &http_route("vault", json!([{"backendRefs": backend_refs("vault")}])),
        &service_at("vault", server.address()),
    ]);
    tokio::spawn(serve_tls(server, certificate.acceptor()));
    let files = |hostname: &str, ca_pem: &str| {
        let validation = json!({"hostname": hostname, "caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "ca"}]});
        let policy = json!({"targetRefs": [{"group": "", "kind": "Service", "name": "vault"}], "validation": validation});
        let ca = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ca"}, "data": {"ca.crt": ca_pem}});
        documents(&[&common, &gateway_object("BackendTLSPolicy", "vault", policy), &ca])
    };
    let (tidegate, address) = behind_gateway(&[&files("vault.inside", &certificate.pem)]).await;
    let get = || request("GET", "vault.test", "/");
    assert_eq!(wait_responder(address, "200", get).await.text(), "vault.inside");
    let other_ca = Certificate::new(&["vault.inside"]).pem;
    for (hostname, ca_pem, expected) in [
        ("vault.inside", &*other_ca, "502"),
        ("vault.inside", "junk", "500"),
        ("other.inside", &certificate.pem, "502"),
    ] {
        tidegate.edit(files(hostname, ca_pem)).await;
        wait_responder(address, expected, get).await;
    }
}

#[tokio::test]
async fn edits_under_load_fail_no_request() {
    let files = |backend| {
        documents(&[
            &http_route("shop", json!([{"backendRefs": backend_refs(backend)}])),
            &app("blue"),
            &app("green"),
        ])
    };
    let (tidegate, address) = behind_gateway(&[&files("blue")]).await;
    let load = Load::start(address, "shop.test", "/?sleep=5", 4);
    for backend in ["green", "blue"].into_iter().cycle().take(6) {
        tidegate.edit(files(backend)).await;
        wait_responder(address, backend, || request("GET", "shop.test", "/")).await;
    }
    load.finish().await.assert_flawless();
}

#[tokio::test]
async fn a_ports_app_protocol_chooses_h2c_or_carries_a_websocket() {
    let backend = App::start().await;
    let service_with_protocol = |name: &str| {
        let port = format!(r#""port":80,"appProtocol":"kubernetes.io/{name}""#);
        service_at(name, backend.address).replacen(r#""port":80"#, &port, 1)
    };
    let sockets = json!({"matches": [{"path": {"value": "/ws"}}], "backendRefs": backend_refs("ws")});
    let route = http_route("shop", json!([sockets, {"backendRefs": backend_refs("h2c")}]));
    let (_tidegate, address) =
        behind_gateway(&[&route, &service_with_protocol("h2c"), &service_with_protocol("ws")]).await;

    let reply = send(address, request("GET", "any.test", "/")).await;
    assert_eq!(reply.json()["protocol"], "HTTP/2.0");
    let stream = tokio::net::TcpStream::connect(address).await.unwrap();
    let (mut socket, _) = tokio_tungstenite::client_async("ws://any.test/ws", stream).await.unwrap();
    socket.send(Message::text("ping")).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("ping"));
}
