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
        ("load-balance", "ewma"),
    ];
    let with_snippet =
        [&guarded[..], &[("configuration-snippet", "access_by_lua_file /check.lua;")]].concat();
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
        report.assert_remark(name, "auth-url", "supported", "");
        report.assert_remark(name, "whitelist-source-range", "supported", "");
        report.assert_remark(name, "rewrite-target", "different", "expressions");
        report.assert_remark(name, "proxy-buffering", "supported", "");
        report.assert_remark(name, "load-balance", "different", "has no effect");
    }
    report.assert_remark("scripted", "configuration-snippet", "refused", "access_by_lua_file");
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

#[test]
fn what_only_the_whole_set_or_the_settings_show_is_refused_with_its_remedy() {
    let mut unread = ingress("unread", "/unread", &[]);
    unread["metadata"]["annotations"] = json!({"traefik.ingress.kubernetes.io/router.middlewares": "sign-in", "traefik.ingress.kubernetes.io/router.priority": "1"});
    let mut bare = ingress("bare", "/bare", &[]);
    bare["spec"]["tls"] = json!([{"hosts": ["web.example.com"]}]);
    let mut stranger = ingress("stranger", "/", &[]);
    stranger["metadata"]["namespace"] = "other".into();
    let mut internal = super::service("internal", json!({"image": "app"}));
    internal["metadata"]["annotations"] = json!({"run.googleapis.com/ingress": "internal"});
    let report = Report::for_objects(&[unread, bare.clone(), stranger, internal]);
    report.assert_remark("unread", "router.middlewares", "refused", "would be open");
    report.assert_remark("bare", "spec.tls[0", "refused", "default-certificate");
    report.assert_remark("stranger", "spec", "refused", "shared-hosts");
    report.assert_remark("internal", "run.googleapis.com/ingress", "refused", "cluster-local");

    let spec = json!({"type": "ExternalName", "externalName": "nas.example.com"});
    let external = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "namespace": "team"}, "spec": spec});
    let file = json_lines(&[bare, external]);
    let files = [
        ("all.json", &*file),
        ("own.yaml", "external-backends: nas.example.com\ndefault-certificate: edge/wildcard"),
    ];
    assert!(tidegate(&files, "migrate all.json").stdout.contains("external-backends"));
    assert_eq!(tidegate(&files, "migrate all.json --settings own.yaml").code, Some(0));
}

#[test]
fn ingress_nginxs_config_map_becomes_settings_and_default_plugins() {
    let config = |data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ingress-nginx-controller", "namespace": "edge"}, "data": data});
    let report = Report::for_objects(&[config(json!({
        "whitelist-source-range": "192.0.2.0/24, 10.0.0.1", "global-auth-url": "http://auth.test/verify",
        "use-forwarded-headers": "true", "proxy-real-ip-cidr": "10.0.0.0/8", "hsts-max-age": "60", "enable-brotli": "true",
    }))]);
    let expected = json!({
        "default-plugins": "tidegate-system/ingress-nginx-controller-source-ranges, tidegate-system/ingress-nginx-controller-forward-auth",
        "trusted-proxies": "10.0.0.0/8", "hsts-max-age": "60", "hsts-include-subdomains": "true",
        "compression": true, "compression-encodings": "br, gzip",
    });
    assert_eq!(report.0["settings"], expected);
    assert_eq!(report.0["manifests"][1]["spec"]["config"], json!({"allow": ["192.0.2.0/24", "10.0.0.1"]}));
    for (key, value) in [
        ("whitelist-source-range", "the office"),
        ("use-forwarded-headers", "true"),
        ("http-snippet", "deny all;"),
        ("block-user-agents", "~*bot"),
    ] {
        Report::for_objects(&[config(json!({key: value}))]).assert_remark(
            "ingress-nginx-controller",
            key,
            "refused",
            "",
        );
    }
}
