//! The values that admission fills in.

use serde_json::{Value, json};
use tidegate_api::{Admit, Object, Settings};

use crate::{defaulted, service, settings, to_json, with_container, with_pod, yaml};

fn pod(object: Object, settings: &Settings) -> Value {
    to_json(&defaulted(object, settings))["spec"]["template"]["spec"].take()
}

#[test]
fn a_bare_service_gets_knatives_defaults() {
    let expected = yaml(
        "{traffic: [{latestRevision: true, percent: 100}],
          template: {spec: {containerConcurrency: 0, timeoutSeconds: 300, enableServiceLinks: false,
            containers: [{name: user-container, image: example.com/app,
                          readinessProbe: {successThreshold: 1, tcpSocket: {port: 0}}}]}}}",
    );
    assert_eq!(to_json(&defaulted(service("{}"), &Settings::default()))["spec"], expected);
}

#[test]
fn targets_get_both_fields_that_kn_dereferences() {
    let object = service("spec: {traffic: [{revisionName: app-1, percent: 100}, {tag: next}]}");
    let expected = yaml(
        "[{revisionName: app-1, percent: 100, latestRevision: false}, {tag: next, percent: 0, latestRevision: true}]",
    );
    assert_eq!(to_json(&defaulted(object, &Settings::default()))["spec"]["traffic"], expected);
}

#[test]
fn a_long_timeout_acquires_a_response_start_limit() {
    assert_eq!(
        pod(with_pod("timeoutSeconds: 600"), &Settings::default())["responseStartTimeoutSeconds"],
        300
    );
}

#[test]
fn container_names_skip_those_in_use() {
    let object = with_pod("containers: [{}, {name: user-container-0}, {}], initContainers: [{}]");
    let pod = pod(object, &Settings::default());
    let names: Vec<_> =
        pod["containers"].as_array().unwrap().iter().map(|container| &container["name"]).collect();
    assert_eq!(names, ["user-container-1", "user-container-0", "user-container-2"]);
    assert_eq!(pod["initContainers"][0]["name"], "init-container");
}

#[test]
fn a_periodic_probe_gets_the_kubelets_thresholds() {
    let pod = pod(with_container("readinessProbe: {periodSeconds: 5}"), &Settings::default());
    let expected = yaml(
        "{periodSeconds: 5, successThreshold: 1, failureThreshold: 3, timeoutSeconds: 1, tcpSocket: {port: 0}}",
    );
    assert_eq!(pod["containers"][0]["readinessProbe"], expected);
}

#[test]
fn only_empty_dir_and_claimed_volumes_stay_writable() {
    let object = with_pod(
        "volumes: [{name: a, emptyDir: {}}, {name: b, secret: {secretName: s}}],
         containers: [{volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b, readOnly: false}]}]",
    );
    let mounts = &pod(object, &Settings::default())["containers"][0]["volumeMounts"];
    assert_eq!([&mounts[0]["readOnly"], &mounts[1]["readOnly"]], [&Value::Null, &json!(true)]);
}

#[test]
fn configured_resources_fill_only_the_gaps() {
    let settings = settings("{revision-cpu-request: 100m, revision-memory-request: 64Mi}");
    let pod = pod(with_container("resources: {requests: {cpu: 1}}"), &settings);
    assert_eq!(pod["containers"][0]["resources"], json!({"requests": {"cpu": "1", "memory": "64Mi"}}));
}

#[test]
fn hardened_defaults_pass_validation() {
    let settings = settings("secure-pod-defaults: enabled");
    let object = defaulted(with_container("ports: [{containerPort: 80}]"), &settings);
    assert_eq!(object.validate(None, &settings).errors, []);
    let expected = yaml(
        "{allowPrivilegeEscalation: false, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault},
          capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}",
    );
    assert_eq!(pod(object, &settings)["containers"][0]["securityContext"], expected);
}

#[test]
fn empty_capabilities_opt_out_of_hardening_and_added_ones_do_not() {
    let settings = settings("secure-pod-defaults: enabled");
    for (given, expected) in [
        ("{}", "{}"),
        ("{drop: []}", "{drop: []}"),
        ("{add: [NET_BIND_SERVICE]}", "{add: [NET_BIND_SERVICE], drop: [ALL]}"),
    ] {
        let pod = pod(with_container(&format!("securityContext: {{capabilities: {given}}}")), &settings);
        assert_eq!(pod["containers"][0]["securityContext"]["capabilities"], yaml(expected), "{given}");
    }
}

#[test]
fn a_named_template_can_be_applied_again_and_outlives_new_settings() {
    let file = service("spec: {template: {metadata: {name: app-one}}}");
    let stored = defaulted(file.clone(), &Settings::default());
    for (mut update, settings) in
        [(file, Settings::default()), (stored.clone(), settings("revision-cpu-limit: 1"))]
    {
        update.apply_defaults(Some(&stored), &settings);
        assert_eq!(update, stored);
    }
}

#[test]
fn only_a_real_change_replaces_the_stored_template() {
    let is_change = |before: &str, after: &str| {
        let stored = defaulted(with_container(before), &Settings::default());
        let mut update = with_container(after);
        update.apply_defaults(Some(&stored), &Settings::default());
        update != stored
    };
    assert!(!is_change("args: []", "resources: {}"));
    assert!(!is_change(
        "resources: {limits: {cpu: 0.3, memory: 1.5Gi}}",
        "resources: {limits: {cpu: 300m, memory: 1536Mi}}"
    ));
    assert!(!is_change("readinessProbe: {initialDelaySeconds: 0}", ""));
    assert!(is_change("resources: {limits: {memory: 1G}}", "resources: {limits: {memory: 1Gi}}"));
    assert!(is_change("args: []", "args: ['']"));
    assert!(is_change("securityContext: {}", "securityContext: {runAsUser: 0}"));
    assert!(is_change("securityContext: {}", "securityContext: {allowPrivilegeEscalation: false}"));
}

#[test]
fn a_go_client_can_annotate_a_revision() {
    let revision = |extra: &str| {
        let text = format!(
            "{{apiVersion: serving.knative.dev/v1, kind: Revision, metadata: {{name: a}}, spec: {{containers: [{{image: a, {extra}}}]}}}}"
        );
        Object::from_json(yaml(&text)).unwrap()
    };
    let (stored, mut returned) = (revision(""), revision("resources: {}"));
    returned.apply_defaults(Some(&stored), &Settings::default());
    assert_eq!(returned.validate(Some(&stored), &Settings::default()).errors, []);
}
