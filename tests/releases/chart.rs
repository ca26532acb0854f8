//! The chart's values, through `helm template`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::release::{Facts, Release, descendants, output_of};

#[test]
#[ignore = "needs helm"]
fn every_value_still_has_its_effect() {
    for release in Release::all() {
        release.assert_still_true("chart.txt", &effects(&release, &release.chart));
    }
}

/// `helm upgrade --reuse-values` renders the new chart with the old chart's defaults in place of its own, so every
/// value that has been added since is missing.
#[test]
#[ignore = "needs helm"]
fn the_chart_works_with_reused_values() {
    for release in Release::all() {
        let folder = tempfile::tempdir().unwrap();
        let chart = folder.path().join("tidegate");
        output_of(Command::new("cp").arg("--recursive").arg(&release.chart).arg(&chart));
        fs::write(chart.join("values.yaml"), release.read("default-values.yaml")).unwrap();
        release.assert_still_true("chart.txt", &effects(&release, &chart));
    }
}

/// How the objects differ between the release's default values and its `changed-values.yaml`.
fn effects(release: &Release, chart: &Path) -> Facts {
    let [before, after] =
        ["default-values.yaml", "changed-values.yaml"].map(|values| render(chart, &release.path(values)));
    let mut facts = Facts::new();
    for old in &before {
        if !after.iter().any(|new| name(new) == name(old)) {
            facts.insert(format!("{}: is left out", name(old)));
        }
    }
    for new in &after {
        let changes = match before.iter().find(|old| name(old) == name(new)) {
            Some(old) => &fields(new) - &fields(old),
            None => ["is added".into()].into_iter().chain(labels(new)).collect(),
        };
        facts.extend(changes.iter().map(|change| format!("{}: {change}", name(new))));
    }
    facts
}

fn render(chart: &Path, values: &Path) -> Vec<Value> {
    let mut helm = Command::new("helm");
    helm.args(["template", "tidegate", "--namespace", "tidegate-system", "--kube-version", "1.30.0"]);
    let (manifests, _) = output_of(helm.arg(chart).arg("--values").arg(values));
    let documents = manifests.split("\n---\n").map(|text| serde_saphyr::from_str::<Value>(text).unwrap());
    documents.filter(Value::is_object).collect()
}

fn name(object: &Value) -> String {
    format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

/// One fact for each scalar. Each line of a multi-line string is a fact of its own, so that a line added to the
/// settings document does not count as a change.
fn fields(object: &Value) -> Facts {
    let mut facts = Facts::new();
    for (path, value) in descendants("", object) {
        let text = match value {
            Value::Array(_) | Value::Object(_) => continue,
            Value::String(text) => text.clone(),
            scalar => scalar.to_string(),
        };
        facts.extend(text.lines().map(|line| format!("{path} has {line}")));
    }
    facts
}

fn labels(object: &Value) -> impl Iterator<Item = String> {
    fields(object).into_iter().filter(|field| field.starts_with(".metadata.labels."))
}
