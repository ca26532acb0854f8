//! `tidegate migrate` on files.

mod ingresses;
mod objects;
mod policies;
mod settings;

use std::process::Command;

use serde_json::{Value, json};

struct Output {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

/// Runs `tidegate` in a folder that holds `files`, with a kubeconfig that does not exist.
fn tidegate(files: &[(&str, &str)], arguments: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command.args(arguments.split(' ')).current_dir(&folder);
    let output = command.env("KUBECONFIG", "absent").env_remove("KUBERNETES_SERVICE_HOST").output().unwrap();
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), files.len(), "the command wrote a file");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn json_lines(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

struct Report(Value);

impl Report {
    /// Runs `migrate` on these objects. It also checks that the exit code is 1 exactly if one is refused.
    fn for_objects(objects: &[Value]) -> Self {
        let output = tidegate(&[("all.json", &json_lines(objects))], "migrate all.json -o json");
        let report = Self(serde_json::from_str(&output.stdout).expect(&output.stderr));
        let is_refused = report.support_levels().iter().any(|(_, level)| *level == "refused");
        assert_eq!(output.code, Some(is_refused.into()));
        report
    }

    /// Each object's name and support level, which the JSON calls `standing`.
    fn support_levels(&self) -> Vec<(&str, &str)> {
        let objects = self.0["objects"].as_array().unwrap().iter();
        objects.map(|entry| (entry["name"].as_str().unwrap(), entry["standing"].as_str().unwrap())).collect()
    }

    /// Asserts that exactly one of the object's remarks has a subject that ends in `subject`, and that it has
    /// this support level and a note containing `words`.
    #[track_caller]
    fn assert_remark(&self, object: &str, subject: &str, level: &str, words: &str) {
        let objects = self.0["objects"].as_array().unwrap().iter().filter(|entry| entry["name"] == object);
        let remarks = objects.flat_map(|entry| entry["remarks"].as_array().unwrap());
        let found: Vec<_> = remarks
            .filter(|remark| remark["subject"].as_str().unwrap().trim_end_matches(']').ends_with(subject))
            .collect();
        let is_expected =
            |remark: &Value| remark["standing"] == level && remark["note"].as_str().unwrap().contains(words);
        assert!(found.len() == 1 && is_expected(found[0]), "{subject}: {:#}", self.0);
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
    let valid = service("shop", json!({"image": "shop"})).to_string();
    let output = tidegate(&[("a.yaml", "a: [\n"), ("b.yaml", &valid)], "migrate . gone.yaml");
    assert_eq!(output.code, Some(1));
    assert_eq!(
        output.stdout,
        "supported  Service team/shop (./b.yaml:1)\n\n1 supported, 0 different, 0 refused\n"
    );
    assert!(
        output.stderr.contains("a.yaml:") && output.stderr.contains("gone.yaml: error"),
        "{}",
        output.stderr
    );
}

#[test]
fn malformed_input_is_refused_and_its_control_characters_are_escaped() {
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
        Report::for_objects(&objects)
            .support_levels()
            .iter()
            .filter(|(_, level)| *level == "refused")
            .count(),
        objects.len()
    );
    for format in ["text", "settings", "values"] {
        let text =
            tidegate(&[("a.json", &json_lines(&objects))], &format!("migrate a.json -o {format}")).stdout;
        assert!(
            text.contains("evil") && !text.contains('\u{1b}') && !text.contains("\ndomain: evil"),
            "{text}"
        );
    }
}

#[test]
fn without_files_or_a_cluster_the_error_says_what_to_pass() {
    let output = tidegate(&[], "migrate");
    assert!(output.code == Some(1) && output.stderr.contains("or name files"), "{}", output.stderr);
    assert_eq!(tidegate(&[("a.yaml", "a: 1")], "migrate a.yaml -n team").code, Some(2));
    assert!(tidegate(&[], "migrate .").stderr.contains("no .yaml"));
}
