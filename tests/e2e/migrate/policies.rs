//! Envoy Gateway's and Istio's objects become routes and Plugins that protect what they did, or are refused.

use serde_json::{Value, json};

use super::{Report, json_lines, tidegate};
use crate::edge::gateway_api::{backend_refs, behind_gateway};
use crate::edge::{app, assert_asleep, responder, send, serve, wait_responder};
use crate::harness::{Setup, free_port, http_route, in_namespace, request};

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec})
}

fn security_policy(mut spec: Value) -> Value {
    spec["targetRefs"] = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "shop"}]);
    object("gateway.envoyproxy.io/v1alpha1", "SecurityPolicy", "guard", spec)
}

fn shop_route() -> Value {
    http_route("shop", json!([{"backendRefs": backend_refs("shop")}]))
}

fn printed(objects: &[Value]) -> String {
    let output = tidegate(&[("all.json", &json_lines(objects))], "migrate all.json -o manifests");
    assert_eq!(
        output.code,
        Some(0),
        "{}",
        tidegate(&[("all.json", &json_lines(objects))], "migrate all.json").stdout
    );
    output.stdout
}

fn plugin_specs(report: &Report) -> Vec<&Value> {
    let manifests = report.0["manifests"].as_array().unwrap().iter();
    manifests.filter(|object| object["kind"] == "Plugin").map(|plugin| &plugin["spec"]).collect()
}

#[tokio::test]
async fn a_security_policy_with_an_auth_server_in_another_namespace_still_guards_its_route() {
    let http =
        json!({"backendRefs": [{"name": "auth", "namespace": "security", "port": 80}], "path": "/check"});
    let manifests = printed(&[shop_route(), security_policy(json!({"extAuth": {"http": http}}))]);
    let auth = in_namespace(app("auth").0, "security");
    let (tidegate, address) = behind_gateway(&[&manifests, &app("shop"), &auth]).await;
    let refused = wait_responder(address, "auth", || request("PUT", "shop.test", "/cart?status=403")).await;
    assert_eq!(refused.status, 403);
    assert_eq!(
        ["method", "host", "uri"].map(|field| refused.json()[field].take()),
        ["PUT", "shop.test", "/check/cart?status=403"]
    );
    assert_asleep(&tidegate, "shop");
    assert_eq!(responder(&send(address, request("GET", "shop.test", "/")).await), "shop");
}

#[test]
fn each_part_of_a_security_policy_becomes_its_plugin() {
    let provider =
        json!({"name": "id", "issuer": "https://id.test", "remoteJWKS": {"uri": "https://id.test/keys"}});
    let staff = json!({"action": "Allow", "principal": {"jwt": {"provider": "id", "claims": [{"name": "roles", "values": ["staff"]}]}}});
    let office = json!({"action": "Allow", "principal": {"clientCIDRs": ["192.0.2.0/24"]}});
    let oidc = json!({"provider": {"issuer": "https://id.test"}, "clientID": "shop", "clientSecret": {"name": "client"}, "redirectURL": "https://shop.test/back"});
    for (spec, type_, field, expected) in [
        (json!({"authorization": {"defaultAction": "Deny"}}), "deny-all", "none", Value::Null),
        (
            json!({"authorization": {"rules": [office]}}),
            "source-ranges",
            "deny",
            json!(["0.0.0.0/0", "::/0"]),
        ),
        (
            json!({"jwt": {"providers": [provider]}, "authorization": {"rules": [staff]}}),
            "jwt",
            "requiredClaims",
            json!({"roles": ["staff"]}),
        ),
        (json!({"oidc": oidc}), "oidc", "callbackPath", json!("/back")),
        (
            json!({"basicAuth": {"users": {"name": "users"}}}),
            "basic-auth",
            "secretRef",
            json!({"name": "users", "key": ".htpasswd"}),
        ),
        (json!({"cors": {"allowOrigins": ["https://a.test"], "maxAge": "1m"}}), "cors", "maxAge", json!(60)),
    ] {
        let report = Report::for_objects(&[shop_route(), security_policy(spec)]);
        assert_eq!(report.support_levels(), [("shop", "different"), ("guard", "different")]);
        let specs = plugin_specs(&report);
        assert_eq!(
            (specs.len(), &specs[0]["type"], &specs[0]["config"][field]),
            (1, &json!(type_), &expected)
        );
        assert_eq!(
            report.0["manifests"][1]["metadata"]["annotations"]["tidegate.dev/plugins"],
            format!("guard-{type_}")
        );
    }
}

#[test]
fn a_route_whose_protection_cannot_be_carried_over_is_refused_and_not_printed() {
    let mut unknown = security_policy(json!({}));
    unknown["kind"] = "EnvoyExtensionPolicy".into();
    for policy in [
        security_policy(json!({"extAuth": {"grpc": {"backendRefs": [{"name": "auth", "port": 9000}]}}})),
        security_policy(
            json!({"authorization": {"rules": [{"action": "Allow", "principal": {"headers": []}}]}}),
        ),
        security_policy(json!({"jwt": {"providers": [{"name": "no issuer"}]}})),
        security_policy(json!({"cors": {}, "somethingNew": {}})),
        security_policy(json!({"oidc": 7})),
        unknown,
    ] {
        let report = Report::for_objects(&[shop_route(), policy]);
        assert_eq!(report.support_levels(), [("shop", "refused"), ("guard", "refused")]);
        assert_eq!(report.0["manifests"], json!([]));
    }
}

fn istio_routes(port: u16) -> Vec<Value> {
    let server = json!({"port": {"number": port, "name": "http", "protocol": "HTTP"}, "hosts": ["*.test"]});
    let gateway = object(
        "networking.istio.io/v1",
        "Gateway",
        "edge",
        json!({"selector": {"istio": "ingressgateway"}, "servers": [server]}),
    );
    let service = |name: &str| {
        let to = json!([{"destination": {"host": format!("{name}.default.svc.cluster.local"), "port": {"number": 80}}}]);
        let http = json!([
            {"match": [{"uri": {"prefix": "/old/"}}], "rewrite": {"uri": "/new/"}, "route": to, "timeout": "30.5s"},
            {"match": [{"uri": {"exact": "/metrics"}}], "directResponse": {"status": 404}},
            {"route": to, "headers": {"response": {"set": {"x-team": name}}}},
        ]);
        object(
            "networking.istio.io/v1",
            "VirtualService",
            name,
            json!({"hosts": [format!("{name}.test")], "gateways": ["edge"], "http": http}),
        )
    };
    vec![gateway, service("shop"), service("admin")]
}

fn istio_policy(kind: &str, name: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"istio": "ingressgateway"}});
    in_namespace(object("security.istio.io/v1", kind, name, spec), "istio-system")
}

#[tokio::test]
async fn istios_objects_become_routes_that_serve_and_refuse_as_before() {
    let address = free_port();
    let mut objects = istio_routes(address.port());
    let rules = json!([
        {"to": [{"operation": {"hosts": ["shop.test"]}}]},
        {"to": [{"operation": {"hosts": ["admin.test"]}}], "from": [{"source": {"remoteIpBlocks": ["192.0.2.0/24"]}}]},
    ]);
    objects.push(istio_policy("AuthorizationPolicy", "allow", json!({"rules": rules})));
    let banned = json!([{"from": [{"source": {"remoteIpBlocks": ["192.0.2.66"]}}]}]);
    objects.push(istio_policy("AuthorizationPolicy", "deny", json!({"action": "DENY", "rules": banned})));
    let _tidegate = serve(
        Setup::new().settings("trusted-proxies: 127.0.0.1"),
        &[&printed(&objects), &app("shop"), &app("admin")],
    )
    .await;
    for (client, host, path, expected) in [
        ("198.51.100.1", "admin.test", "/", "403"),
        ("192.0.2.66", "admin.test", "/", "403"),
        ("192.0.2.66", "shop.test", "/", "403"),
        ("192.0.2.1", "admin.test", "/", "admin"),
        ("198.51.100.1", "shop.test", "/", "shop"),
        ("198.51.100.1", "shop.test", "/metrics", "404"),
    ] {
        wait_responder(address, expected, || request("GET", host, path).header("x-forwarded-for", client))
            .await;
    }
    assert_eq!(send(address, request("GET", "shop.test", "/old/a")).await.json()["uri"], "/new/a");
    assert_eq!(send(address, request("GET", "shop.test", "/")).await.header("x-team"), Some("shop"));
}

#[test]
fn istios_token_rules_become_a_jwt_plugin_and_what_has_no_equivalent_is_refused() {
    let issuer = json!({"jwtRules": [{"issuer": "https://id.test", "jwksUri": "https://id.test/keys"}]});
    let report_on = |spec: Value| {
        let policies = [
            istio_policy("RequestAuthentication", "tokens", issuer.clone()),
            istio_policy("AuthorizationPolicy", "guard", spec),
        ];
        Report::for_objects(&[istio_routes(80), policies.into()].concat())
    };
    let when = json!([{"key": "request.auth.claims[realm][roles]", "values": ["staff"]}]);
    let report = report_on(
        json!({"rules": [{"from": [{"source": {"requestPrincipals": ["https://id.test/*"]}}], "when": when}]}),
    );
    let jwt = plugin_specs(&report).into_iter().find(|spec| spec["type"] == "jwt").unwrap();
    assert_eq!(jwt["config"]["requiredClaims"], json!({"realm.roles": ["staff"]}));
    for spec in [
        json!({"action": "CUSTOM", "provider": {"name": "sso"}, "rules": [{}]}),
        json!({"action": "DENY", "rules": [{"to": [{"operation": {"paths": ["/admin*"]}}]}]}),
        json!({"rules": [{"from": [{"source": {"principals": ["cluster.local/ns/a/sa/b"]}}]}]}),
        json!({"rules": [{"from": [{"source": {"requestPrincipals": ["*"], "ipBlocks": ["10.0.0.0/8"]}}]}]}),
    ] {
        let report = report_on(spec);
        for name in ["shop", "admin", "guard"] {
            assert!(report.support_levels().contains(&(name, "refused")), "{name}: {:#}", report.0);
        }
        assert!(!report.0["manifests"].to_string().contains("HTTPRoute"));
    }
}
