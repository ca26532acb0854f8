//! Headless Chromium as the client.

use serde_json::json;
use tidegate_proto::{EdgeSettings, GatewaySettings, Route, RouteId, Update};

use super::kit::{App, Standalone, offered, route};
use crate::harness::{Browser, Certificate, host};

/// Sends a message that is larger than any window, and notes the length of its echo.
const ECHO: &str = "window.socket = new WebSocket(`wss://${location.host}/ws`);
    socket.onopen = () => socket.send('x'.repeat(3e6));
    socket.onmessage = message => { window.echoed = message.data.length; socket.close(); };";

/// Starts uploads one after another, so that their number changes while each of them is running.
const UPLOADS: &str = "Promise.all([...Array(20).keys()].map(async turn => {
    await new Promise(resolve => setTimeout(resolve, 10 * turn));
    const response = await fetch('/', {method: 'POST', body: new Blob([new Uint8Array(4e6)])});
    return (await response.json()).body_bytes;
})).then(sizes => window.sizes = sizes, error => window.sizes = `${error}`)";

/// Loads a page of the app over TLS. Chromium opens a WebSocket over HTTP/2 only on a connection that it already has.
async fn visit(app: &App) -> (Standalone, Browser) {
    let certificate = Certificate::new(&[&host("app")]);
    let mut gateway = Standalone::start(&["--tls-listen", "127.0.0.1:0"]).await;
    gateway.set("app", app.pool()).await;
    let route = Route { certificates: vec![offered(&certificate)], ..route("app", "app") };
    let routes = [(RouteId::new("app"), Some(route))].into();
    let settings = Some(GatewaySettings {
        gateway_addresses: Vec::new(),
        max_held_total: 10,
        access_log: true,
        edge: EdgeSettings::default(),
        tracing: None,
    });
    gateway.update(Update { routes, settings, ..Update::default() }).await;
    let port = gateway.process.listener("tls").await.port();

    let mut browser = Browser::start().await;
    browser.call("Security.setIgnoreCertificateErrors", json!({"ignore": true})).await;
    browser.call("Page.navigate", json!({"url": format!("https://{}:{port}/", host("app"))})).await;
    browser.wait_for("location.protocol == 'https:' && document.readyState == 'complete'").await;
    (gateway, browser)
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn a_browser_opens_its_websocket_over_http2() {
    let app = App::start().await;
    let (gateway, mut browser) = visit(&app).await;
    browser.call("Runtime.evaluate", json!({"expression": ECHO})).await;
    assert_eq!(browser.wait_for("window.echoed").await, 3_000_000);

    let line = gateway.wait_log("/ws").await;
    assert!(line.contains("HTTP/2.0") && line.contains("status=101"), "{line}");
    browser.call("Browser.close", json!({})).await;
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn a_browsers_overlapping_uploads_all_arrive() {
    let app = App::start().await;
    let (_gateway, mut browser) = visit(&app).await;
    browser.call("Runtime.evaluate", json!({"expression": UPLOADS})).await;
    assert_eq!(browser.wait_for("window.sizes").await, json!(vec![4_000_000; 20]));
    browser.call("Browser.close", json!({})).await;
}
