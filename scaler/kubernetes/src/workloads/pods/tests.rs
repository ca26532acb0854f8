use serde_json::{Value, json};
use tidegate_core::FaultKind;

use super::*;

const BEGAN: &str = "2026-01-01T00:00:00Z";

fn seen(edit: impl FnOnce(&mut Value)) -> Option<Seen> {
    let mut pod = json!({
        "metadata": {"name": "p", "uid": "u", "labels": {keys::REVISION_UID: "r"}},
        "spec": {"nodeName": "n", "containers": [{"name": "app"}]},
        "status": {"podIP": "10.0.0.1", "startTime": BEGAN},
    });
    edit(&mut pod);
    Seen::of(&serde_json::from_value(pod).unwrap())
}

fn container(state: Value, restarts: u32, ready: bool) -> Value {
    let last = if restarts > 0 { crashed() } else { json!({}) };
    json!({"name": "app", "image": "", "imageID": "", "ready": ready, "restartCount": restarts, "state": state, "lastState": last})
}

fn with(state: Value, restarts: u32, ready: bool) -> Seen {
    seen(|pod| {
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

fn verdict(pod: &Tracked) -> (Phase, String) {
    let instance = pod.instance(80);
    (instance.phase, instance.fault.map(|fault| fault.reason).unwrap_or_default())
}

#[test]
fn a_crash_before_readiness_is_a_fault_until_the_pod_is_ready() {
    let mut pod = Tracked::new(with(crashed(), 0, false));
    assert_eq!(pod.instance(80).fault.unwrap().message, "Container failed with: no database");
    pod.update(with(running(), 1, false));
    assert_eq!(verdict(&pod), (Phase::Starting, "ExitCode5".into()));
    pod.update(with(running(), 1, true));
    assert_eq!(verdict(&pod), (Phase::Ready, String::new()));
}

#[test]
fn after_readiness_only_a_restart_that_fails_too_is_a_fault() {
    let mut pod = Tracked::new(with(running(), 0, true));
    for step in [with(crashed(), 0, false), with(running(), 1, false)] {
        pod.update(step);
        assert_eq!((verdict(&pod), pod.errand()), ((Phase::Unready, String::new()), None));
    }
    pod.update(with(json!({"waiting": {"reason": "CrashLoopBackOff"}}), 1, false));
    assert_eq!(verdict(&pod), (Phase::Unready, "ExitCode5".into()));
}

#[test]
fn a_pod_first_seen_while_it_restarts_is_known_to_have_served() {
    let pod = seen(|pod| {
        pod["status"]["containerStatuses"] = json!([container(running(), 1, false)]);
        pod["status"]["conditions"] =
            json!([{"type": "Ready", "status": "False", "lastTransitionTime": "2026-01-01T01:00:00Z"}]);
    });
    assert_eq!(verdict(&Tracked::new(pod.unwrap())), (Phase::Unready, String::new()));
}

#[test]
fn a_probed_pod_is_usable_until_its_probe_fails_or_it_crashes() {
    let mut pod = Tracked::new(with(json!({"waiting": {"reason": "ContainerCreating"}}), 0, false));
    let errand = pod.errand().unwrap();
    for passing in [true, false, true] {
        pod.learn(errand, Finding::Passing(passing));
        pod.update(with(running(), 0, false));
        assert_eq!(pod.instance(80).is_usable(), passing);
    }
    pod.update(with(running(), 1, false));
    pod.learn(errand, Finding::Passing(true));
    assert_eq!(verdict(&pod).0, Phase::Unready, "a pass from before the crash counts for nothing");
    pod.learn(pod.errand().unwrap(), Finding::Passing(true));
    assert_eq!(verdict(&pod).0, Phase::Probed);
}

#[test]
fn a_pod_with_a_sidecar_is_not_probed_before_all_its_containers_run() {
    let errand = |side: Value| {
        let pod = seen(|pod| {
            pod["spec"]["containers"] = json!([{"name": "app"}, {"name": "side"}]);
            pod["status"]["containerStatuses"] =
                json!([container(running(), 0, false), container(side, 0, false)]);
        });
        Tracked::new(pod.unwrap()).errand()
    };
    assert_eq!(errand(json!({"waiting": {}})), None);
    assert!(matches!(errand(running()), Some(Errand::Probe { .. })));
}

#[test]
fn a_missing_image_fails_the_start_but_a_missing_node_does_not() {
    let kind = |seen| Tracked::new(seen).instance(80).fault.map(|fault| fault.kind);
    assert_eq!(
        kind(with(json!({"waiting": {"reason": "ErrImagePull"}}), 0, false)),
        Some(FaultKind::Resources)
    );
    assert_eq!(kind(with(json!({"waiting": {"reason": "ContainerCreating"}}), 0, false)), None);
    let unplaced =
        seen(|pod| pod["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "False"}]));
    assert_eq!(kind(unplaced.unwrap()), Some(FaultKind::Waiting));
}

#[test]
fn ended_pods_and_local_addresses_are_never_used() {
    assert_eq!(seen(|pod| pod["status"]["phase"] = "Failed".into()), None);
    for ip in ["127.0.0.1", "169.254.0.1", "::1", "::ffff:127.0.0.1", "fe80::1", "0.0.0.0"] {
        assert_eq!(seen(|pod| pod["status"]["podIP"] = ip.into()).unwrap().ip, None, "{ip}");
    }
}

#[test]
fn what_only_the_kubelet_can_judge_is_left_to_it() {
    let ports = |spec: Value| {
        early_checks(&serde_json::from_value(spec).unwrap())
            .map(|checks| checks.iter().map(|it| it.port()).collect::<Vec<_>>())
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
