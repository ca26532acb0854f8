//! How `migrate` converts Knative's ConfigMaps to settings.

use serde_json::{Value, json};

use super::{Report, config, json_lines, service, tidegate};

fn customized_config_maps() -> [Value; 5] {
    let mut eventing_features = config("features", json!({"multi-container": "disabled"}));
    eventing_features["metadata"]["namespace"] = "knative-eventing".into();
    let domains = json!({
        "_example": "{", "example.com": "", "example.net": "# unused", "staff.example.org": "selector:\n  for: staff",
    });
    [
        config("autoscaler", json!({"_example": "text", "stable-window": "30s", "activator-capacity": "50"})),
        config(
            "network",
            json!({"domainTemplate": "{{.Name}}-{{.Namespace}}.{{.Domain}}", "auto-tls": "Disabled"}),
        ),
        config("domain", domains),
        config("features", Value::Null),
        eventing_features,
    ]
}

#[test]
fn keys_carry_over_and_those_without_an_equivalent_are_named() {
    let report = Report::for_objects(&customized_config_maps());
    let expected = json!({
        "stable-window": "30s",
        "domain-template": "{{.Name}}-{{.Namespace}}.{{.Domain}}",
        "domain": "example.com",
        "domains": {"staff.example.org": {"selector": {"for": "staff"}}},
        "autocreate-cluster-domain-claims": "false",
        "tag-header-based-routing": "disabled",
    });
    assert_eq!(report.0["settings"], expected);
    report.assert_remark("config-autoscaler", "activator-capacity", "different", "no equivalent");
    report.assert_remark("config-network", "auto-tls", "different", "no equivalent");
    report.assert_remark("config-network", "domainTemplate", "supported", "becomes domain-template");
    report.assert_remark("config-domain", "example.net", "different", "example.com is the default");
}

#[test]
fn the_printed_settings_are_accepted_and_the_values_hold_the_same() {
    let files = [("config.json", &*json_lines(&customized_config_maps()))];
    let settings = tidegate(&files, "migrate config.json -o settings").stdout;
    assert!(settings.starts_with("# config-autoscaler: activator-capacity: has no equivalent"), "{settings}");
    let app = service("app", json!({"image": "app"})).to_string();
    let checked = tidegate(&[("s.yaml", &settings), ("app.json", &app)], "check --settings s.yaml app.json");
    assert_eq!(checked.code, Some(0), "{}", checked.stderr);

    let parse = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
    let values = parse(&tidegate(&files, "migrate config.json -o values").stdout);
    assert_eq!(values, json!({"settings": parse(&settings)}));
    assert_eq!(values["settings"], Report::for_objects(&customized_config_maps()).0["settings"]);

    let elsewhere = tidegate(&files, "migrate config.json -o values --knative-namespace other");
    assert!(elsewhere.code == Some(1) && elsewhere.stderr.contains("--knative-namespace"));
}

#[test]
fn a_value_that_cannot_be_used_is_refused_and_the_others_carry_over() {
    let report = Report::for_objects(&[
        config("autoscaler", json!({"stable-window": "soon", "min-scale": "5", "max-scale": "2"})),
        config("defaults", json!({"max-revision-timeout-seconds": "100"})),
        config(
            "network",
            json!({"domain-template": "{{if .Name}}a{{end}}", "autocreate-cluster-domain-claims": "true"}),
        ),
        config("domain", json!({"a b": "", "example.org": "selector: 3", "example.com": "selector: {a: b}"})),
    ]);
    let expected = json!({
        "max-scale": "2",
        "autocreate-cluster-domain-claims": "true",
        "domain": "svc.cluster.local",
        "domains": {"example.com": {"selector": {"a": "b"}}},
    });
    assert_eq!(report.0["settings"], expected);
    report.assert_remark("config-autoscaler", "stable-window", "refused", "soon");
    report.assert_remark("config-autoscaler", "min-scale", "refused", "exceeds max-scale");
    report.assert_remark("config-defaults", "max-revision-timeout-seconds", "refused", "exceeds");
    report.assert_remark("config-network", "domain-template", "refused", "");
    report.assert_remark("config-domain", "a b", "refused", "a domain name");
    report.assert_remark("config-domain", "example.org", "refused", "selector");
}

#[test]
fn a_safeguard_that_would_be_lost_is_refused() {
    for (name, key, value) in [
        ("kourier", "extauthz-host", "auth.example.com:50051"),
        ("network", "external-domain-tls", "Enabled"),
        ("network", "autoTLS", "Enabled"),
        ("deployment", "runtime-class-name", "gvisor: {}"),
    ] {
        let report = Report::for_objects(&[config(name, json!({key: value}))]);
        report.assert_remark(&format!("config-{name}"), key, "refused", "no equivalent");
    }
}
