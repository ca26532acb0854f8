//! Which requests an Ingress takes, and where it sends them.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;
use crate::gateway::kit::App;
use crate::harness::{Ingress, Load, in_namespace, request, testapp};

#[tokio::test]
async fn paths_of_one_host_lead_to_several_knative_services_and_wake_only_their_own() {
    let ingress = Ingress::new("shop")
        .path("shop.test", "Prefix", "/api", "api")
        .path("shop.test", "ImplementationSpecific", "/static", "files")
        .path("shop.test", "Exact", "/api/status", "front")
        .default_backend("front");
    let tidegate = serve(Setup::new(), &[&ingress, &app("api"), &app("files"), &app("front")]).await;
    assert_eq!(responder(&tidegate.get("shop.test", "/api/users").await), "api");
    assert_asleep(&tidegate, "front");
    for (path, expected) in [
        ("/api", "api"),
        ("/apiary", "front"),
        ("/api/status", "front"),
        ("/api/status/", "api"),
        ("/static-2/a.css", "files"),
        ("//%61pi/x", "api"),
        ("/static/../api", "api"),
        ("/static/..%2fapi", "400"),
    ] {
        assert_eq!(responder(&tidegate.get("shop.test", path).await), expected, "{path}");
    }
    assert_eq!(
        tidegate.get("shop.test", "/static/%2e%2e/api//a%2Fb?q=/../").await.json()["uri"],
        "/api//a%2Fb?q=/../"
    );
    assert_eq!(tidegate.get("other.test", "/api").await.status, 404);
}

#[tokio::test]
async fn a_host_belongs_to_one_namespace_until_it_is_released_or_the_host_is_shared() {
    let (mine, theirs) = (
        Ingress::to("shop.test", "mine"),
        Ingress::new("theirs").path("shop.test", "Prefix", "/pay", "theirs"),
    );
    let hijacker = Ingress::new("thief").path("mine.default.localhost", "Prefix", "/pay", "theirs");
    let [theirs, hijacker, their_app] =
        [theirs.0, hijacker.0, app("theirs").0].map(|object| in_namespace(object, "other"));
    let tidegate = serve(Setup::new().settings("{}"), &[&mine, &app("mine"), &their_app]).await;
    let pay = || request("GET", "shop.test", "/pay");

    tidegate.edit(documents(&[&mine, &app("mine"), &theirs, &hijacker, &their_app])).await;
    tidegate.wait_log("shop.test belongs to another namespace").await;
    tidegate.wait_log("is the host of a Knative Service in another namespace").await;
    assert_eq!(responder(&send(tidegate.address, pay()).await), "mine");
    assert_eq!(responder(&tidegate.get("mine", "/pay").await), "mine");

    tidegate.write("settings.yaml", "shared-hosts: [shop.test]");
    wait_responder(tidegate.address, "theirs", pay).await;
    tidegate.write("settings.yaml", "{}");
    wait_responder(tidegate.address, "mine", pay).await;
    tidegate.edit(documents(&[&app("mine"), &theirs, &their_app])).await;
    wait_responder(tidegate.address, "theirs", pay).await;
}

#[tokio::test]
async fn terminating_endpoints_serve_only_while_none_is_ready() {
    let (old, new) = (App::start().await, App::start().await);
    let terminating = (old.address, json!({"ready": false, "serving": true, "terminating": true}));
    let files = |new_is_ready: bool| {
        let endpoints = [terminating.clone(), (new.address, json!({"ready": new_is_ready}))];
        documents(&[&Ingress::to("web.test", "web"), &service_with_endpoints("web", &endpoints)])
    };
    let pid_at = async |address| send(address, request("GET", "web.test", "/")).await.json()["pid"].clone();
    let tidegate = serve(Setup::new(), &[&files(false)]).await;
    assert_eq!(pid_at(tidegate.address).await, pid_at(old.address).await);

    tidegate.edit(files(true)).await;
    let ready = pid_at(new.address).await;
    eventually("the ready endpoint", async || (pid_at(tidegate.address).await == ready).then_some(())).await;
    for _ in 0..5 {
        assert_eq!(pid_at(tidegate.address).await, ready);
    }

    tidegate.edit(documents(&[&Ingress::to("web.test", "web"), &service_with_endpoints("web", &[])])).await;
    let refused = wait_responder(tidegate.address, "503", || request("GET", "web.test", "/")).await;
    assert_eq!(refused.header("tidegate-reason"), Some("NoEndpoints"));
}

#[tokio::test]
async fn an_ipv6_client_reaches_an_ipv6_endpoint() {
    let mut command = tokio::process::Command::new(testapp());
    let mut app = command
        .envs([("HOST", "::1"), ("PORT", "0")])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let line = BufReader::new(app.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let web = service_at("web", line.rsplit(' ').next().unwrap().parse().unwrap());
    let ingress = Ingress::to("web.test", "web").with("allowlist-source-range", "::1/128");
    let tidegate = serve(Setup::new().args(&["--listen", "[::1]:0"]), &[&ingress, &web]).await;
    let seen = tidegate.get("web.test", "/").await.json();
    assert_eq!(seen["headers"]["x-forwarded-for"], "::1");
    assert!(seen["peer"].as_str().unwrap().starts_with("[::1]:"));
}

#[tokio::test]
async fn a_missing_back_end_is_named_and_harms_no_other_path() {
    let ingress = Ingress::to("shop.test", "front").path("shop.test", "Prefix", "/api", "typo");
    let tidegate = serve(Setup::new(), &[&ingress, &app("front")]).await;
    tidegate.wait_log("Service default/typo does not exist").await;
    assert_eq!(tidegate.get("shop.test", "/api").await.header("tidegate-reason"), Some("BackendMissing"));
    let load = Load::start(tidegate.address, "shop.test", "/", 2);
    load.wait_served(10).await;
    tidegate.edit(documents(&[&ingress, &app("front"), &app("typo")])).await;
    wait_responder(tidegate.address, "typo", || request("GET", "shop.test", "/api")).await;
    load.finish().await.assert_flawless();
}

#[tokio::test]
async fn a_back_end_that_comes_with_its_ingress_is_not_called_missing() {
    let tidegate = serve(Setup::new(), &[&Ingress::to("shop.test", "front"), &app("front")]).await;
    wait_responder(tidegate.address, "front", || request("GET", "shop.test", "/")).await;
    assert!(!tidegate.logs().contains("WARN Ingress default/shop"));
}
