//! Headless Chromium, for the tests of the dashboard and the built-in pages.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio_tungstenite::{WebSocketStream, client_async};

use super::{eventually, soon};

/// A script that returns whether the page fits the window's width, and the relative luminances of its background
/// and of a paragraph, which is its faintest text.
const MEASURE_PAGE: &str = r"(() => {
    const linear = value => ((value / 255 + 0.055) / 1.055) ** 2.4;
    const luminance = colour => colour.match(/\d+/g).slice(0, 3)
        .reduce((sum, value, index) => sum + linear(value) * [0.2126, 0.7152, 0.0722][index], 0);
    const style = selector => getComputedStyle(document.querySelector(selector));
    return [[...document.querySelectorAll('html, td')].every(box => box.scrollWidth <= box.clientWidth),
        luminance(style('body').backgroundColor), luminance(style('p').color)];
})()";

/// One tab, driven over the DevTools protocol.
pub struct Browser {
    socket: WebSocketStream<TcpStream>,
    session: Value,
    last_call_id: u64,
    _process: Child,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let profile = TempDir::new().unwrap();
        let process = Command::new("chromium")
            .args([
                "--headless",
                "--no-sandbox",
                "--disable-gpu",
                "--remote-debugging-port=0",
                "--no-first-run",
            ])
            .args(["--disable-background-networking", "--disable-component-update", "--no-proxy-server"])
            .arg("--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("this test needs `chromium` on PATH; on Debian, apt-get install chromium");
        let (address, path) = eventually("Chromium's DevTools port", async || {
            let text = fs::read_to_string(profile.path().join("DevToolsActivePort")).ok()?;
            let (port, path) = text.split_once('\n')?;
            Some((SocketAddr::from(([127, 0, 0, 1], port.parse().ok()?)), path.to_owned()))
        })
        .await;
        let stream = TcpStream::connect(address).await.unwrap();
        let (socket, _) =
            soon("DevTools", client_async(format!("ws://{address}{path}"), stream)).await.unwrap();
        let mut browser =
            Self { socket, session: Value::Null, last_call_id: 0, _process: process, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach).await["sessionId"].take();
        browser
    }

    /// Calls a DevTools method. The result is null if the call fails, which happens when the page reloads meanwhile.
    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_call_id += 1;
        let mut call = json!({"id": self.last_call_id, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.socket.send(call.to_string().into()).await.unwrap();
        loop {
            let message = soon(method, self.socket.next()).await.unwrap().unwrap();
            let mut message: Value = serde_json::from_slice(&message.into_data()).unwrap();
            if message["id"] == self.last_call_id {
                return message["result"].take();
            }
        }
    }

    /// Evaluates a script until it gives something other than null or false.
    pub async fn wait_for(&mut self, script: &str) -> Value {
        eventually(script, async || {
            let mut result =
                self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true})).await;
            Some(result["result"]["value"].take()).filter(|value| !value.is_null() && *value != false)
        })
        .await
    }

    pub async fn on_dashboard(admin: SocketAddr) -> Self {
        let mut browser = Self::start().await;
        browser.call("Page.navigate", json!({"url": format!("http://{admin}/")})).await;
        browser
    }

    /// Waits until an element's text matches a regular expression.
    pub async fn wait_text(&mut self, selector: &str, pattern: &str) {
        let (selector, pattern) = (json!(selector), json!(pattern));
        self.wait_for(&format!("RegExp({pattern}).test(document.querySelector({selector}).innerText)")).await;
    }

    pub async fn click(&mut self, label: &str) {
        let buttons = "[...document.querySelectorAll('button')]";
        self.wait_for(&format!(
            "{buttons}.find(button => button.textContent.includes({})).click() ?? true",
            json!(label)
        ))
        .await;
    }

    /// Replaces the text of a search box, as typing does.
    pub async fn search(&mut self, id: &str, text: &str) {
        self.wait_for(&format!(
            "(box => (box.focus(), box.select(), true))(document.getElementById('{id}'))"
        ))
        .await;
        self.call("Input.insertText", json!({"text": text})).await;
    }

    /// Checks that the page and its cells fit, and that it has WCAG's contrast of 4.5: in light and dark mode at the desktop's
    /// width, and on a phone. Screenshots are left in `target/tmp`.
    pub async fn assert_legible(&mut self, name: &str, desktop_width: u32) {
        for (scheme, width) in [("light", desktop_width), ("dark", desktop_width), ("light", 320)] {
            let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.call("Emulation.setEmulatedMedia", media).await;
            let screen = json!({"width": width, "height": desktop_width * 3 / 5, "deviceScaleFactor": 1, "mobile": false});
            self.call("Emulation.setDeviceMetricsOverride", screen).await;
            let (fits, background, text): (bool, f64, f64) =
                serde_json::from_value(self.wait_for(MEASURE_PAGE).await).unwrap();
            let contrast = (background.max(text) + 0.05) / (background.min(text) + 0.05);
            assert!(fits && contrast >= 4.5, "{name}, {scheme}, {width}: contrast {contrast}");
            assert_eq!(background < text, scheme == "dark");

            let take_screenshot = async || {
                self.call("Page.captureScreenshot", json!({})).await["data"].as_str().map(String::from)
            };
            let png = BASE64_STANDARD.decode(eventually("a screenshot", take_screenshot).await).unwrap();
            fs::write(
                Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{scheme}-{width}.png")),
                png,
            )
            .unwrap();
        }
    }
}
