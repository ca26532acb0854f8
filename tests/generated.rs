//! The committed CRDs and the chart's version are in step with the code. `conf/generate --check` covers
//! `install.yaml`, for which it needs helm.

#![cfg(test)]

use std::process::Command;

#[test]
fn the_charts_crds_are_those_of_the_types() {
    let output = Command::new(env!("CARGO_BIN_EXE_tidegate")).arg("crds").output().unwrap();
    let (_notice, committed) =
        include_str!("../conf/helm/tidegate/files/crds.yaml").split_once('\n').unwrap();
    assert!(output.stdout == committed.as_bytes(), "the CRDs are out of date: run conf/generate");
}

#[test]
fn each_crd_fits_the_annotation_that_kubectl_apply_keeps() {
    for crd in tidegate_api::crds() {
        assert!(crd.to_string().len() < 256 << 10, "{}", crd["metadata"]["name"]);
    }
}

#[test]
fn the_chart_has_the_version_of_the_binary() {
    let chart = include_str!("../conf/helm/tidegate/Chart.yaml");
    for field in ["version", "appVersion"] {
        assert!(chart.contains(&format!("\n{field}: {}\n", env!("CARGO_PKG_VERSION"))), "{field}");
    }
}
