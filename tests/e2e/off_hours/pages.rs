//! What a stopped Service shows: its owner's page, the default one, or a Revision.

use serde_json::json;

use super::{HTML, JSON, STOPPED, config_map};
use crate::harness::{Service, Setup, Tidegate, condition, documents, eventually};

fn stopped(name: &str) -> Service {
    Service::new(name).annotation(STOPPED, true)
}

#[tokio::test]
async fn a_config_map_gives_the_bodies_status_and_headers_and_variables_are_escaped() {
    let page = config_map(
        "off",
        json!({
            "page.html": "<p>{{name}} at {{host}}{{path}}",
            "page.json": r#"{"at": "{{ path }}"}"#,
            "status": "410",
            "headers": "Retry-After: 3600\nCache-Control: max-age=5\nLink: <a>\nLink: <b>",
        }),
    );
    let tidegate =
        Tidegate::start(documents(&[&stopped("shop").annotation("tidegate.dev/stop-page", "off"), &page]))
            .await;
    let text = tidegate.wait_status_and_reason("shop", (410, "Stopped")).await;
    assert_eq!(text.text(), "shop is stopped.\n");
    assert_eq!((text.header("retry-after"), text.header("cache-control")), (Some("3600"), Some("max-age=5")));
    assert_eq!(text.headers.get_all("link").iter().count(), 2);

    let line = r#"GET /"'&{{name}}"#;
    let html = tidegate.send_with_headers("shop", line, &[HTML]).await;
    assert_eq!(html.text(), "<p>shop at shop.default.localhost/&quot;&#39;&amp;{{name}}");
    assert_eq!(
        tidegate.send_with_headers("shop", line, &[JSON]).await.json(),
        json!({"at": r#"/"'&{{name}}"#})
    );
    let call = tidegate.send_with_headers("shop", "POST /", &[("content-type", "application/grpc")]).await;
    assert_eq!(call.header("grpc-status"), Some("14"));
}

#[tokio::test]
async fn a_missing_or_bad_config_map_is_reported_and_the_built_in_page_serves_until_it_is_fixed() {
    let shop = stopped("shop").annotation("tidegate.dev/stop-page", "off");
    let tidegate = Tidegate::start(&shop).await;
    tidegate.wait_log("ConfigMap default/off does not exist").await;
    assert_eq!(
        tidegate.wait_condition("Service", "shop", "PagesReady", "False").await["reason"],
        "PageMissing"
    );

    tidegate.edit(documents(&[&shop, &config_map("off", json!({"page.text": "off"}))])).await;
    tidegate.wait_log("did you mean \"page.txt\"?").await;
    assert_eq!(tidegate.wait_status_and_reason("shop", (503, "Stopped")).await.text(), "shop is stopped.\n");

    tidegate.edit(documents(&[&shop, &config_map("off", json!({"page.txt": "off"}))])).await;
    tidegate.wait_object("Service", "shop", |service| condition(service, "PagesReady").is_null()).await;
    assert_eq!(tidegate.get("shop", "/").await.text(), "off");
    assert_eq!(tidegate.names("Revision"), ["shop-00001"]);
}

#[tokio::test]
async fn the_default_page_serves_services_without_their_own_and_follows_the_settings() {
    let own = stopped("own").annotation("tidegate.dev/stop-page", "own");
    let page = |name: &str| config_map(name, json!({"page.txt": format!("{name} page of {{{{name}}}}")}));
    let apps = documents(&[&own, &stopped("plain"), &page("own"), &page("common")]);
    let tidegate = Setup::new().settings("stop-page: default/common").app(apps).start().await;
    assert_eq!(
        tidegate.wait_status_and_reason("plain", (503, "Stopped")).await.text(),
        "common page of plain"
    );
    assert_eq!(tidegate.wait_status_and_reason("own", (503, "Stopped")).await.text(), "own page of own");

    tidegate.write("settings.yaml", "max-held: 5");
    let built_in = async || (tidegate.get("plain", "/").await.text() == "plain is stopped.\n").then_some(());
    eventually("the built-in page", built_in).await;
}

#[tokio::test]
async fn a_stop_revision_is_kept_and_wakes_and_scales_only_while_the_service_is_stopped() {
    let shop = |name| {
        Service::new("shop").revision_name(name).annotation("tidegate.dev/stop-revision", "shop-notice")
    };
    let notice = shop("shop-notice").asleep().spec("containerConcurrency", 1);
    let settings = "{min-non-active-revisions: 0, max-non-active-revisions: 0}";
    let tidegate = Setup::new().settings(settings).app(notice).start().await;
    for next in [shop("shop-a").asleep(), shop("shop-b").scaling("min-scale", 1)] {
        tidegate.wait_ready("shop").await;
        tidegate.edit(next).await;
    }
    tidegate.wait_revisions(&["shop-b", "shop-notice"]).await;

    tidegate.command("stop shop --wait").await.unwrap();
    tidegate.wait_processes("shop", 0).await;
    let long = [(); 2].map(|()| tokio::spawn(tidegate.get("shop", "/?sleep=50000")));
    tidegate.wait_running(2).await;
    assert!(tidegate.processes("shop-notice").len() >= 2 && tidegate.processes("shop-b").is_empty());
    for request in long {
        request.abort();
    }

    tidegate.command("resume shop --wait").await.unwrap();
    assert_eq!(tidegate.get("shop", "/").await.json()["env"]["K_REVISION"], "shop-b");
}

#[tokio::test]
async fn another_services_revision_cannot_be_the_stop_revision() {
    let shop = stopped("shop").annotation("tidegate.dev/stop-revision", "blog-00001");
    let tidegate = Tidegate::start(documents(&[&shop, &Service::new("blog").asleep()])).await;
    tidegate.wait_ready("blog").await;
    let fault = tidegate.wait_condition("Service", "shop", "PagesReady", "False").await;
    assert_eq!(fault["reason"], "StopRevisionMissing");
    tidegate.wait_status_and_reason("shop", (503, "Stopped")).await;
}
