//! Each rule refuses what it should, at the right field, and nothing else.

use serde_json::json;
use tidegate_api::{Admit, Finding, Findings, Object, Settings};

use crate::{defaulted, service, settings, with_container, with_pod, yaml};

fn check(object: Object, settings: &Settings) -> Findings {
    defaulted(object, settings).validate(None, settings)
}

#[track_caller]
fn assert_only(found: &[Finding], path_end: &str) {
    assert!(
        matches!(found, [one] if one.path.ends_with(path_end) && !one.fix.is_empty()),
        "{path_end}: {found:#?}"
    );
}

#[track_caller]
fn assert_refused(make: fn(&str) -> Object, cases: &[(&str, &str)]) {
    for (input, path_end) in cases {
        assert_only(&check(make(input), &Settings::default()).errors, path_end);
    }
}

fn with_annotations(annotations: &str) -> Object {
    let annotations = annotations.replace("a/", "autoscaling.knative.dev/");
    service(&format!("spec: {{template: {{metadata: {{annotations: {{{annotations}}}}}}}}}"))
}

fn other(api_version: &str, kind: &str, body: &str) -> Object {
    let mut object =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "app", "namespace": "team"}});
    json_patch::merge(&mut object, &yaml(body));
    Object::from_json(object).unwrap()
}

#[test]
fn a_service_that_uses_everything_on_by_default_is_accepted() {
    let object = with_pod(
        "nodeSelector: {disk: ssd}, tolerations: [{operator: Exists}], hostNetwork: false, securityContext: {fsGroup: 7},
         volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, {name: tmp, emptyDir: {sizeLimit: 1Gi}}],
         initContainers: [{image: 'localhost:5000/init:1', volumeMounts: [{name: tmp, mountPath: /tmp}]}],
         containers: [
           {image: app, ports: [{name: h2c}], volumeMounts: [{name: data, mountPath: /data}],
            securityContext: {privileged: false}, livenessProbe: {httpGet: {port: h2c}},
            readinessProbe: {httpGet: {scheme: http}},
            resources: {requests: {cpu: 0.3}, limits: {cpu: 300m, example.com/gpu: 1}},
            env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]},
           {image: sidecar, env: [{name: PORT, value: '1'}], readinessProbe: {grpc: {port: 9000}}}]",
    );
    assert_eq!(check(object, &Settings::default()), Findings::default());
}

#[test]
fn bad_metadata_is_refused() {
    assert_refused(
        service,
        &[
            ("metadata: {name: 1app}", "metadata.name"),
            ("metadata: {name: null}", "metadata.name"),
            ("metadata: {namespace: Team}", "metadata.namespace"),
            ("metadata: {labels: {a: b c}}", "labels[a]"),
            ("metadata: {labels: {networking.knative.dev/visibility: private}}", "visibility]"),
            ("metadata: {annotations: {autoscaling.knative.dev/minScale: '1'}}", "minScale]"),
            ("metadata: {annotations: {tidegate.dev/max-held: '1'}}", "max-held]"),
            ("metadata: {annotations: {serving.knative.dev/stopped: maybe}}", "stopped]"),
            ("metadata: {annotations: {serving.knative.dev/rollout-duration: 1.5s}}", "rollout-duration]"),
            ("metadata: {annotations: {tidegate.dev/rollout-surge: '-1'}}", "rollout-surge]"),
            ("metadata: {annotations: {tidegate.dev/rollback-error-rate: '0.05'}}", "rollback-error-rate]"),
            ("spec: {template: {metadata: {name: other-one}}}", "template.metadata.name"),
            (
                "{metadata: {name: null, generateName: app-}, spec: {template: {metadata: {name: app-1}}}}",
                "metadata.name",
            ),
        ],
    );
}

#[test]
fn bad_traffic_is_refused() {
    assert_refused(
        |traffic| service(&format!("spec: {{traffic: [{traffic}]}}")),
        &[
            ("{percent: 99}", "spec.traffic"),
            ("{percent: 100}, {percent: 1}, {percent: -1}", "[2].percent"),
            ("{percent: 100, tag: a}, {tag: a}", "[1].tag"),
            ("{percent: 100, tag: A}", "tag"),
            ("{percent: 100, url: 'http://a'}", "url"),
            ("{percent: 100, configurationName: a}", "configurationName"),
            ("{percent: 100, latestRevision: false}", "latestRevision"),
            ("{percent: 100, latestRevision: true, revisionName: a}", "latestRevision"),
        ],
    );
    assert_refused(
        |body| other("serving.knative.dev/v1", "Route", body),
        &[
            ("{}", "spec.traffic"),
            ("spec: {traffic: [{percent: 100}]}", "traffic[0]"),
            (
                "{metadata: {labels: {serving.knative.dev/service: x}}, spec: {traffic: [{percent: 100, revisionName: a}]}}",
                "service]",
            ),
        ],
    );
}

#[test]
fn bad_pods_are_refused() {
    assert_refused(
        with_pod,
        &[
            ("containers: []", "containers"),
            ("containers: [{image: a}, {image: b}]", "containers"),
            ("containers: [{image: a, name: a, ports: [{}]}, {image: b, name: a}]", "[1].name"),
            (
                "containers: [{image: a, ports: [{}]}, {image: b, livenessProbe: {tcpSocket: {}}}]",
                "tcpSocket.port",
            ),
            ("containers: [{}]", "image"),
            ("containers: [{image: Example/App}]", "image"),
            ("containers: [{image: 'ko://example.com/app'}]", "image"),
            ("containers: [{image: 'app@sha256:12'}]", "image"),
            ("initContainers: [{image: a, startupProbe: {exec: {command: [x]}}}]", "startupProbe"),
            ("timeoutSeconds: 601", "timeoutSeconds"),
            ("containerConcurrency: -1", "containerConcurrency"),
            ("containerConcurrency: 1001", "containerConcurrency"),
            ("hostNetwork: true", "hostNetwork"),
            ("hostUsers: false", "hostUsers"),
            ("nodeName: node", "nodeName"),
            ("terminationGracePeriodSeconds: 0", "terminationGracePeriodSeconds"),
            ("securityContext: {sysctls: [{name: a, value: b}]}", "sysctls"),
            ("securityContext: {fsGroup: -1}", "fsGroup"),
            ("volumes: [{name: unused, emptyDir: {}}]", "volumes[0].name"),
        ],
    );
}

#[test]
fn bad_containers_are_refused() {
    assert_refused(
        with_container,
        &[
            ("name: queue-proxy", "name"),
            ("ports: [{name: arbitrary}]", "ports[0].name"),
            ("ports: [{containerPort: 80}, {containerPort: 81}]", "ports[1]"),
            ("ports: [{containerPort: 8012}]", "containerPort"),
            ("ports: [{containerPort: 65536}]", "containerPort"),
            ("ports: [{protocol: UDP}]", "protocol"),
            ("ports: [{hostPort: 80}]", "hostPort"),
            ("env: [{name: PORT}]", "env[0].name"),
            ("env: [{name: K_REVISION}]", "env[0].name"),
            ("env: [{name: A, value: a, valueFrom: {secretKeyRef: {name: s, key: k}}}]", "valueFrom"),
            ("envFrom: [{prefix: A}]", "envFrom[0]"),
            ("lifecycle: {preStop: {sleep: {seconds: 1}}}", "lifecycle"),
            ("tty: true", "tty"),
            ("securityContext: {privileged: true}", "privileged"),
            ("securityContext: {runAsUser: -10}", "runAsUser"),
            ("securityContext: {capabilities: {add: [SYS_ADMIN]}}", "capabilities.add"),
            ("resources: {limits: {memory: 1GB}}", "limits[memory]"),
            ("resources: {limits: {memroy: 1Gi}}", "limits[memroy]"),
            ("resources: {requests: {memory: 1Gi}, limits: {memory: 1G}}", "requests[memory]"),
            ("livenessProbe: {}", "livenessProbe"),
            ("livenessProbe: {httpGet: {port: web}}", "httpGet.port"),
            ("livenessProbe: {httpGet: {scheme: ftp}}", "httpGet.scheme"),
            ("readinessProbe: {timeoutSeconds: 5}", "timeoutSeconds"),
            ("volumeMounts: [{name: absent, mountPath: /a}]", "volumeMounts[0].name"),
        ],
    );
}

#[test]
fn bad_volumes_are_refused() {
    let mounted = |case: &str| {
        let (source, path) = case.split_once(" at ").unwrap();
        with_pod(&format!(
            "volumes: [{{name: v, {source}}}], containers: [{{image: a, volumeMounts: [{{name: v, mountPath: {path}}}]}}]"
        ))
    };
    assert_refused(
        mounted,
        &[
            ("emptyDir: {} at relative", "mountPath"),
            ("emptyDir: {} at /tmp/../dev/", "mountPath"),
            ("emptyDir: {}, secret: {secretName: s} at /a", "volumes[0]"),
            ("secret: {} at /a", "secretName"),
            ("projected: {sources: [{}]} at /a", "sources[0]"),
            ("hostPath: {path: /} at /a", "hostPath"),
            ("nfs: {server: a, path: /} at /a", "nfs"),
            ("downwardAPI: {} at /a", "downwardAPI"),
        ],
    );
}

#[test]
fn bad_template_annotations_are_refused() {
    assert_refused(
        with_annotations,
        &[
            ("a/class: new.autoscaling.knative.dev", "class]"),
            ("a/metric: cpu", "metric]"),
            ("a/target: NaN", "target]"),
            ("a/minScale: '-1'", "minScale]"),
            ("a/min-scale: '3', a/maxScale: '2'", "maxScale]"),
            ("a/activation-scale: '1'", "activation-scale]"),
            ("a/activation-scale: '3', a/max-scale: '2'", "activation-scale]"),
            ("a/window: 5s", "window]"),
            ("a/window: '60'", "window]"),
            ("a/panic-threshold-percentage: '100'", "percentage]"),
            ("a/scale-down-delay: 2h", "delay]"),
            ("tidegate.dev/hold-timeout: 0s", "hold-timeout]"),
            ("tidegate.dev/hold-timeuot: 1s", "hold-timeuot]"),
            ("networking.knative.dev/anything: x", "anything]"),
        ],
    );
}

#[test]
fn what_has_no_effect_is_named_in_a_warning() {
    for (object, advice) in [
        (with_container("livenessProbe: {httpGet: {host: elsewhere.test}}"), "remove"),
        (with_annotations("a/min-scael: '1'"), "autoscaling.knative.dev/min-scale"),
        (with_annotations("autoscaling.knative.io/max-scale: '1'"), "autoscaling.knative.dev/max-scale"),
        (with_annotations("serving.knative.dev/window: 6s"), "autoscaling.knative.dev/window"),
        (with_annotations("a/min-scale: '1', a/minScale: '2'"), "remove"),
        (with_annotations("queue.sidecar.serving.knative.dev/cpu-resource-limit: '1'"), "remove"),
        (with_annotations("serving.knative.dev/rollout-duration: 60s"), "the Service's own"),
        (service("metadata: {annotations: {networking.knative.dev/visibility: cluster-local}}"), "label"),
        (
            service("metadata: {labels: {serving.knative.dev/visibility: cluster-local}}"),
            "networking.knative.dev",
        ),
        (service("metadata: {labels: {serving.knative.dev/stopped: 'true'}}"), "annotations"),
    ] {
        let found = check(object, &Settings::default());
        assert!(
            found.is_ok() && matches!(&found.warnings[..], [one] if one.fix.contains(advice)),
            "{advice}: {found:#?}"
        );
    }
    let others = with_annotations("client.knative.dev/user-image: a, example.com/window: b, note: c");
    assert_eq!(check(others, &Settings::default()), Findings::default());
}

#[test]
fn a_knative_service_cannot_scale_another_workload() {
    let found =
        check(service("metadata: {annotations: {tidegate.dev/scale-target: x}}"), &Settings::default());
    assert_only(&found.errors, "scale-target]");
}

#[test]
fn the_settings_move_the_bounds() {
    let open = settings("{kubernetes.podspec-hostnetwork: enabled, max-revision-timeout-seconds: 3600}");
    assert_eq!(check(with_pod("hostNetwork: true, timeoutSeconds: 3600"), &open).errors, []);
    let strict = settings(
        "{allow-zero-initial-scale: false, max-scale: 5, max-scale-limit: 5, kubernetes.podspec-nodeselector: disabled}",
    );
    assert_only(&check(with_annotations("a/initial-scale: '0'"), &strict).errors, "initial-scale]");
    assert_only(&check(with_annotations("a/max-scale: '0'"), &strict).errors, "max-scale]");
    assert_only(&check(with_pod("nodeSelector: {a: b}"), &strict).errors, "nodeSelector");
}

#[test]
fn what_is_immutable_cannot_be_updated() {
    let settings = Settings::default();
    let revision = |image| {
        other("serving.knative.dev/v1", "Revision", &format!("spec: {{containers: [{{image: {image}}}]}}"))
    };
    let named = |label| {
        service(&format!("spec: {{template: {{metadata: {{name: app-1, labels: {{a: {label}}}}}}}}}"))
    };
    let created =
        |user| service(&format!("metadata: {{annotations: {{serving.knative.dev/creator: {user}}}}}"));
    for (old, new, path_end) in [
        (revision("a"), revision("b"), "spec"),
        (named("a"), named("b"), "name"),
        (created("a"), created("b"), "creator]"),
    ] {
        let (old, new) = (defaulted(old, &settings), defaulted(new, &settings));
        assert_eq!(old.validate(Some(&old), &settings).errors, []);
        assert_only(&new.validate(Some(&old), &settings).errors, path_end);
    }
}

#[test]
fn a_child_that_inherits_its_services_metadata_passes_quietly() {
    let route = other(
        "serving.knative.dev/v1",
        "Route",
        "{metadata: {labels: {serving.knative.dev/service: app}, annotations: {serving.knative.dev/stopped: 'true'},
                     ownerReferences: [{apiVersion: serving.knative.dev/v1, kind: Service, name: app, uid: u}]},
          spec: {traffic: [{configurationName: app, percent: 100}]}}",
    );
    assert_eq!(check(route, &Settings::default()), Findings::default());
}

#[test]
fn bad_domain_mappings_are_refused() {
    let mapping = |case: &str| {
        let (name, extra) = case.split_once(' ').unwrap();
        let body = format!(
            "{{metadata: {{name: {name}}}, spec: {{ref: {{apiVersion: v1, kind: Service, {extra}}}}}}}"
        );
        other("serving.knative.dev/v1beta1", "DomainMapping", &body)
    };
    assert_eq!(check(mapping("a.example.com name: a"), &Settings::default()), Findings::default());
    assert_refused(
        mapping,
        &[
            ("bare name: a", "metadata.name"),
            ("a.b.svc.cluster.local name: a", "metadata.name"),
            ("a.example.com name: a, namespace: other", "ref.namespace"),
            ("a.example.com name: ''", "ref.name"),
        ],
    );
}

#[test]
fn a_bad_service_account_is_refused_in_the_words_that_conformance_expects() {
    let refusal = check(with_pod("serviceAccountName: foo@bar.baz"), &Settings::default()).to_string();
    let start = "invalid value: foo@bar.baz: spec.template.spec.serviceAccountName\na lowercase RFC 1123 subdomain must";
    assert!(refusal.starts_with(start), "{refusal}");
}

#[test]
fn reserve_annotations_are_checked_and_those_without_effect_are_named() {
    let on = "knative.aliyun.com/reserve-instance: enable";
    assert_refused(
        with_annotations,
        &[
            ("knative.aliyun.com/reserve-instance: enabled", "reserve-instance]"),
            ("knative.aliyun.com/reserve-instance-replicas: '0'", "replicas]"),
            ("tidegate.dev/reserved-cpu: little", "reserved-cpu]"),
            ("tidegate.dev/reserved-node-selector: spot", "selector]"),
        ],
    );
    for (annotations, path_end) in [
        ("tidegate.dev/reserved-memory: 1Mi".into(), "reserved-memory]"),
        (format!("{on}, a/min-scale: '1'"), "reserve-instance]"),
        (format!("{on}, a/class: hpa.autoscaling.knative.dev"), "reserve-instance]"),
    ] {
        assert_only(&check(with_annotations(&annotations), &Settings::default()).warnings, path_end);
    }
    let selecting = with_annotations(&format!("{on}, tidegate.dev/reserved-node-selector: pool=spot"));
    assert!(check(selecting.clone(), &Settings::default()).is_ok());
    assert_only(
        &check(selecting, &settings("kubernetes.podspec-nodeselector: disabled")).errors,
        "selector]",
    );
}
