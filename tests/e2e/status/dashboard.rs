//! The dashboard: who may load it, and what it shows in headless Chromium.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::harness::{
    Browser, DEADLINE, Load, Reply, Service, Setup, Tidegate, body, documents, host, open, request,
};

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const ROWS: &str = "[...document.querySelectorAll('tr.app')]";

impl Browser {
    async fn on_dashboard(tidegate: &Tidegate) -> Self {
        let mut browser = Self::start().await;
        browser.call("Page.navigate", json!({"url": format!("http://{}/", tidegate.admin_address)})).await;
        browser
    }

    /// Waits until an element's text matches a regular expression.
    async fn wait_text(&mut self, selector: &str, pattern: &str) {
        let (selector, pattern) = (json!(selector), json!(pattern));
        self.wait_for(&format!("RegExp({pattern}).test(document.querySelector({selector}).innerText)")).await;
    }

    async fn click(&mut self, label: &str) {
        let buttons = "[...document.querySelectorAll('button')]";
        self.wait_for(&format!(
            "{buttons}.find(button => button.textContent.includes({})).click() ?? true",
            json!(label)
        ))
        .await;
    }
}

#[tokio::test]
async fn the_dashboard_is_read_only_and_refuses_a_host_name_that_dns_could_rebind() {
    let tidegate = Tidegate::start(Service::new("shop").asleep()).await;
    tidegate.wait_ready("shop").await;
    let send = async |method, host, path| {
        let request = request(method, host, path).body(body("")).unwrap();
        Reply::read(open(tidegate.admin_address, request).await.unwrap()).await
    };
    for path in ["/", "/main.js", "/overview.json"] {
        let reply = send("GET", "127.0.0.1", path).await;
        assert_eq!(reply.status, 200);
        assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
        assert_eq!(send("GET", "rebound.example", path).await.status, 403);
        assert_eq!(send("POST", "127.0.0.1", path).await.status, 405);
    }
    assert_eq!(send("GET", "prometheus.example", "/metrics").await.status, 200);
    assert_eq!(tidegate.get("127.0.0.1", "/overview.json").await.verdict(), (404, "NoRoute"));
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn the_dashboard_shows_traffic_rollouts_and_wakes_and_never_renders_markup() {
    let shop = Service::new("shop").annotation("serving.knative.dev/rollout-duration", "1h");
    let broken =
        Service::new("broken").container("command", json!(["sh", "-c", format!("echo '{MARKUP}'; exit 1")]));
    let others = documents(&[&broken, &Service::new("wiki").asleep()]);
    let mut tidegate = Tidegate::start(documents(&[&shop, &others])).await;
    tidegate.wait_ready("shop").await;
    tidegate.wait_ready("wiki").await;
    let mut browser = Browser::on_dashboard(&tidegate).await;
    browser.wait_text("#connection", "Live from 1 gateway").await;
    browser.wait_text("#rows", r"wiki\s+default\s+asleep\s+0/0").await;

    let load = Load::start(tidegate.address, &host("shop"), "/?sleep=100", 2);
    tidegate.edit(documents(&[&shop.env("VERSION", 2), &others])).await;
    tidegate.send(request("GET", "wiki", "/").header("user-agent", MARKUP).body(body("")).unwrap()).await;
    browser.wait_text("#rows", r"shop\s+default\s+rolling out\s+[\d.]+\s+\d/\d\s+\d\s+\d\s+9\d / \d").await;
    browser
        .wait_text("#starts", r"wiki-00001\s+[\d.]+ m?s\s+.*<img src=x .*\s+scale write[^]*first byte")
        .await;
    browser.click("broken").await;
    browser.click("shop").await;
    browser
        .wait_text("#rows", r"<img src=x onerror=alert\(1\)>[^]*rollout-duration of 1h[^]*shop-00002")
        .await;
    browser.wait_text("#totals", r"Pod-hours saved\s+[\d.]+\s+[1-9][\d.]* m?s of sleep").await;
    browser
        .wait_for("document.images.length == 1 && document.activeElement.textContent == 'shopdefault'")
        .await;
    browser
        .wait_for("performance.getEntriesByType('resource').every(entry => entry.name.startsWith(origin))")
        .await;
    load.finish().await.assert_flawless();
    browser.assert_legible("dashboard", 1400).await;

    tidegate.stop(Signal::SIGTERM).await;
    browser.wait_text("#connection", "Out of date").await;
    browser.call("Browser.close", json!({})).await;
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn the_dashboard_pages_searches_and_filters_a_thousand_apps() {
    let apps: String =
        (0..1000).map(|n| format!("---\n{}\n", Service::new(&format!("app-{n:03}")).asleep())).collect();
    let mut tidegate = Setup::new().app(apps).spawn();
    tidegate.wait_listening().await;
    let settled = async {
        while tidegate.logs().matches(" is ready at ").count() < 1000 {
            sleep(Duration::from_secs(1)).await;
        }
    };
    // A debug build on a loaded machine needs longer than the usual deadline for a thousand Services.
    timeout(DEADLINE * 10, settled).await.unwrap();
    let mut browser = Browser::on_dashboard(&tidegate).await;
    browser.wait_text("#states", "^1,000 asleep$").await;
    assert_eq!(browser.wait_for(&format!("{ROWS}.length")).await, 50);
    browser.click("Next").await;
    browser.wait_text("#pages", "51–100 of 1,000").await;
    browser.wait_text("#rows", "^app-050").await;

    tidegate.get("app-777", "/").await;
    browser.click("1 awake").await;
    browser
        .wait_for(&format!("{ROWS}.map(row => row.querySelector('button').firstChild.data) == 'app-777'"))
        .await;
    browser.click("1 awake").await;
    browser.wait_for("document.getElementById('search').focus() ?? true").await;
    browser.call("Input.insertText", json!({"text": "app-99"})).await;
    browser.wait_for(&format!("{ROWS}.length == 10")).await;
    assert_eq!(tidegate.command("status").await.unwrap().lines().count(), 1001);
    browser.call("Browser.close", json!({})).await;
}
