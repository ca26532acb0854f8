//! The scaler's metrics, and the docs, alerts and Grafana dashboard that refer to them.

use std::collections::BTreeSet;

use crate::harness::{Service, Tidegate, documents, eventually};

const DOCS: &str = include_str!("../../../docs/reference/metrics.md");

/// The name, type and labels in each row of a page of the docs.
fn rows(text: &str) -> impl Iterator<Item = [String; 3]> {
    let rows = text.lines().filter(|line| line.starts_with("| `tidegate_"));
    rows.map(|row| [1, 2, 3].map(|cell| row.split('|').nth(cell).unwrap().trim().replace('`', "")))
}

#[tokio::test]
async fn the_docs_list_exactly_the_scalers_metrics() {
    let tidegate =
        Tidegate::start(Service::new("shop").template_annotation("tidegate.dev/sleep", "doze")).await;
    tidegate.wait_log("cold start").await;
    tidegate.wait_metric("tidegate_dozing_pods", 1).await;
    let page = tidegate.admin("/metrics").await.text();
    let row = |declaration: &str| {
        let (name, kind) = declaration.split_once(' ').unwrap();
        let sample = page.lines().find(|line| line.starts_with(name)).unwrap();
        let labels = sample.split(['{', ',']).filter_map(|pair| Some(pair.split_once('=')?.0));
        [name.into(), kind.into(), Vec::from_iter(labels.filter(|label| *label != "le")).join(", ")]
    };
    let section = |title| DOCS.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let mut exported: BTreeSet<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(row).collect();
    exported.retain(|[name, ..]| !rows(section("Gateway")).any(|row| row[0] == *name));
    assert_eq!(exported, rows(section("Scaler")).collect());
}

#[test]
fn the_alerts_and_the_grafana_dashboard_use_only_metrics_that_exist() {
    let known: BTreeSet<_> = rows(DOCS).map(|[name, ..]| name).collect();
    for file in [
        include_str!("../../../conf/helm/tidegate/files/alerts.yaml"),
        include_str!("../../../conf/helm/tidegate/files/grafana.json"),
    ] {
        let words = file.split(|c: char| c != '_' && !c.is_ascii_alphabetic());
        let used: BTreeSet<_> = words.filter(|word| word.starts_with("tidegate_")).collect();
        assert!(used.len() > 5);
        for name in used {
            let family = ["_bucket", "_sum", "_count"].iter().find_map(|part| name.strip_suffix(part));
            assert!(known.contains(family.unwrap_or(name)), "{name}");
        }
    }
}

#[tokio::test]
async fn only_sleep_saves_pod_seconds_and_a_deleted_apps_series_are_removed() {
    let (awake, asleep) = (Service::new("awake").scaling("min-scale", 2), Service::new("asleep").asleep());
    let tidegate = Tidegate::start(documents(&[&awake, &asleep])).await;
    tidegate.wait_metric("tidegate_ready_pods", 2).await;
    let metric = async |name, service| tidegate.metric(name, &[("service", service)]).await;
    let saved = "tidegate_saved_pod_seconds_total";
    eventually("a second of sleep", async || (metric(saved, "asleep").await >= 1.0).then_some(())).await;
    assert_eq!([metric(saved, "awake").await, metric("tidegate_desired_pods", "awake").await], [0.0, 2.0]);

    tidegate.edit(asleep).await;
    let gone = async || (!tidegate.admin("/metrics").await.text().contains("awake-00001")).then_some(());
    eventually("the series to go", gone).await;
}
