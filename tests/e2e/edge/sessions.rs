//! `sessionPersistence` on an HTTPRoute's rule.

use std::collections::BTreeSet;

use super::gateway_api::{behind_gateway, wait_route_reason};
use super::*;
use crate::harness::{http_route, request};

fn files(persistence: &Value, [blue, green]: [u32; 2], instances: u32) -> String {
    let backends =
        json!([{"name": "blue", "port": 80, "weight": blue}, {"name": "green", "port": 80, "weight": green}]);
    let route = http_route("shop", json!([{"backendRefs": backends, "sessionPersistence": persistence}]));
    documents(&[&route, &app("blue").scaling("min-scale", instances), &app("green")])
}

async fn get(address: SocketAddr, header: &str, value: &str) -> Reply {
    send(address, request("GET", "shop.test", "/").header(header, value)).await
}

#[tokio::test]
async fn a_cookie_keeps_its_client_on_one_instance_whatever_the_weights_until_that_has_no_share() {
    let persistence = json!({"sessionName": "seat", "absoluteTimeout": "1h", "cookieConfig": {"lifetimeType": "Permanent"}});
    let (tidegate, address) = behind_gateway(&[&files(&persistence, [1, 1], 2)]).await;
    wait_route_reason(&tidegate, "HTTPRoute", "shop", "ResolvedRefs", "ResolvedRefs").await;
    let mut sessions = std::collections::BTreeMap::new();
    eventually("a session on each instance", async || {
        let reply = get(address, "cookie", "seat=junk").await;
        let (cookie, attributes) = reply.header("set-cookie").unwrap().split_once(';').unwrap();
        assert_eq!(attributes, " Path=/; HttpOnly; Max-Age=3600");
        sessions.insert(reply.json()["pid"].to_string(), cookie.to_owned());
        (sessions.len() == 3).then_some(())
    })
    .await;

    for (pid, cookie) in sessions.iter().flat_map(|session| [session; 5]) {
        let reply = get(address, "cookie", cookie).await;
        assert_eq!((&reply.json()["pid"].to_string(), reply.header("set-cookie")), (pid, None));
    }

    tidegate.edit(files(&persistence, [0, 1], 2)).await;
    let mut renewed = BTreeSet::new();
    for cookie in sessions.values() {
        let reply =
            wait_responder(address, "green", || request("GET", "shop.test", "/").header("cookie", cookie))
                .await;
        renewed.extend(reply.header("set-cookie").map(|_| cookie));
    }
    assert_eq!(renewed.len(), 2);
}

#[tokio::test]
async fn a_header_carries_the_token_until_the_absolute_timeout() {
    let persistence = json!({"sessionName": "X-Seat", "type": "Header", "absoluteTimeout": "1h"});
    let (tidegate, address) = behind_gateway(&[&files(&persistence, [1, 1], 0)]).await;
    wait_route_reason(&tidegate, "HTTPRoute", "shop", "ResolvedRefs", "ResolvedRefs").await;
    let first = get(address, "x-seat", "").await;
    let token = first.header("x-seat").unwrap();
    for _ in 0..4 {
        let reply = get(address, "x-seat", token).await;
        assert_eq!((responder(&reply), reply.header("x-seat")), (responder(&first), None));
    }
    // The last part is when the session began.
    let expired = format!("{}.1", token.rsplit_once('.').unwrap().0);
    assert_ne!(responder(&get(address, "x-seat", &expired).await), responder(&first));
}
