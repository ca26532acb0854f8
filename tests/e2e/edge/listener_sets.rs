//! ListenerSets: which a Gateway takes, who wins a conflict, and whose plugins apply.

use super::gateway_api::{backend_refs, wait_route_reason};
use super::*;
use crate::harness::{
    condition, free_port, gateway_object, gateway_with, http_route, in_namespace, plugin, request,
    with_plugins,
};

fn http(name: &str, address: SocketAddr) -> Value {
    json!({"name": name, "port": address.port(), "protocol": "HTTP", "hostname": format!("{name}.test")})
}

fn listener_set(name: &str, listeners: Value) -> Value {
    gateway_object(
        "ListenerSet",
        name,
        json!({"parentRef": {"name": "web", "namespace": "default"}, "listeners": listeners}),
    )
}

/// A route from the ListenerSet of this name to the app of this name.
fn route(name: &str) -> Value {
    let mut route = http_route(name, json!([{"backendRefs": backend_refs(name)}]));
    route["spec"]["parentRefs"] = json!([{"kind": "ListenerSet", "name": name}]);
    route
}

async fn wait_set(tidegate: &Tidegate, name: &str, reason: &str) -> Value {
    tidegate.wait_stored("ListenerSet", name, |set| condition(set, "Accepted")["reason"] == reason).await
}

#[tokio::test]
async fn a_set_adds_hosts_and_ports_but_cannot_take_what_the_gateway_or_an_earlier_set_has() {
    let (main, extra) = (free_port(), free_port());
    let mut gateway = gateway_with(json!([http("own", main)]));
    gateway["spec"]["allowedListeners"]["namespaces"]["from"] = "Same".into();
    let raw = json!({"name": "raw", "port": extra.port(), "protocol": "TCP"});
    let sets = documents(&[
        &listener_set("blue", json!([http("blue", main), http("extra", extra)])),
        &listener_set("green", json!([http("own", main), http("blue", main), raw, http("green", extra)])),
        &in_namespace(listener_set("stranger", json!([http("stranger", main)])), "other"),
    ]);
    let routes = documents(&[&route("blue"), &route("green"), &in_namespace(route("stranger"), "other")]);
    let tidegate = serve(Setup::new(), &[&gateway, &sets, &routes, &app("blue"), &app("green")]).await;

    wait_set(&tidegate, "stranger", "NotAllowed").await;
    wait_route_reason(&tidegate, "HTTPRoute", "stranger", "Accepted", "NoMatchingParent").await;
    let green = wait_set(&tidegate, "green", "ListenersNotValid").await;
    let reasons = green["status"]["listeners"].as_array().unwrap().iter();
    let reasons = Vec::from_iter(
        reasons.map(|status| condition(&json!({"status": status}), "Accepted")["reason"].take()),
    );
    assert_eq!(reasons, ["HostnameConflict", "HostnameConflict", "ProtocolConflict", "Accepted"]);
    tidegate.wait_stored("Gateway", "web", |gateway| gateway["status"]["attachedListenerSets"] == 2).await;
    for (address, host, expected) in [
        (main, "blue.test", "blue"),
        (extra, "extra.test", "blue"),
        (extra, "green.test", "green"),
        (main, "own.test", "404"),
        (main, "stranger.test", "404"),
    ] {
        wait_responder(address, expected, || request("GET", host, "/")).await;
    }

    let alone = listener_set("green", json!([http("blue", main)]));
    tidegate.edit(documents(&[&gateway, &alone, &routes, &app("blue"), &app("green")])).await;
    wait_responder(main, "green", || request("GET", "blue.test", "/")).await;
}

#[tokio::test]
async fn the_plugins_of_both_the_gateway_and_the_set_guard_the_sets_routes() {
    let address = free_port();
    let mut gateway = gateway_with(json!([http("own", address)]));
    gateway["spec"]["allowedListeners"]["namespaces"]["from"] = "All".into();
    let set = listener_set("blue", json!([http("blue", address)]));
    let common = documents(&[
        &route("blue"),
        &app("blue"),
        &plugin("office", "source-ranges", json!({"allow": ["192.0.2.0/24"]})),
    ]);
    let tidegate = serve(Setup::new(), &[&common]).await;
    for (gateway, set, expected) in [
        (with_plugins(gateway.clone(), "office"), set.clone(), "403"),
        (gateway.clone(), set.clone(), "blue"),
        (gateway, with_plugins(set, "office"), "403"),
    ] {
        tidegate.edit(documents(&[&common, &gateway, &set])).await;
        wait_responder(address, expected, || request("GET", "blue.test", "/")).await;
    }
}
