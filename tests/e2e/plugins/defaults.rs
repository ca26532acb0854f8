//! The setting `default-plugins`.

use super::every_route::EveryRoute;
use super::*;
use crate::harness::{Ingress, http_route, in_namespace, nginx, plugin, request, with_plugins};

const UNUSABLE: &str = "tidegate_default_plugins_unusable";
const CHALLENGE: &str = "/.well-known/acme-challenge/t0k-en";

fn of_operator(object: Value) -> Value {
    in_namespace(object, "ops")
}

#[tokio::test]
async fn they_run_first_on_every_public_route_and_a_missing_one_blocks_them_all() {
    let mut objects = vec![trail("subject"), of_operator(trail("first")), of_operator(users(USERS))];
    let routes = EveryRoute::start(&objects).await;
    let tidegate = &routes.tidegate;
    let (inside, public): (Vec<_>, Vec<_>) =
        routes.ways.iter().partition(|way| way.address == tidegate.internal_address);
    tidegate.write("settings.yaml", "default-plugins: [ops/first, ops/staff]");
    for way in &public {
        wait_reply(way.address, || way.get("/"), |reply| reply.header("tidegate-reason") == Some("Blocked"))
            .await;
    }
    let event = tidegate.wait_log("Plugin ops/staff: Every public route is blocked by the setting").await;
    assert!(
        event.ends_with("does not exist. Create it, or correct the name. (DefaultPluginUnusable)"),
        "{event}"
    );
    tidegate
        .wait_log("Service default/shop: The route is blocked: Plugin ops/staff, which the setting")
        .await;
    assert_eq!(tidegate.metric(UNUSABLE, &[]).await, 1.0);

    objects.push(of_operator(staff()));
    tidegate.edit(yaml(&objects)).await;
    for way in &public {
        wait_status(way.address, 401, || way.get("/")).await;
        let reply = wait_status(way.address, 200, || signed_in(way.get("/"))).await;
        assert_eq!(trail_of(&reply), "first subject", "{}", way.host);
    }
    assert_eq!(trail_of(&send(inside[0].address, inside[0].get("/")).await), "subject");
    assert_eq!(tidegate.metric(UNUSABLE, &[]).await, 0.0);
}

#[tokio::test]
async fn only_challenges_and_listed_hosts_are_exempt() {
    let (web, at_web) = gateway("web");
    let exact = |path: &str, filters: Value| json!({"matches": [{"path": {"type": "Exact", "value": path}}], "filters": filters, "backendRefs": backend_refs("shop")});
    let rewrite = json!([{"type": "URLRewrite", "urlRewrite": {"path": {"type": "ReplaceFullPath", "replaceFullPath": "/admin"}}}]);
    let rules = json!([exact(CHALLENGE, json!([])), exact(&format!("{CHALLENGE}2"), rewrite), {"backendRefs": backend_refs("shop")}]);
    let mut route = http_route("shop", rules);
    route["spec"]["hostnames"] = json!(["id.test", "shop.test", "theirs.test", "a.open.test"]);
    let lifting =
        Ingress::to("lift.test", "shop").with("app-root", "/start").with("enable-global-auth", false);
    let settings = "default-plugins: ops/staff\ndefault-plugins-exempt-hosts: [id.test, ops/theirs.test, 'default/*.open.test']";
    let tidegate = Setup::new()
        .settings(settings)
        .app(yaml(&[
            web,
            route,
            app("shop"),
            Ingress::to("shop.test", "shop").path("shop.test", "ImplementationSpecific", CHALLENGE, "shop").0,
            with_plugins(lifting.0, "staff"),
            plugin("staff", "redirect", json!({"location": "/elsewhere"})),
            Ingress::to("secure.test", "shop").with("force-ssl-redirect", true).0,
            Service(app("any")).annotation(&nginx("allowlist-source-range"), "0.0.0.0/0").0,
            of_operator(staff()),
            of_operator(users(USERS)),
        ]))
        .start()
        .await;
    for (address, host, path, status) in [
        (at_web, "id.test", "/", 200),
        (at_web, "a.open.test", "/", 200),
        (at_web, "shop.test", CHALLENGE, 200),
        (tidegate.address, "shop.test", CHALLENGE, 200),
        (at_web, "shop.test", "/", 401),
        (at_web, "theirs.test", "/", 401),
        (at_web, "shop.test", &format!("{CHALLENGE}2"), 401),
        (tidegate.address, "shop.test", "/.well-known/acme-challenge/other", 401),
        (tidegate.address, "lift.test", "/", 401),
        (tidegate.address, "lift.test", "/page", 401),
        (tidegate.address, "any", "/", 401),
        (tidegate.address, "secure.test", "/", 308),
    ] {
        wait_status(address, status, || request("GET", host, path)).await;
    }
}
