//! The committed CRDs, the reference of plugin types, and the chart's version and schema, match the code.
//! `conf/generate --check` covers `install.yaml`, for which it needs helm.

#![cfg(test)]

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;
use tidegate_api::Settings;

#[test]
fn the_charts_crds_are_those_of_the_types() {
    let output = Command::new(env!("CARGO_BIN_EXE_tidegate")).arg("crds").output().unwrap();
    let (_notice, committed) =
        include_str!("../conf/helm/tidegate/files/crds.yaml").split_once('\n').unwrap();
    assert!(output.stdout == committed.as_bytes(), "the CRDs are out of date: run conf/generate");
}

#[test]
fn the_reference_of_plugin_types_is_that_of_the_registry() {
    let output = Command::new(env!("CARGO_BIN_EXE_tidegate")).arg("plugin-types").output().unwrap();
    let (_notice, committed) = include_str!("../docs/reference/plugin-types.md").split_once('\n').unwrap();
    assert!(
        output.stdout == committed.as_bytes(),
        "docs/reference/plugin-types.md is out of date: run conf/generate"
    );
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

#[test]
fn the_charts_schema_has_exactly_the_settings_that_exist_both_dotted_and_nested() {
    let schema: Value =
        serde_json::from_str(include_str!("../conf/helm/tidegate/values.schema.json")).unwrap();
    let (mut top_level, mut nested) = (BTreeSet::new(), BTreeSet::new());
    for (key, property) in schema["properties"]["settings"]["properties"].as_object().unwrap() {
        match property["properties"].as_object() {
            Some(members) => nested.extend(members.keys().map(|member| format!("{key}.{member}"))),
            None => {
                top_level.insert(key.as_str());
            }
        }
    }
    let hint = "bring `settings` in conf/helm/tidegate/values.schema.json up to date";
    assert_eq!(top_level, Settings::keys().chain(["_example"]).collect(), "{hint}");
    assert_eq!(
        nested,
        Settings::keys().filter(|key| key.contains('.')).map(String::from).collect(),
        "{hint}"
    );
}
