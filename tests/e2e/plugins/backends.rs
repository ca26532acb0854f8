//! The Services that a Plugin's config names: their own plugins run, and cycles are refused.

use super::*;
use crate::gateway::kit::App;
use crate::harness::{Ingress, Tidegate, condition, http_route, plugin, request, with_plugins};

fn mirror(name: &str, to: &str) -> Value {
    plugin(name, "mirror", json!({"backendRef": {"name": to}}))
}

async fn wait_reason(tidegate: &Tidegate, name: &str, reason: &str) -> String {
    let plugin =
        tidegate.wait_object("Plugin", name, |plugin| condition(plugin, "Ready")["reason"] == reason).await;
    condition(&plugin, "Ready")["message"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_copy_passes_the_plugins_of_the_service_that_gets_it() {
    let (front, shadow) = (App::start().await, App::start().await);
    let (web, at_web) = gateway("web");
    let [vault, vault_endpoints] = kube_service("vault", shadow.address);
    let filter = json!({"type": "RequestMirror", "requestMirror": {"backendRef": backend_refs("vault")[0]}});
    let mut objects = vec![
        web,
        http_route("copied", json!([{"filters": [filter], "backendRefs": backend_refs("front")}])),
        with_plugins(Ingress::to("front.test", "front").0, "copy"),
        mirror("copy", "vault"),
        with_plugins(vault, "staff"),
        vault_endpoints,
        staff(),
        users(USERS),
    ];
    objects.extend(kube_service("front", front.address));
    let tidegate = Tidegate::start(yaml(&objects)).await;
    tidegate.wait_condition("Plugin", "copy", "Ready", "True").await;
    tidegate.wait_ingresses().await;

    let copies =
        async || send(shadow.address, request("GET", "shadow", "/stats")).await.json()["served"].clone();
    for (address, expected) in [(tidegate.address, 1), (at_web, 2)] {
        for _ in 0..3 {
            wait_status(address, 200, || request("GET", "front.test", "/")).await;
        }
        assert_eq!(send(address, signed_in(request("GET", "front.test", "/"))).await.status, 200);
        let arrived =
            eventually("a copy", async || copies().await.as_u64().filter(|count| *count >= expected)).await;
        assert_eq!(arrived, expected, "only the copy with a password is let in");
    }
}

#[tokio::test]
async fn a_missing_back_end_is_reported_but_leaves_the_route_open() {
    let objects = vec![with_plugins(app("shop"), "copy"), mirror("copy", "shadow")];
    let tidegate = Tidegate::start(yaml(&objects)).await;
    let message = wait_reason(&tidegate, "copy", "BackendNotFound").await;
    assert!(
        message.starts_with("spec.config: Service default/shadow does not exist. Create it"),
        "{message}"
    );
    wait_status(tidegate.address, 200, || request("GET", "shop", "/")).await;

    tidegate.edit(yaml(&[objects, vec![app("shadow")]].concat())).await;
    tidegate.wait_condition("Plugin", "copy", "Ready", "True").await;
}

#[tokio::test]
async fn a_cycle_blocks_its_routes_until_it_is_broken() {
    let objects = |of_b| {
        yaml(&[
            with_plugins(app("a"), "to-b"),
            with_plugins(app("b"), of_b),
            mirror("to-a", "a"),
            mirror("to-b", "b"),
        ])
    };
    let tidegate = Tidegate::start(objects("to-a")).await;
    assert!(
        wait_reason(&tidegate, "to-b", "InvalidBackends")
            .await
            .contains("a cycle: to-b -> to-a -> to-b; take")
    );
    tidegate.wait_log("Service default/a: The route is blocked. Plugin default/to-b cannot be used").await;
    for name in ["a", "b"] {
        wait_reply(
            tidegate.address,
            || request("GET", name, "/"),
            |reply| reply.header("tidegate-reason") == Some("Blocked"),
        )
        .await;
    }

    tidegate.edit(objects("")).await;
    tidegate.wait_condition("Plugin", "to-a", "Ready", "True").await;
    wait_status(tidegate.address, 200, || request("GET", "a", "/")).await;
}

#[tokio::test]
async fn back_ends_that_multiply_or_nest_too_deeply_are_refused() {
    // Each level's Service has `width` Plugins, which all lead to the Service of the next level.
    let levels = |prefix: &str, depth: usize, width: usize| {
        let mut objects = Vec::new();
        for level in 0..depth {
            let names = Vec::from_iter((0..width).map(|index| format!("{prefix}-{level}-{index}")));
            let [service, _] = kube_service(&format!("{prefix}-{level}"), ([127, 0, 0, 1], 9).into());
            objects.push(with_plugins(service, &names.join(",")));
            objects.extend(names.iter().map(|name| mirror(name, &format!("{prefix}-{}", level + 1))));
        }
        objects
    };
    let tidegate = Tidegate::start(yaml(&[levels("deep", 5, 1), levels("wide", 4, 16)].concat())).await;
    assert!(wait_reason(&tidegate, "deep-0-0", "InvalidBackends").await.contains("more than 4 Plugins"));
    tidegate.wait_condition("Plugin", "deep-1-0", "Ready", "True").await;
    assert!(wait_reason(&tidegate, "wide-0-0", "InvalidBackends").await.contains("more than 128 back ends"));
    tidegate.wait_condition("Plugin", "wide-2-0", "Ready", "True").await;
}
