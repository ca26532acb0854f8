//! Gateway API's `ExternalAuth` filter, and auth servers that sleep.

use super::*;
use crate::edge::gateway_api::{backend_refs, behind_gateway};
use crate::gateway::kit::Mock;
use crate::harness::{Ingress, http_route, in_namespace};

fn guarded(name: &str, filter: Value) -> Value {
    let matches = json!([{"path": {"value": format!("/{name}")}}]);
    http_route(
        name,
        json!([{"matches": matches, "filters": [{"type": "ExternalAuth", "externalAuth": filter}], "backendRefs": backend_refs("shop")}]),
    )
}

#[tokio::test]
async fn external_auth_asks_as_gateway_api_says_and_relays_a_refusal() {
    let server = Mock::new().await;
    let http = json!({"path": "/check", "allowedHeaders": ["Cookie"], "allowedResponseHeaders": ["X-User"]});
    let route = guarded(
        "cart",
        json!({"protocol": "HTTP", "backendRef": {"name": "auth", "port": 80}, "http": http}),
    );
    let (tidegate, address) =
        behind_gateway(&[&route, &app("shop"), &service_at("auth", server.address())]).await;
    tidegate.wait_stored("HTTPRoute", "cart", |route| route["status"]["parents"][0].is_object()).await;
    let answered_with = async |response: &str| {
        let asked = request("PUT", "shop.test", "/cart?item=7")
            .header("cookie", "id=1")
            .header("x-other", "private")
            .header("x-user", "eve");
        let reply = tokio::spawn(send(address, asked));
        let mut connection = server.accept().await;
        let head = connection.head().await;
        assert!(
            head.starts_with("put /check/cart?item=7 ")
                && head.contains("host: shop.test")
                && head.contains("cookie: id=1"),
            "{head}"
        );
        assert!(!head.contains("private"), "{head}");
        connection
            .send(format!("HTTP/1.1 {response}\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno"))
            .await;
        reply.await.unwrap()
    };
    let refused = answered_with("302 Found\r\nLocation: https://login.test/").await;
    assert_eq!(
        (refused.status.as_u16(), refused.header("location"), refused.text().as_str()),
        (302, Some("https://login.test/"), "no")
    );
    assert_asleep(&tidegate, "shop");
    let seen = answered_with("200 OK\r\nX-User: ada\r\nX-Admin: yes").await.json()["headers"].take();
    assert_eq!(["x-user", "x-admin"].map(|name| seen[name].as_str()), [Some("ada"), None]);
}

#[tokio::test]
async fn an_external_auth_filter_that_cannot_be_enforced_closes_its_rule() {
    let server = |namespace: &str| json!({"name": "auth", "namespace": namespace, "port": 80});
    let filters = [
        ("grpc", json!({"protocol": "GRPC", "backendRef": server("default"), "grpc": {}})),
        ("body", json!({"protocol": "HTTP", "backendRef": server("default"), "forwardBody": {"maxSize": 1}})),
        ("absent", json!({"protocol": "HTTP", "backendRef": {"name": "absent", "port": 80}})),
        ("ungranted", json!({"protocol": "HTTP", "backendRef": server("other")})),
    ];
    let routes = filters.clone().map(|(name, filter)| guarded(name, filter).to_string()).join("\n---\n");
    let open = http_route("open", json!([{"backendRefs": backend_refs("shop")}]));
    let other = in_namespace(app("auth").0, "other");
    let (tidegate, address) = behind_gateway(&[&routes, &open, &app("shop"), &app("auth"), &other]).await;
    for (name, _) in filters {
        tidegate.wait_stored("HTTPRoute", name, |route| route["status"].to_string().contains("False")).await;
        assert_eq!(
            send(address, request("GET", "shop.test", &format!("/{name}"))).await.status,
            500,
            "{name}"
        );
    }
    assert_asleep(&tidegate, "shop");
}

#[tokio::test]
async fn a_sleeping_auth_server_is_woken_by_its_name_in_the_cluster() {
    let ingress = Ingress::to("shop.test", "shop")
        .with("auth-url", "http://auth.default.svc.cluster.local/?status=$arg_status&header=authorization:granted&header=set-cookie:session=new")
        .with("auth-response-headers", "Authorization");
    let tidegate = serve(Setup::new(), &[&ingress, &app("shop"), &app("auth")]).await;
    wait_responder(tidegate.address, "401", || request("GET", "shop.test", "/?status=401")).await;
    assert_asleep(&tidegate, "shop");
    let reply = send(
        tidegate.address,
        request("GET", "shop.test", "/?status=200").header("authorization", "Bearer own"),
    )
    .await;
    assert_eq!(
        (reply.json()["headers"]["authorization"].as_str(), reply.header("set-cookie")),
        (Some("granted"), Some("session=new"))
    );
}
