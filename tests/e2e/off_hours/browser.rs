//! The built-in pages in headless Chromium.

use serde_json::json;

use super::schedules::{hours_from, minute_after};
use super::waiting::WAITING_PAGE;
use crate::gateway::kit::StartGate;
use crate::harness::{Browser, Service, Setup, documents, host};

const FETCHED_NOTHING: &str = "!performance.getEntriesByType('resource').length";

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn the_pages_are_legible_in_light_and_dark_and_the_waiting_page_reloads_into_the_app() {
    let start_gate = StartGate::new();
    let closed = Service::new("shop").annotation("tidegate.dev/open-hours", hours_from(minute_after(7200)));
    let apps = documents(&[
        &closed,
        &start_gate.service("wiki").scaling("max-scale", 1).annotation(WAITING_PAGE, true),
    ]);
    let tidegate = Setup::new().settings("waiting-page-delay: 100ms").app(apps).start().await;
    tidegate.wait_ready("wiki").await;
    tidegate.wait_status_and_reason("shop", (503, "Stopped")).await;
    let url = |name, rest| format!("http://{}:{}{rest}", host(name), tidegate.address.port());
    let mut browser = Browser::start().await;

    browser.call("Page.navigate", json!({"url": url("shop", "/")})).await;
    browser.wait_for("/shop is closed\\.\\s+It reopens on /.test(document.body.innerText)").await;
    browser.assert_legible("closed", 1000).await;
    browser.wait_for(FETCHED_NOTHING).await;

    browser.call("Page.navigate", json!({"url": url("wiki", "/plain?a=b")})).await;
    let reloaded = "performance.getEntriesByType('navigation')[0].type == 'reload'";
    browser.wait_for(&format!("{reloaded} && location.search == '?a=b'")).await;

    let deep = url("wiki", "/a/b?c=d%20e#f");
    browser.call("Page.navigate", json!({"url": deep})).await;
    browser.wait_for("document.title == 'wiki is starting.'").await;
    browser.assert_legible("starting", 1000).await;
    browser.wait_for(FETCHED_NOTHING).await;
    start_gate.let_one_through().await;
    assert_eq!(
        browser.wait_for("JSON.parse(document.querySelector('pre').innerText).uri").await,
        "/a/b?c=d%20e"
    );
    assert_eq!(browser.wait_for("location.href").await, deep);
    browser.call("Browser.close", json!({})).await;
}
