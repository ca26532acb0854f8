//! A Plugin that is missing or cannot be used blocks its routes, and says why.

use nix::sys::signal::Signal;

use super::every_route::EveryRoute;
use super::*;
use crate::harness::{Ingress, Tidegate, condition, http_route, in_namespace, plugin, request, with_plugins};

fn subject() -> Value {
    plugin("subject", "basic-auth", json!({"secretRef": {"name": "users"}}))
}

async fn wait_resolved_refs(tidegate: &Tidegate, route: &str, reason: &str) -> Value {
    let resolved =
        |route: &Value| condition(&json!({"status": route["status"]["parents"][0]}), "ResolvedRefs");
    resolved(&tidegate.wait_stored("HTTPRoute", route, |route| resolved(route)["reason"] == reason).await)
}

#[tokio::test]
async fn a_missing_plugin_blocks_every_kind_of_route_and_one_of_another_namespace_is_no_substitute() {
    let routes =
        EveryRoute::start(&[in_namespace(subject(), "other"), in_namespace(users(USERS), "other")]).await;
    let tidegate = &routes.tidegate;
    routes.wait_blocked().await;
    let cause = "Plugin default/subject does not exist. Create it, or correct the name.";
    for object in [
        "Service default/shop",
        "Route default/route",
        "DomainMapping default/mapping.test",
        "Kubernetes Service default/locked",
        "Ingress default/ingress",
        "Gateway default/private",
        "HTTPRoute default/httproute",
        "GRPCRoute default/grpcroute",
    ] {
        let event = format!("{object}: The route is blocked by its annotation tidegate.dev/plugins. {cause}");
        assert!(tidegate.wait_log(&event).await.ends_with("(RouteBlocked)"));
    }
    let access = tidegate.wait_condition("Service", "shop", "AccessReady", "False").await;
    assert!(access["message"].as_str().unwrap().ends_with(cause), "{access}");
    for route in ["extension-rule", "extension-backend"] {
        let resolved = wait_resolved_refs(tidegate, route, "BackendNotFound").await;
        assert_eq!(resolved["message"], format!("extensionRef: {cause}"));
    }

    tidegate.edit(yaml(&[subject(), users(USERS)])).await;
    routes.wait_replies("/", |reply| reply.status == 401).await;
    wait_resolved_refs(tidegate, "extension-rule", "ResolvedRefs").await;
    tidegate.wait_object("Service", "shop", |shop| condition(shop, "AccessReady").is_null()).await;

    tidegate.edit(users(USERS)).await;
    routes.wait_blocked().await;
}

#[tokio::test]
async fn routes_follow_a_plugins_secret_and_are_blocked_while_it_is_missing_or_bad() {
    let routes = EveryRoute::start(&[subject(), users(USERS)]).await;
    let tidegate = &routes.tidegate;
    routes.wait_replies_to(|way| signed_in(way.get("/")), |reply| reply.status == 200).await;
    tidegate.wait_condition("Plugin", "subject", "Ready", "True").await;

    tidegate.edit(yaml(&[subject(), users(&USERS.replace("ada", "bob"))])).await;
    routes.wait_replies_to(|way| signed_in(way.get("/")), |reply| reply.status == 401).await;

    let mut without_key = users("");
    without_key["stringData"] = json!({"htpasswd": USERS});
    for (secrets, expected) in [
        (vec![users("ada:in the clear")], "spec.config.secretRef: Secret users has no password hash"),
        (vec![without_key], "spec.config: Secret default/users has no key auth; add it."),
        (vec![], "spec.config: Secret default/users does not exist; create it."),
    ] {
        tidegate.edit(yaml(&[vec![subject()], secrets].concat())).await;
        let says_why = |plugin: &Value| condition(plugin, "Ready")["message"].to_string().contains(expected);
        let plugin = tidegate.wait_object("Plugin", "subject", says_why).await;
        assert_eq!(condition(&plugin, "Ready")["reason"], "InvalidSecret");
        routes.wait_blocked().await;
    }
    assert!(!tidegate.logs().contains("in the clear"));
}

#[tokio::test]
async fn an_invalid_edit_is_refused_as_by_the_webhook_and_the_protection_stays() {
    let shop = with_plugins(app("shop"), "staff");
    let tidegate = Tidegate::start(yaml(&[shop.clone(), staff(), users(USERS)])).await;
    wait_status(tidegate.address, 401, || request("GET", "shop", "/")).await;
    for (objects, error) in [
        ([shop.clone(), plugin("staff", "basic-out", json!({}))], "did you mean basic-auth?"),
        (
            [shop.clone(), plugin("staff", "basic-auth", json!({"secretRef": {"name": "a/b"}}))],
            "Plugin's own namespace",
        ),
        ([with_plugins(shop, "other/staff"), staff()], "this object's own namespace"),
    ] {
        tidegate.write("apps/app.yaml", yaml(&objects));
        tidegate.wait_log(error).await;
        assert_eq!(tidegate.get("shop", "/").await.status, 401);
    }
}

#[tokio::test]
async fn a_stored_plugin_of_a_type_that_this_build_lacks_blocks_its_route() {
    let ingress = with_plugins(Ingress::to("shop.test", "shop").0, "own");
    let mut tidegate = Tidegate::start(yaml(&[app("shop"), ingress, trail("own")])).await;
    wait_status(tidegate.address, 200, || request("GET", "shop.test", "/")).await;
    tidegate.stop(Signal::SIGTERM).await;

    // This is what a custom build leaves behind for the stock one.
    for file in ["apps/app.yaml", ".tidegate/state.json"] {
        let text = std::fs::read_to_string(tidegate.path(file)).unwrap();
        tidegate.write(file, text.replace("\"headers\"", "\"custom\""));
    }
    tidegate.start_again().await;
    let ready = tidegate.wait_condition("Plugin", "own", "Ready", "False").await;
    assert_eq!(ready["reason"], "InvalidSpec");
    assert!(
        ready["message"]
            .as_str()
            .unwrap()
            .starts_with("spec.type: there is no plugin type \"custom\"; use one of")
    );
    assert_eq!(tidegate.get("shop.test", "/").await.header("tidegate-reason"), Some("Blocked"));
    assert_eq!(tidegate.get("shop", "/").await.status, 200);
}

#[tokio::test]
async fn an_unresolved_extension_fails_only_the_requests_that_would_pass_it() {
    let (web, address) = gateway("web");
    let on = |type_, path: &str, filter: Value| json!({"matches": [{"path": {"type": type_, "value": path}}], "filters": [filter], "backendRefs": backend_refs("shop")});
    let edited = |field: &str, value: &str| {
        let mut filter = extension_ref("mark");
        filter["extensionRef"][field] = value.into();
        filter
    };
    let halves = json!([{"name": "shop", "port": 80}, {"name": "shop", "port": 80, "filters": [extension_ref("absent")]}]);
    let tidegate = Tidegate::start(yaml(&[
        web,
        app("shop"),
        trail("mark"),
        in_namespace(trail("mark"), "other"),
        http_route("open", json!([{"backendRefs": backend_refs("shop")}])),
        http_route("kind", json!([on("PathPrefix", "/kind", edited("kind", "Filter"))])),
        http_route("foreign", json!([on("PathPrefix", "/foreign", edited("namespace", "other"))])),
        http_route("pattern", json!([on("RegularExpression", "/admin/(?!x)", extension_ref("mark"))])),
        http_route("half", json!([{"matches": [{"path": {"value": "/half"}}], "backendRefs": halves}])),
    ]))
    .await;
    wait_status(address, 200, || request("GET", "a.test", "/")).await;
    for path in ["/kind", "/foreign", "/admin/users"] {
        assert_eq!(send(address, request("GET", "a.test", path)).await.status, 500, "{path}");
    }
    let mut statuses = Vec::new();
    for _ in 0..4 {
        statuses.push(send(address, request("GET", "a.test", "/half")).await.status.as_u16());
    }
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 500, 500]);
    wait_resolved_refs(&tidegate, "kind", "InvalidKind").await;
    wait_resolved_refs(&tidegate, "foreign", "RefNotPermitted").await;
}
