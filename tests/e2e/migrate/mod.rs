//! `tidegate migrate` on files.

mod ingresses;
mod objects;
mod settings;

use std::process::Command;

use serde_json::{Value, json};

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

/// Runs `tidegate` in a folder that holds `files`, with a kubeconfig that does not exist.
fn tidegate(files: &[(&str, &str)], arguments: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command.args(arguments.split(' ')).current_dir(&folder);
    let output = command.env("KUBECONFIG", "absent").env_remove("KUBERNETES_SERVICE_HOST").output().unwrap();
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), files.len());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

struct Report(Value);

impl Report {
    /// Also checks that the exit code is the verdict.
    fn on(objects: &[Value]) -> Self {
        let outcome = tidegate(&[("all.json", &stream(objects))], "migrate all.json -o json");
        let report = Self(serde_json::from_str(&outcome.stdout).expect(&outcome.stderr));
        let is_refused = report.standings().iter().any(|(_, standing)| *standing == "refused");
        assert_eq!(outcome.code, Some(is_refused.into()));
        report
    }

    fn standings(&self) -> Vec<(&str, &str)> {
        let objects = self.0["objects"].as_array().unwrap().iter();
        objects.map(|it| (it["name"].as_str().unwrap(), it["standing"].as_str().unwrap())).collect()
    }

    /// There is exactly one remark whose subject ends so, and it has this standing and these words.
    #[track_caller]
    fn assert_remark(&self, object: &str, subject: &str, standing: &str, words: &str) {
        let objects = self.0["objects"].as_array().unwrap().iter().filter(|it| it["name"] == object);
        let remarks = objects.flat_map(|it| it["remarks"].as_array().unwrap());
        let found: Vec<_> = remarks
            .filter(|it| it["subject"].as_str().unwrap().trim_end_matches(']').ends_with(subject))
            .collect();
        let is_it = |it: &Value| it["standing"] == standing && it["note"].as_str().unwrap().contains(words);
        assert!(found.len() == 1 && is_it(found[0]), "{subject}: {:#}", self.0);
    }
}

fn service(name: &str, container: Value) -> Value {
    json!({
        "apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": name, "namespace": "team"},
        "spec": {"template": {"spec": {"containers": [container]}}},
    })
}

fn config(name: &str, data: Value) -> Value {
    let metadata = json!({"name": format!("config-{name}"), "namespace": "knative-serving"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_the_others_are_reported() {
    let sound = service("shop", json!({"image": "shop"})).to_string();
    let outcome = tidegate(&[("a.yaml", "a: [\n"), ("b.yaml", &sound)], "migrate . gone.yaml");
    assert_eq!(outcome.code, Some(1));
    assert_eq!(
        outcome.stdout,
        "supported  Service team/shop (./b.yaml:1)\n\n1 supported, 0 different, 0 refused\n"
    );
    assert!(
        outcome.stderr.contains("a.yaml:") && outcome.stderr.contains("gone.yaml: error"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn input_of_any_shape_is_reported_and_stays_text() {
    let odd = "x\u{1b}[2J\ndomain: evil.example.com";
    let objects = [
        service(odd, json!({"image": "a"})),
        config("gc", json!({odd: "1", "min-non-active-revisions": [{}]})),
        config("network", json!(["a"])),
        config("domain", json!({odd: odd, "a.example.com": 7})),
        json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": 1, "status": []}),
        json!({"kind": "Revision", "apiVersion": "serving.knative.dev/v1", "spec": 1,
               "metadata": {"ownerReferences": [{"apiVersion": "serving.knative.dev/v1", "kind": "Configuration"}]}}),
    ];
    assert_eq!(
        Report::on(&objects).standings().iter().filter(|(_, it)| *it == "refused").count(),
        objects.len()
    );
    for format in ["text", "settings", "values"] {
        let text = tidegate(&[("a.json", &stream(&objects))], &format!("migrate a.json -o {format}")).stdout;
        assert!(
            text.contains("evil") && !text.contains('\u{1b}') && !text.contains("\ndomain: evil"),
            "{text}"
        );
    }
}

#[test]
fn without_files_or_a_cluster_it_says_what_to_give() {
    let outcome = tidegate(&[], "migrate");
    assert!(outcome.code == Some(1) && outcome.stderr.contains("or name files"), "{}", outcome.stderr);
    assert_eq!(tidegate(&[("a.yaml", "a: 1")], "migrate a.yaml -n team").code, Some(2));
    assert!(tidegate(&[], "migrate .").stderr.contains("no .yaml"));
}
