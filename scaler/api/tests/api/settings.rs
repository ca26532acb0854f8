//! Reading the settings, and the host names that they give.

use std::collections::BTreeMap;

use tidegate_api::{FeatureGate, Settings};

use crate::{settings, yaml};

fn strings(text: &str) -> BTreeMap<String, String> {
    serde_json::from_value(yaml(text)).unwrap()
}

#[test]
fn values_may_be_quoted_or_not() {
    let quoted = settings(
        "{min-scale: '2', enable-scale-to-zero: 'false', multi-container: Disabled, registries-skipping-tag-resolving: 'a, b'}",
    );
    assert_eq!(
        quoted,
        settings(
            "{min-scale: 2, enable-scale-to-zero: false, multi-container: false, registries-skipping-tag-resolving: [a, b]}"
        )
    );
    assert_eq!(quoted.autoscaler.min_scale, 2);
    assert!(!quoted.features.allows(FeatureGate::MultiContainer));
}

#[test]
fn nested_keys_mean_the_dotted_key() {
    for (nested, dotted) in [
        ("logging: {enable-request-log: true}", "logging.enable-request-log: true"),
        (
            "{logging: {enable-request-log: true}, logging.enable-request-log: 'true'}",
            "logging.enable-request-log: true",
        ),
        (
            "kubernetes: {podspec-hostpid: enabled, podspec-affinity: null}",
            "kubernetes.podspec-hostpid: enabled",
        ),
        (
            "domains: {a: {test: {selector: {example: {com/tier: web}}}, b.test: {selector: {}}}}",
            "domains: {a.test: {selector: {example.com/tier: web}}, a.b.test: {selector: {}}}",
        ),
    ] {
        assert_eq!(settings(nested), settings(dotted), "{nested}");
        assert_ne!(settings(nested), Settings::default(), "{nested}");
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_key_and_a_fix() {
    for (text, key, advice) in [
        ("stable-windw: 6s", "stable-windw", "\"stable-window\""),
        ("stable-window: 60", "stable-window", "30s"),
        ("max-non-active-revisions: none", "max-non-active-revisions", "disabled"),
        ("{min-scale: 3, max-scale: 2}", "min-scale", "max-scale"),
        ("revision-timeout-seconds: 601", "revision-timeout-seconds", "max-revision-timeout-seconds"),
        ("domain: 'http://example.com'", "domain", "example.com"),
        ("domain-template: '{{if .Name}}a{{end}}'", "domain-template", "{{.Name}}"),
        ("tag-template: '{{.Name}}'", "tag-template", "{{.Tag}}"),
        ("domains: {example.com: {app: a}}", "domains[example.com]", "selector"),
        ("logging: {enable-requst-log: true}", "logging.enable-requst-log", "logging.enable-request-log"),
        ("logging: {enable-request-log: often}", "logging.enable-request-log", "true"),
        ("stable-window: {seconds: 6}", "stable-window", "a single value"),
        (
            "{logging: {enable-request-log: true}, logging.enable-request-log: false}",
            "logging.enable-request-log",
            "remove one",
        ),
        ("shared-gateway: web", "shared-gateway", "a Gateway as NAMESPACE/NAME"),
    ] {
        let errors = Settings::from_document(yaml(text).as_object().unwrap()).unwrap_err().errors;
        assert!(
            matches!(&errors[..], [one] if one.path == key && one.fix.contains(advice)),
            "{text}: {errors:?}"
        );
    }
}

#[test]
fn templates_make_host_names() {
    let none = BTreeMap::new();
    let plain = Settings::default().network;
    assert_eq!(
        plain.host("app", "team", Some("next"), &none, &none, "example.com").unwrap(),
        "next-app.team.example.com"
    );
    assert!(plain.host(&"a".repeat(60), "team", Some("next"), &none, &none, "example.com").is_err());

    let custom = settings(r#"domain-template: '{{ .Name }}.{{index .Labels "zone"}}.{{.Domain}}'"#).network;
    assert_eq!(
        custom.host("app", "team", None, &strings("zone: eu"), &none, "example.com").unwrap(),
        "app.eu.example.com"
    );
    assert!(custom.host("app", "team", None, &none, &none, "example.com").is_err());
}

#[test]
fn the_most_specific_selector_chooses_the_domain() {
    let network = settings(
        "{domain: rest.test, domains: {b.test: {selector: {tier: web}}, a.test: {selector: {tier: web}},
                                       c.test: {selector: {tier: web, zone: eu}}}}",
    )
    .network;
    assert_eq!(network.domain_for(&strings("{zone: eu}")), "rest.test");
    assert_eq!(network.domain_for(&strings("{tier: web}")), "a.test");
    assert_eq!(network.domain_for(&strings("{tier: web, zone: eu}")), "c.test");
}
