use serde_json::{Value, json};

use super::*;

const BEGAN: &str = "2026-01-01T00:00:00Z";

fn snapshot(edit: impl FnOnce(&mut Value)) -> Option<PodSnapshot> {
    let mut pod = json!({
        "metadata": {"name": "p", "uid": "u", "labels": {keys::REVISION_UID: "r"}},
        "spec": {"nodeName": "n", "containers": [{"name": "app"}]},
        "status": {"podIP": "10.0.0.1", "startTime": BEGAN},
    });
    edit(&mut pod);
    PodSnapshot::from_revision_pod(&serde_json::from_value(pod).unwrap())
}

fn container(state: Value, restarts: u32, ready: bool) -> Value {
    let last = if restarts > 0 { crashed() } else { json!({}) };
    json!({"name": "app", "image": "", "imageID": "", "ready": ready, "restartCount": restarts, "state": state, "lastState": last})
}

fn with_container(state: Value, restarts: u32, ready: bool) -> PodSnapshot {
    snapshot(|pod| {
        pod["status"]["containerStatuses"] = json!([container(state, restarts, ready)]);
        let status = if ready { "True" } else { "False" };
        pod["status"]["conditions"] =
            json!([{"type": "Ready", "status": status, "lastTransitionTime": BEGAN}]);
    })
    .unwrap()
}

fn running() -> Value {
    json!({"running": {}})
}

fn crashed() -> Value {
    json!({"terminated": {"exitCode": 5, "message": "no database\n"}})
}

fn waiting(reason: &str, message: &str) -> PodSnapshot {
    with_container(json!({"waiting": {"reason": reason, "message": message}}), 0, false)
}

/// It ended with no termination message, after a run of this many minutes.
fn crashed_silently(minutes: u32) -> Value {
    let finished = format!("2026-01-01T00:{minutes:02}:05Z");
    json!({"terminated": {"exitCode": 3, "startedAt": BEGAN, "finishedAt": finished}})
}

fn fault_kind(pod: &TrackedPod) -> Option<FaultKind> {
    pod.instance(80).fault.map(|fault| fault.kind)
}

fn fault_message(pod: &TrackedPod) -> String {
    pod.instance(80).fault.unwrap().message
}

fn answer_log(pod: &mut TrackedPod, log: Result<&str, &str>) {
    let Some(DiagnosisRequest::Log(exit)) = pod.diagnosis_request() else {
        panic!("no log is asked for: {pod:?}")
    };
    pod.diagnose(Diagnosis::Log(exit, log.map(str::to_owned).map_err(str::to_owned)));
    assert_eq!(pod.diagnosis_request(), None);
}

fn phase_and_reason(pod: &TrackedPod) -> (Phase, String) {
    let instance = pod.instance(80);
    (instance.phase, instance.fault.map(|fault| fault.reason).unwrap_or_default())
}

#[test]
fn a_crash_before_readiness_is_a_fault_until_the_pod_is_ready() {
    let mut pod = TrackedPod::new(with_container(crashed(), 0, false));
    assert_eq!(pod.instance(80).fault.unwrap().message, "Container failed with: no database");
    pod.update(with_container(running(), 1, false));
    assert_eq!(phase_and_reason(&pod), (Phase::Starting, "ExitCode5".into()));
    pod.update(with_container(running(), 1, true));
    assert_eq!(phase_and_reason(&pod), (Phase::Ready, String::new()));
}

#[test]
fn after_readiness_only_a_restart_that_fails_too_is_a_fault() {
    let mut pod = TrackedPod::new(with_container(running(), 0, true));
    for step in [with_container(crashed(), 0, false), with_container(running(), 1, false)] {
        pod.update(step);
        assert_eq!((phase_and_reason(&pod), pod.task()), ((Phase::Unready, String::new()), None));
    }
    pod.update(with_container(json!({"waiting": {"reason": "CrashLoopBackOff"}}), 1, false));
    assert_eq!(phase_and_reason(&pod), (Phase::Unready, "ExitCode5".into()));
}

#[test]
fn a_pod_first_seen_while_it_restarts_is_known_to_have_served() {
    let pod = snapshot(|pod| {
        pod["status"]["containerStatuses"] = json!([container(running(), 1, false)]);
        pod["status"]["conditions"] =
            json!([{"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T01:00:00Z"}]);
    });
    assert_eq!(phase_and_reason(&TrackedPod::new(pod.unwrap())), (Phase::Unready, String::new()));
}

#[test]
fn a_probed_pod_is_usable_until_its_probe_fails_or_it_crashes() {
    let mut pod =
        TrackedPod::new(with_container(json!({"waiting": {"reason": "ContainerCreating"}}), 0, false));
    let task = pod.task().unwrap();
    for passing in [true, false, true] {
        pod.apply_task_result(task, PodTaskResult::Passing(passing));
        pod.update(with_container(running(), 0, false));
        assert_eq!(pod.instance(80).is_usable(), passing);
    }
    pod.update(with_container(running(), 1, false));
    pod.apply_task_result(task, PodTaskResult::Passing(true));
    assert_eq!(phase_and_reason(&pod).0, Phase::Unready, "a pass from before the crash counts for nothing");
    pod.apply_task_result(pod.task().unwrap(), PodTaskResult::Passing(true));
    assert_eq!(phase_and_reason(&pod).0, Phase::Probed);
}

#[test]
fn a_pod_with_a_sidecar_is_not_probed_before_all_its_containers_run() {
    let task = |side: Value| {
        let pod = snapshot(|pod| {
            pod["spec"]["containers"] = json!([{"name": "app"}, {"name": "side"}]);
            pod["status"]["containerStatuses"] =
                json!([container(running(), 0, false), container(side, 0, false)]);
        });
        TrackedPod::new(pod.unwrap()).task()
    };
    assert_eq!(task(json!({"waiting": {}})), None);
    assert!(matches!(task(running()), Some(PodTask::Probe { .. })));
}

#[test]
fn a_missing_image_fails_the_start_but_a_missing_node_does_not() {
    let kind = |snapshot| TrackedPod::new(snapshot).instance(80).fault.map(|fault| fault.kind);
    assert_eq!(kind(waiting("ErrImagePull", "r.example.com/app:1: not found")), Some(FaultKind::Resources));
    assert_eq!(kind(with_container(json!({"waiting": {"reason": "ContainerCreating"}}), 0, false)), None);
    let unplaced =
        snapshot(|pod| pod["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "False"}]));
    assert_eq!(kind(unplaced.unwrap()), Some(FaultKind::Waiting));
}

#[test]
fn ended_pods_and_local_addresses_are_never_used() {
    assert_eq!(snapshot(|pod| pod["status"]["phase"] = "Failed".into()), None);
    for ip in ["127.0.0.1", "169.254.0.1", "::1", "::ffff:127.0.0.1", "fe80::1", "0.0.0.0"] {
        assert_eq!(snapshot(|pod| pod["status"]["podIP"] = ip.into()).unwrap().ip, None, "{ip}");
    }
}

#[test]
fn what_only_the_kubelet_can_judge_is_left_to_it() {
    let ports = |spec: Value| {
        early_checks(&serde_json::from_value(spec).unwrap())
            .map(|checks| checks.iter().map(|check| check.port()).collect::<Vec<_>>())
    };
    let one = |field: &str, value: Value| json!({"containers": [{"name": "app", field: value}]});
    assert_eq!(ports(one("readinessProbe", json!({"httpGet": {"port": 81}}))), Some(vec![81, 8080]));
    assert_eq!(ports(one("readinessProbe", json!({"exec": {"command": ["true"]}}))), None);
    assert_eq!(ports(one("startupProbe", json!({"tcpSocket": {"port": 0}}))), None);
    assert_eq!(ports(one("lifecycle", json!({"postStart": {}}))), None);
    assert_eq!(
        ports(json!({"containers": [{"name": "app"}], "readinessGates": [{"conditionType": "x"}]})),
        None
    );
}

#[test]
fn a_crash_with_no_termination_message_is_reported_once_its_log_has_been_read() {
    for (log, message) in [
        (Ok("KeyError: 'DB'"), "KeyError: 'DB'"),
        (Ok(""), "exit code 3, and no output"),
        (Err("no permission"), "exit code 3. Its log cannot be read: no permission"),
    ] {
        let mut pod = TrackedPod::new(with_container(crashed_silently(0), 0, false));
        assert_eq!(fault_kind(&pod), None);
        answer_log(&mut pod, log);
        assert_eq!(fault_message(&pod), format!("Container failed with: {message}"));
    }
    assert_eq!(TrackedPod::new(with_container(crashed(), 0, false)).diagnosis_request(), None);
}

#[test]
fn the_fault_stands_while_the_log_of_a_later_crash_is_read() {
    let mut pod = TrackedPod::new(with_container(crashed_silently(0), 0, false));
    answer_log(&mut pod, Ok("first"));
    pod.update(with_container(crashed_silently(0), 1, false));
    assert!(fault_message(&pod).ends_with("first"));
    answer_log(&mut pod, Ok("second"));
    assert!(fault_message(&pod).ends_with("second"));
}

#[test]
fn a_pod_that_crashes_after_each_readiness_fails_at_its_second_exit_and_backs_off_at_its_third() {
    let mut pod = TrackedPod::new(with_container(running(), 0, true));
    pod.update(with_container(crashed_silently(0), 0, false));
    assert_eq!((fault_kind(&pod), pod.diagnosis_request()), (None, None));
    for (restarts, kind) in [(1, FaultKind::Container), (2, FaultKind::BackOff)] {
        pod.update(with_container(running(), restarts, true));
        assert_eq!(fault_kind(&pod), None);
        pod.update(with_container(crashed_silently(0), restarts, false));
        answer_log(&mut pod, Ok("out of cheese"));
        assert_eq!(fault_kind(&pod), Some(kind));
    }
    let expected = "\"app\" exited with code 3, and has had 2 restarts. Its last output:\nout of cheese";
    assert_eq!(fault_message(&pod), format!("Container failed with: {expected}"));
    pod.update(with_container(running(), 3, false));
    assert_eq!(fault_kind(&pod), Some(FaultKind::Container), "callers wait for a container that runs");
}

#[test]
fn old_crashes_are_not_held_against_a_pod() {
    let mut pod = TrackedPod::new(with_container(running(), 7, true));
    pod.update(with_container(running(), 7, false));
    assert_eq!(fault_kind(&pod), None, "it only fails its readiness probe");
    pod.update(with_container(crashed_silently(10), 7, false));
    assert_eq!((fault_kind(&pod), pod.diagnosis_request()), (None, None), "the kubelet restarts it at once");
}

#[test]
fn a_new_scaler_tells_a_crash_loop_from_a_failing_probe() {
    let first_seen = |state: Value| {
        let pod = snapshot(|pod| {
            pod["status"]["containerStatuses"] = json!([container(state, 4, false)]);
            pod["status"]["conditions"] =
                json!([{"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T01:00:00Z"}]);
        });
        fault_kind(&TrackedPod::new(pod.unwrap()))
    };
    assert_eq!(first_seen(json!({"waiting": {"reason": "CrashLoopBackOff"}})), Some(FaultKind::BackOff));
    assert_eq!(
        first_seen(json!({"running": {"startedAt": "2026-01-01T01:00:40Z"}})),
        Some(FaultKind::Container)
    );
    assert_eq!(first_seen(json!({"running": {"startedAt": "2026-01-01T00:10:00Z"}})), None);
}

#[test]
fn a_failed_pull_fails_the_start_only_when_its_retry_has_failed() {
    for failure in ["ErrImagePull", "RegistryUnavailable"] {
        let mut pod = TrackedPod::new(waiting(failure, "i/o timeout"));
        for (reason, kind) in [
            (failure, FaultKind::Waiting),
            ("ImagePullBackOff", FaultKind::Waiting),
            (failure, FaultKind::Resources),
            ("ImagePullBackOff", FaultKind::Resources),
            ("CreateContainerError", FaultKind::Waiting),
        ] {
            pod.update(waiting(reason, "i/o timeout"));
            assert_eq!(fault_kind(&pod), Some(kind), "{reason}");
        }
    }
    assert_eq!(
        TrackedPod::new(waiting("ImagePullBackOff", "")).diagnosis_request(),
        None,
        "a slow pull has no limit here"
    );
}

#[test]
fn a_config_error_fails_the_start_at_once_only_if_its_cause_lasts() {
    let error = |message| TrackedPod::new(waiting("CreateContainerConfigError", message));
    for lasting in ["secret \"key\" not found", "couldn't find key TOKEN in Secret shop/key"] {
        assert_eq!(
            (fault_kind(&error(lasting)), error(lasting).diagnosis_request()),
            (Some(FaultKind::Resources), None)
        );
    }
    let mut pod = error("failed to sync secret cache: timed out waiting for the condition");
    assert_eq!(
        (fault_kind(&pod), pod.diagnosis_request()),
        (Some(FaultKind::Waiting), Some(DiagnosisRequest::Retry))
    );
    pod.diagnose(Diagnosis::RetryTimedOut);
    assert_eq!((fault_kind(&pod), pod.diagnosis_request()), (Some(FaultKind::Resources), None));
}

#[test]
fn a_pod_with_an_injected_container_probe_or_gate_is_left_to_the_kubelet() {
    let probe = json!({"httpGet": {"path": "ready"}});
    let revision =
        serde_json::from_value(json!({"containers": [{"name": "app", "readinessProbe": probe}]})).unwrap();
    let is_probed = |inject: &dyn Fn(&mut Value)| {
        let pod = snapshot(|pod| {
            // As it is rendered, and then defaulted by the API server.
            let get = json!({"path": "ready", "port": 8080, "scheme": "HTTP"});
            pod["spec"]["containers"][0]["readinessProbe"] = json!({"httpGet": get, "periodSeconds": 1});
            inject(&mut pod["spec"]);
        });
        TrackedPod::new(pod.unwrap()).early_checks(&revision).is_some()
    };
    assert!(is_probed(&|spec| spec["containers"][0]["env"] = json!([{"name": "HARMLESS"}])));

    assert!(!is_probed(&|spec| spec["containers"].as_array_mut().unwrap().push(json!({"name": "proxy"}))));
    assert!(!is_probed(
        &|spec| spec["initContainers"] = json!([{"name": "proxy", "restartPolicy": "Always"}])
    ));
    assert!(
        !is_probed(&|spec| spec["readinessGates"] = json!([{"conditionType": "example.com/registered"}]))
    );
    assert!(!is_probed(&|spec| spec["containers"][0]["readinessProbe"]["httpGet"]["port"] = 15020.into()));
    assert!(!is_probed(&|spec| spec["containers"][0]["lifecycle"] = json!({"postStart": {}})));
    for kind in ["startupProbe", "livenessProbe"] {
        assert!(
            !is_probed(&|spec| spec["containers"][0][kind] = json!({"tcpSocket": {"port": 8080}})),
            "{kind}"
        );
    }
}
