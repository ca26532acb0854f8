//! `tidegate check`, through the binary.

#![cfg(test)]

use std::process::Command;

const APP: &str = "\
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: app
spec:
  template:
    spec:
      containerConcurrency: 5
      containers:
        - image: example.com/app
";

struct Output {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

/// Runs `tidegate check` in a folder that holds `files`.
fn check(files: &[(&str, &str)], arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_tidegate"))
        .arg("check")
        .args(arguments)
        .current_dir(&folder)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[test]
fn a_service_with_only_an_image_passes() {
    let output = check(&[("app.yaml", APP)], &["app.yaml"]);
    assert_eq!((output.code, output.stderr.as_str()), (Some(0), ""));
    assert_eq!(output.stdout, "ok: Service default/app\nchecked 1 object in 1 file: no errors, 0 warnings\n");
}

#[test]
fn a_misspelt_field_is_reported_as_the_manual_shows() {
    let output = check(&[("app.yaml", &APP.replace("Concurrency", "Concurency"))], &["app.yaml"]);
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    assert!(output.stderr.starts_with("app.yaml:8:7: error:"), "{}", output.stderr);
    assert!(include_str!("../docs/reference/manifests.md").contains(&output.stderr), "{}", output.stderr);
}

#[test]
fn a_misspelt_core_kind_is_an_error_and_another_core_kind_is_skipped() {
    let check_kind = |kind: &str| {
        check(&[("a.yaml", &format!("apiVersion: v1\nkind: {kind}\nmetadata:\n  name: db\n"))], &["a.yaml"])
    };
    for (typed, meant) in
        [("SERVICE", "Service"), ("Services", "Service"), ("Secrets", "Secret"), ("Configmap", "ConfigMap")]
    {
        let output = check_kind(typed);
        assert_eq!(output.code, Some(1), "{typed}");
        assert!(output.stderr.contains(&format!("did you mean {meant:?}?")), "{}", output.stderr);
    }
    assert_eq!(check_kind("ServiceAccount").code, Some(0));
}

#[test]
fn one_run_reports_the_errors_of_every_file() {
    let files = [("a.yaml", &*APP.replace(": 5", ": -5")), ("b.json", "{\n\"kind\": ]"), ("c.yaml", APP)];
    let output = check(&files, &[".", "absent.yaml"]);
    assert_eq!(output.code, Some(1));
    for location in ["a.yaml:8:7: error", "b.json:1:1: error", "absent.yaml: error: cannot be read"] {
        assert!(output.stderr.contains(location), "{location}: {}", output.stderr);
    }
}

#[test]
fn warnings_and_unrelated_kinds_are_named_but_pass() {
    let app = APP.replace("name: app", "name: app\n  annotations: {serving.knative.dev/stoped: 'true'}");
    let output =
        check(&[("all.yaml", &format!("{app}---\napiVersion: v1\nkind: ServiceAccount\n"))], &["all.yaml"]);
    assert_eq!(output.code, Some(0));
    for words in
        ["all.yaml:5:17: warning", "\"serving.knative.dev/stopped\"", "all.yaml:13:1: note: ServiceAccount"]
    {
        assert!(output.stderr.contains(words), "{words}: {}", output.stderr);
    }
}

#[test]
fn the_settings_decide_what_passes() {
    let run =
        |settings| check(&[("app.yaml", APP), ("s.yaml", settings)], &["--settings", "s.yaml", "app.yaml"]);
    assert_eq!(run("container-concurrency-max-limit: 5").code, Some(0));
    assert!(run("container-concurrency-max-limit: 4").stderr.starts_with("app.yaml:8:7: error"));
    assert!(run("container-concurrency-max-limit: few").stderr.starts_with("s.yaml:1:1: error"));
}

const PLUGIN: &str = "\
apiVersion: tidegate.dev/v1
kind: Plugin
metadata:
  name: office
spec:
  type: source-ranges
  config:
    allow:
      - 192.0.2.0/24
      - 198.51.100.7
";

#[test]
fn a_mistake_in_a_plugin_is_an_error_at_its_line_and_column() {
    assert_eq!(check(&[("p.yaml", PLUGIN)], &["p.yaml"]).stderr, "");
    for (written, mistake, expected) in [
        (
            "allow",
            "alow",
            "p.yaml:8:5: error: spec.config.alow: there is no such key\n  fix: did you mean allow?",
        ),
        ("100.7", "100.777", "p.yaml:10:9: error: spec.config.allow[1]: "),
        ("source-ranges", "source-range", "p.yaml:6:3: error: spec.type: there is no plugin type"),
        ("  type: source-ranges\n", "", "p.yaml:5:1: error: spec.type: missing field"),
        ("config", "configs", "p.yaml:7:3: error: spec.configs: unknown field"),
        ("/v1", "/v1alpha1", "p.yaml:1:1: error: apiVersion: a Plugin is not served as"),
        ("kind: Plugin", "kind: Plugins", "p.yaml:2:1: error: kind: unknown kind"),
        ("office", "Office", "p.yaml:4:3: error: metadata.name: invalid value"),
    ] {
        let output = check(&[("p.yaml", &PLUGIN.replace(written, mistake))], &["p.yaml"]);
        assert_eq!(output.code, Some(1), "{mistake}");
        assert!(output.stderr.starts_with(expected), "{}", output.stderr);
    }
}

#[test]
fn a_malformed_reference_is_an_error_and_one_that_the_files_do_not_satisfy_a_warning() {
    let ingress = "apiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata:\n  name: app\n\
                   spec: {defaultBackend: {service: {name: app, port: {number: 80}}}}";
    for object in [APP, ingress] {
        for (annotation, code, expected) in [
            ("tidegate.dev/plugins: office", 0, ""),
            ("tidegate.dev/plugins: 'office, ofice'", 0, "no Plugin default/ofice, and the route is blocked"),
            ("tidegate.dev/plugins: other/office", 1, "Plugins in this object's own namespace"),
            ("tidegate.dev/plugin: office", 1, "did you mean \"tidegate.dev/plugins\"?"),
        ] {
            let text =
                object.replacen("name: app", &format!("name: app\n  annotations:\n    {annotation}"), 1);
            let output = check(&[("app.yaml", &text), ("p.yaml", PLUGIN)], &["app.yaml", "p.yaml"]);
            assert_eq!(output.code, Some(code), "{}", output.stderr);
            assert_eq!(output.stderr.matches("app.yaml:6:5: ").count(), usize::from(!expected.is_empty()));
            assert!(output.stderr.contains(expected), "{}", output.stderr);
        }
    }
}

#[test]
fn an_extension_ref_and_a_plugins_secret_are_checked_too() {
    let text = "\
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - filters:
        - type: ExtensionRef
          extensionRef: {group: tidegate.dev, kind: Plugin, name: staf}
        - type: ExtensionRef
          extensionRef: {group: example.com, kind: Filter, name: staff}
---
apiVersion: tidegate.dev/v1
kind: Plugin
metadata: {name: staff}
spec:
  type: basic-auth
  config:
    secretRef: {name: users}
---
apiVersion: v1
kind: Secret
metadata: {name: users}
stringData: {auth: 'ada:plain text'}
";
    let output = check(&[("all.yaml", text)], &["all.yaml"]);
    assert_eq!(output.code, Some(1));
    for words in [
        "all.yaml:6:7: error: spec.rules[0]: ",
        "all.yaml:8:61: warning: spec.rules[0].filters[0].extensionRef.name: these files have no Plugin",
        "did you mean \"staff\"?",
        "all.yaml:10:11: warning: spec.rules[0].filters[1].extensionRef: it names no kind",
        "all.yaml:18:5: warning: spec.config.secretRef: Secret users has no password hash",
    ] {
        assert!(output.stderr.contains(words), "{words}: {}", output.stderr);
    }
}

#[test]
fn a_folder_without_manifests_is_an_error() {
    let output = check(&[("notes.txt", "")], &["."]);
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains("no .yaml"), "{}", output.stderr);
}

#[test]
fn what_an_api_server_or_the_gateway_would_refuse_in_gateway_api_is_an_error() {
    let route = |rule: &str| {
        format!(
            "{{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {{name: web}}, spec: {{rules: [{rule}]}}}}"
        )
    };
    for (rule, words) in [
        ("{matches: [{path: {type: Prefix, value: /}}]}", "matches[0].path.type: invalid value \"Prefix\""),
        ("{matches: [{method: get}]}", "matches[0].method"),
        ("{matches: [{path: {type: RegularExpression, value: '/(?!a)'}}]}", "spec.rules[0]"),
        ("{timeouts: {request: 1.5s}}", "timeouts.request"),
        ("{backendRefs: [{name: web}]}", "backendRefs[0].port: missing field"),
        ("{backendRefs: [{kind: Bucket, name: web}]}", "cannot be a back end"),
        (
            "{filters: [{type: ExternalAuth, externalAuth: {protocol: GRPC, backendRef: {name: a}}}]}",
            "only over HTTP",
        ),
    ] {
        let output = check(&[("all.yaml", &format!("---\n{}", route(rule)))], &["all.yaml"]);
        assert!(output.code == Some(1) && output.stderr.contains(words), "{rule}: {}", output.stderr);
    }
    let output = check(
        &[("all.yaml", &format!("---\n{}", route("{backendRefs: [{name: web, port: 80}]}")))],
        &["all.yaml"],
    );
    assert!(
        output.code == Some(0)
            && output.stderr.contains("note: spec: these files have no Service default/web"),
        "{}",
        output.stderr
    );
}
