//! Other projects' objects are read with no schema, so a value of any shape must give a report that can be trusted.

#![cfg(test)]

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};
use tidegate_api::Settings;
use tidegate_migrate::{Input, Report, review};

fn sample() -> Value {
    let (documents, errors) =
        tidegate_manifest::survey(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sample.yaml")]);
    assert!(errors.is_empty());
    documents.into_iter().map(|document| document.json).collect()
}

fn report_on(objects: &Value) -> Report {
    review(&Vec::from_iter(objects.as_array().unwrap().iter().cloned().map(Input::stored)), "knative-serving")
}

/// The JSON pointers of all that is inside `value`.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(map) => map.iter().map(|(key, child)| (format!("{at}/{key}"), child)).collect(),
        Value::Array(list) => {
            list.iter().enumerate().map(|(index, child)| (format!("{at}/{index}"), child)).collect()
        }
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(at, child)| [vec![at.clone()], pointers(child, &at)].concat()).collect()
}

/// Fails unless `tidegate check` would read what is printed.
fn load_printed(report: &Report) -> Result<(), String> {
    let text: String = report.manifests.iter().map(|object| format!("---\n{object}\n")).collect();
    tidegate_manifest::parse(&format!("# printed\n{text}"), "printed.yaml", &Settings::default())
        .map(drop)
        .map_err(|errors| errors.to_string())
}

#[test]
fn the_whole_sample_is_carried_over() {
    let report = report_on(&sample());
    assert!(report.is_clear(), "{report:#?}");
    assert_eq!(load_printed(&report), Ok(()));
    let plugins_of = |name: &str| {
        let route = report
            .manifests
            .iter()
            .find(|object| object["kind"] == "HTTPRoute" && object["metadata"]["name"] == name);
        route.unwrap()["metadata"]["annotations"]["tidegate.dev/plugins"].clone()
    };
    assert_eq!(plugins_of("wiki"), "staff-source-ranges, staff-forward-auth, staff-jwt");
    assert_eq!(plugins_of("shop"), "callers-any-of");
    assert_eq!(plugins_of("edge-https-redirect"), Value::Null);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 500, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_clear_report_prints_only_valid_objects(
        place: Index,
        junk in select(vec![json!(null), json!(true), json!(-1), json!(""), json!("é */"), json!([]), json!([7]), json!({"a": {}})]),
    ) {
        let mut objects = sample();
        let pointer = place.get(&pointers(&objects, "")).clone();
        *objects.pointer_mut(&pointer).unwrap() = junk;
        let report = report_on(&objects);
        if report.is_clear() {
            prop_assert_eq!(load_printed(&report), Ok(()), "{}", pointer);
        }
    }
}
