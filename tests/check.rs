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
    assert!(include_str!("../docs/manifests.md").contains(&output.stderr), "{}", output.stderr);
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

#[test]
fn a_folder_without_manifests_is_an_error() {
    let output = check(&[("notes.txt", "")], &["."]);
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains("no .yaml"), "{}", output.stderr);
}
