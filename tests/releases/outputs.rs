//! What programs read: metrics, the access log, and the output of `-o json`.

use serde_json::Value;

use crate::harness::{Certificate, Setup, Tidegate, eventually};
use crate::release::{Facts, Release, descendants};

/// Runs the release's `apps.yaml`, with one cold start and one refusal, so that no output is empty.
async fn run_with_traffic(release: &Release) -> Tidegate {
    // This socket is bound but does not listen, so the Ingress `down` counts a failed connection.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let down =
        include_str!("unreachable.yaml").replace("PORT", &closed.local_addr().unwrap().port().to_string());
    let tidegate = Setup::new()
        .program(&release.program)
        .app(release.read("apps.yaml"))
        .file("apps/down.yaml", down)
        .file("apps/tls.yaml", Certificate::new(&["shop.test"]).secret("tls"))
        .settings("{certificates: default/tls, logging.enable-request-log: true}")
        .args(&["--log-format", "json"])
        .start()
        .await;
    tidegate.wait_ready("shop").await;
    let (shop, down) = tokio::join!(tidegate.get("shop", "/"), tidegate.get("down.test", "/"));
    assert_eq!([shop.status.is_success(), down.status.is_server_error()], [true; 2], "{shop:?} {down:?}");
    tidegate.wait_log("cold start").await;
    let counted = async || (tidegate.metric("tidegate_requests_total", &[]).await == 2.0).then_some(());
    eventually("tidegate_requests_total to count both requests", counted).await;
    tidegate
}

#[tokio::test]
async fn every_metric_still_has_its_name_type_and_labels() {
    for release in Release::all() {
        let tidegate = run_with_traffic(&release).await;
        let page = tidegate.admin("/metrics").await.text();
        let mut facts = Facts::new();
        for declaration in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
            let (name, kind) = declaration.split_once(' ').unwrap();
            facts.insert(format!("{name}: is a {kind}"));
            let series = page.lines().filter_map(|line| line.strip_prefix(name));
            for labels in series.filter_map(|rest| rest.trim_start_matches("_count").strip_prefix('{')) {
                let names = labels.split(',').filter_map(|pair| pair.split_once('='));
                facts.extend(names.map(|(label, _)| format!("{name}: has the label {label}")));
            }
        }
        release.assert_still_true("metrics.txt", &facts);
    }
}

#[tokio::test]
async fn every_json_key_is_still_there_with_its_type() {
    for release in Release::all() {
        let tidegate = run_with_traffic(&release).await;
        let json = |command: &str| -> Value { serde_json::from_str(&release.run(command).0).unwrap() };
        let query = |command: &str| json(&format!("{command} -o json --admin {}", tidegate.admin_address));
        eventually(".apps[].revisions[].requests to have a figure", async || {
            let revision = &query("why shop")["apps"][0]["revisions"][0];
            revision["requests"][0].is_number().then_some(())
        })
        .await;

        let mut facts = keys("status", &query("status"));
        facts.extend(keys("why", &query("why shop")));
        facts.extend(keys("migrate", &json("migrate -o json apps.yaml ignored-annotations.yaml")));
        let request = eventually("the access log", async || {
            let logs = tidegate.logs();
            let mut lines = logs.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["status"] == 200)
        });
        facts.extend(keys("access log", &request.await));
        release.assert_still_true("json-keys.txt", &facts);
    }
}

fn keys(source: &str, document: &Value) -> Facts {
    let mut facts = Facts::new();
    for (path, value) in descendants("", document) {
        let kind = match value {
            Value::Null => continue,
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "list",
            Value::Object(_) => "map",
        };
        facts.insert(format!("{source}: {path} is a {kind}"));
    }
    facts
}
