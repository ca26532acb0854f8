//! The order in which plugins run, within one list and across the objects on a request's way.

use super::*;
use crate::harness::{Ingress, Tidegate, http_route, plugin, request, with_plugins};

#[tokio::test]
async fn plugins_run_as_listed_from_the_outermost_object_inwards_and_each_once() {
    let (web, address) = gateway("web");
    let backend = json!({"name": "shop", "port": 80, "filters": [extension_ref("backend")]});
    let route = http_route("shop", json!([{"filters": [extension_ref("rule")], "backendRefs": [backend]}]));
    let mut objects = vec![
        with_plugins(web, "gateway"),
        with_plugins(route, "z,a"),
        with_plugins(Ingress::to("shop.test", "shop").0, "z, staff, a"),
        with_plugins(app("shop"), "a, app, z, app"),
        staff(),
        users(USERS),
    ];
    objects.extend(["gateway", "z", "a", "rule", "backend", "app"].map(trail));
    let tidegate = Tidegate::start(yaml(&objects)).await;
    for (address, host, expected) in [
        (address, "shop.test", "gateway z a rule backend app"),
        (tidegate.address, "shop.test", "z a app"),
        (tidegate.address, "shop", "a app z"),
    ] {
        let reply = wait_status(address, 200, || signed_in(request("GET", host, "/"))).await;
        assert_eq!(trail_of(&reply), expected);
    }
}

#[tokio::test]
async fn what_is_listed_after_authentication_stays_behind_it_and_a_transform_never_runs_ahead() {
    let moved = plugin("moved", "redirect", json!({"location": "https://secret.test/"}));
    let empty = plugin("empty", "body-limit", json!({"maxSize": 0}));
    let cors = plugin("cors", "cors", json!({"allowOrigins": ["*"], "allowMethods": ["PUT"]}));
    let tidegate = Tidegate::start(yaml(&[
        with_plugins(app("before"), "moved, staff"),
        with_plugins(app("after"), "staff, moved"),
        with_plugins(app("upload"), "empty, staff"),
        with_plugins(app("api"), "cors"),
        with_plugins(Ingress::to("upload.test", "after").0, "empty"),
        json!({
            "apiVersion": "serving.knative.dev/v1beta1",
            "kind": "DomainMapping",
            "metadata": {"name": "api.test", "annotations": {"tidegate.dev/plugins": "staff"}},
            "spec": {"ref": {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "api"}},
        }),
        moved,
        empty,
        cors,
        staff(),
        users(USERS),
    ]))
    .await;
    let address = tidegate.address;
    wait_status(address, 302, || request("GET", "before", "/")).await;
    wait_status(address, 302, || signed_in(request("GET", "after", "/"))).await;
    assert_eq!(tidegate.get("after", "/").await.status, 401);

    wait_status(address, 200, || signed_in(request("GET", "upload", "/"))).await;
    wait_status(address, 401, || request("GET", "upload.test", "/")).await;
    let post = async |request: Builder| tidegate.send(request.body(body("x")).unwrap()).await.status;
    assert_eq!(post(signed_in(request("POST", "upload", "/"))).await, 413);
    for host in ["upload", "upload.test"] {
        assert_eq!(post(request("POST", host, "/")).await, 401, "{host}");
    }

    // A preflight has no credentials, so the app's CORS policy answers it ahead of the mapping's authentication.
    wait_status(address, 401, || request("GET", "api.test", "/")).await;
    let preflight = request("OPTIONS", "api.test", "/").header("origin", "https://a.test");
    assert_eq!(send(address, preflight.header("access-control-request-method", "PUT")).await.status, 204);
}
