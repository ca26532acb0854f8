//! What `migrate` reports about Ingresses that were written for ingress-nginx.

use serde_json::{Value, json};

use super::{Report, json_lines, tidegate};

fn ingress(name: &str, path: &str, annotations: &[(&str, &str)]) -> Value {
    let annotations: Value = annotations
        .iter()
        .map(|(key, value)| (format!("nginx.ingress.kubernetes.io/{key}"), *value))
        .collect();
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths = json!([{"path": path, "pathType": "ImplementationSpecific", "backend": backend}]);
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
        "metadata": {"name": name, "namespace": "team", "annotations": annotations},
        "spec": {"ingressClassName": "nginx", "rules": [{"host": "web.example.com", "http": {"paths": paths}}]},
    })
}

#[test]
fn each_annotation_is_listed_once_even_beside_one_that_is_refused() {
    let guarded = [
        ("auth-url", "http://auth.team.svc.cluster.local/check"),
        ("whitelist-source-range", "192.0.2.0/24"),
        ("rewrite-target", "/$2"),
        ("proxy-buffering", "on"),
    ];
    let with_snippet = [&guarded[..], &[("configuration-snippet", "deny all;")]].concat();
    let report = Report::for_objects(&[
        ingress("bare", "/", &[]),
        ingress("guarded", "/api(/|$)(.*)", &guarded),
        ingress("scripted", "/api(/|$)(.*)", &with_snippet),
    ]);
    assert_eq!(
        report.support_levels(),
        [("bare", "supported"), ("guarded", "different"), ("scripted", "refused")]
    );
    for name in ["guarded", "scripted"] {
        report.assert_remark(name, "auth-url", "different", "cookies");
        report.assert_remark(name, "whitelist-source-range", "supported", "");
        report.assert_remark(name, "rewrite-target", "different", "expressions");
        report.assert_remark(name, "proxy-buffering", "different", "has no effect");
    }
    report.assert_remark("scripted", "configuration-snippet", "refused", "blocks the route");
}

#[test]
fn what_would_not_be_served_is_refused() {
    let mut retired = ingress("retired", "/", &[]);
    retired["apiVersion"] = "extensions/v1beta1".into();
    let report = Report::for_objects(&[
        ingress("mistyped", "/", &[("whitelist-source-range", "the office")]),
        ingress("lookahead", "/(?!admin).*", &[("use-regex", "true")]),
        ingress("literal", "/(?!admin).*", &[]),
        retired,
    ]);
    report.assert_remark("mistyped", "whitelist-source-range", "refused", "blocks the route");
    report.assert_remark("lookahead", "paths[0].path", "refused", "look-around");
    report.assert_remark("retired", "apiVersion", "refused", "networking.k8s.io/v1");
    assert_eq!(report.support_levels()[2], ("literal", "supported"));
}

#[test]
fn the_text_has_a_line_for_the_object_and_for_each_annotation() {
    let file = json_lines(&[ingress("web", "/", &[("whitelist-source-range", "192.0.2.0/24")])]);
    let expected = "\
supported  Ingress team/web (web.json:1)
  supported  nginx.ingress.kubernetes.io/whitelist-source-range

1 supported, 0 different, 0 refused
";
    assert_eq!(tidegate(&[("web.json", &file)], "migrate web.json").stdout, expected);
}
