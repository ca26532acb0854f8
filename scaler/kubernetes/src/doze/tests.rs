//! The sizes that dozing pods are given, and what is said when they cannot have them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate_core::Doze;

use super::record::{RECORD, Record, observe};
use super::requests::{Resource, requested, running_containers};
use super::write::refusal;

const MIB: u64 = 1 << 20;

fn container(name: &str, cpu: &str, memory: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu, "memory": memory}}})
}

fn pod(spec: Value, status: Value) -> Pod {
    serde_json::from_value(json!({"spec": spec, "status": status})).unwrap()
}

fn doze(memory_request: Option<u64>) -> Option<Doze> {
    let mut doze = Doze::new(Timestamp::UNIX_EPOCH);
    doze.memory_request = memory_request;
    Some(doze)
}

/// `pod` with the record that `original` gets when it dozes.
fn marked(mut pod: Pod, original: &Pod, doze: Option<Doze>) -> Pod {
    pod.metadata.annotations = Some([(RECORD.into(), json!(Record::new(original, doze)).to_string())].into());
    pod
}

#[test]
fn cpu_shrinks_at_once_and_memory_in_each_containers_share_and_both_come_back_as_they_were() {
    let mut sidecar = container("proxy", "5m", "100Mi");
    sidecar["restartPolicy"] = "Always".into();
    let init = json!([container("migrate", "100m", "10Mi"), sidecar]);
    let full =
        pod(json!({"containers": [container("app", "0.5", "300Mi")], "initContainers": init}), json!({}));
    let patch = |pod: &Pod, doze| Record::new(pod, doze).resize_patch(pod);
    assert_eq!(patch(&full, doze(None)), Some(json!({"containers": [container("app", "10m", "300Mi")]})));
    assert_eq!(patch(&full, doze(Some(500 * MIB))), patch(&full, doze(None)));
    let shrunk = json!({
        "containers": [container("app", "10m", "30720Ki")],
        "initContainers": [container("proxy", "5m", "10240Ki")],
    });
    assert_eq!(patch(&full, doze(Some(40 * MIB))), Some(shrunk));
    assert!(observe(&marked(full.clone(), &full, doze(None))).1.is_unfinished);

    let mut small = json!(full.spec);
    small["containers"][0] = container("app", "10m", "30Mi");
    small["initContainers"][1]["resources"]["requests"]["memory"] = "10Mi".into();
    let small = marked(pod(small, json!({})), &full, doze(Some(40 * MIB)));
    let (_, size) = observe(&small);
    // The init container's 100m still count.
    assert_eq!((size.freed_millicores, size.freed_bytes, size.is_unfinished), (405, 360 * MIB, false));
    let restored = json!({
        "containers": [container("app", "0.5", "300Mi")],
        "initContainers": [container("proxy", "5m", "100Mi")],
    });
    assert_eq!(patch(&small, None), Some(restored));
}

#[test]
fn a_resize_that_would_change_the_class_or_restart_a_container_is_not_made() {
    let reason = |pod: &Pod| observe(&marked(pod.clone(), pod, doze(None))).1.obstacle.unwrap().reason;
    let mut app = container("app", "1", "1Gi");
    let guaranteed = pod(json!({"containers": [app]}), json!({"qosClass": "Guaranteed"}));
    assert_eq!(Record::new(&guaranteed, doze(Some(MIB))).resize_patch(&guaranteed), None);
    assert_eq!(reason(&guaranteed), "GuaranteedPod");

    app["resizePolicy"] = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let restarting = pod(json!({"containers": [app]}), json!({}));
    let patch = Record::new(&restarting, doze(Some(MIB))).resize_patch(&restarting);
    assert_eq!(patch, Some(json!({"containers": [container("app", "10m", "1Gi")]})));
    assert_eq!(reason(&restarting), "RestartRequired");
}

#[test]
fn the_kubelets_refusal_counts_only_while_the_spec_differs_from_what_it_has_allocated() {
    let message = |reason: &str, requested: &str| {
        let mut status = container("app", "10m", "100Mi");
        let rest = json!({"image": "", "imageID": "", "ready": true, "restartCount": 0});
        status.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
        let pending =
            json!({"type": "PodResizePending", "status": "True", "reason": reason, "message": "no"});
        let status = json!({"conditions": [pending], "containerStatuses": [status]});
        let (_, size) = observe(&pod(json!({"containers": [container("app", "10m", requested)]}), status));
        size.obstacle.map(|obstacle| obstacle.message)
    };
    assert_eq!(
        message("Deferred", "1Gi").unwrap(),
        "Its pod serves, but cannot grow back. The kubelet says: no"
    );
    assert_eq!(message("Infeasible", "8Mi").unwrap(), "Its pod cannot shrink. The kubelet says: no");
    assert_eq!((message("Deferred", "100Mi"), message("Deferred", "8Mi")), (None, None));
}

#[test]
fn a_cluster_without_the_subresource_is_named_and_an_outage_is_no_refusal() {
    let reason = |code: u16| {
        let status = serde_json::from_value(json!({"status": "Failure", "code": code})).unwrap();
        refusal(kube::Error::Api(status), doze(None)).ok().map(|obstacle| obstacle.reason)
    };
    assert_eq!(reason(404).unwrap(), "ResizeUnsupported");
    assert_eq!(reason(403).unwrap(), "ResizeRefused");
    assert_eq!((reason(409), reason(503)), (None, None));
}

/// Applies the resize that this mark calls for, as the API server would.
fn resized(pod: &Pod, doze: Option<Doze>) -> Pod {
    let mut spec = json!(pod.spec);
    let patch = Record::new(pod, doze).resize_patch(pod).unwrap_or_default();
    for change in patch["containers"].as_array().into_iter().flatten() {
        let mut containers = spec["containers"].as_array_mut().unwrap().iter_mut();
        *containers.find(|container| container["name"] == change["name"]).unwrap() = change.clone();
    }
    marked(self::pod(spec, json!({})), pod, doze)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_series_of_resizes_settles_covers_the_memory_and_ends_at_the_full_size(
        sizes in proptest::collection::vec((0..2000_u32, 0..4000_u32, "(Mi|M|Ki|)"), 1..4),
        memory_requests in proptest::collection::vec(1..(8_u64 << 30), 1..4),
    ) {
        let containers = sizes.iter().enumerate().map(|(index, (cpu, memory, unit))| {
            container(&index.to_string(), &format!("{cpu}m"), &format!("{memory}{unit}"))
        });
        let full = pod(json!({"containers": Vec::from_iter(containers)}), json!({}));
        let memory = |pod: &Pod| -> u64 {
            running_containers(pod).map(|(_, container)| Resource::Memory.amount(&requested(container))).sum()
        };
        let mut present = full.clone();
        for request in memory_requests {
            present = resized(&present, doze(Some(request)));
            prop_assert!(!observe(&present).1.is_unfinished);
            prop_assert!((request.min(memory(&full))..=memory(&full)).contains(&memory(&present)));
        }
        prop_assert_eq!(resized(&present, None).spec, full.spec);
    }
}
