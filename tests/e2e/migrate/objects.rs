//! What `migrate` reports about Knative's objects.

use serde_json::{Value, json};

use super::{Report, config, service};

fn left_by_knative() -> Vec<Value> {
    let lines = include_str!("../../cluster/takeover/left-by-knative.jsonl").lines();
    let mut objects: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    for object in &mut objects {
        object["metadata"]["namespace"] = "legacy".into();
    }
    objects
}

fn find<'a>(objects: &'a mut [Value], kind: &str, name: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
}

#[test]
fn each_object_gets_its_own_support_level() {
    let image = json!({"image": "app"});
    let annotated = |name, key: &str| {
        let mut service = service(name, image.clone());
        service["spec"]["template"]["metadata"]["annotations"][key] = "other.example.com".into();
        service
    };
    let mut pair = service("pair", json!({"image": "app", "ports": [{"containerPort": 80}]}));
    pair["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(image.clone());
    let broker = json!({"apiVersion": "eventing.knative.dev/v1", "kind": "Broker", "name": "b"});
    let report = Report::for_objects(&[
        service("misspelt", json!({"imag": "app"})),
        service("valid", image.clone()),
        service("terminal", json!({"image": "app", "tty": true})),
        annotated("sized", "queue.sidecar.serving.knative.dev/cpu-resource-request"),
        annotated("classed", "autoscaling.knative.dev/class"),
        pair,
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "unrelated"}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"newField": 1}}),
        json!({"apiVersion": "serving.knative.dev/v1beta1", "kind": "DomainMapping",
               "metadata": {"name": "events.example.com"}, "spec": {"ref": broker}}),
    ]);
    assert_eq!(report.support_levels().len(), 7);
    assert_eq!(report.support_levels()[1], ("valid", "supported"));
    assert_eq!(report.0["objects"][2]["source"], "all.json:3");
    report.assert_remark("misspelt", "containers[0].imag", "refused", "did you mean \"image\"");
    report.assert_remark("terminal", "containers[0].tty", "refused", "");
    report.assert_remark("sized", "cpu-resource-request", "different", "no sidecar");
    report.assert_remark("classed", "class", "different", "no PodAutoscaler");
    report.assert_remark("pair", "containers[1", "different", "readiness probe");
    report.assert_remark("events.example.com", "spec.ref", "refused", "cannot be mapped");
}

#[test]
fn objects_are_judged_under_the_converted_settings() {
    let mut aliased = service("aliased", json!({"image": "app"}));
    aliased["spec"]["template"]["spec"]["hostAliases"] = json!([{"ip": "192.0.2.1", "hostnames": ["db"]}]);
    let gate = config("features", json!({"kubernetes.podspec-hostaliases": "Enabled"}));
    assert_eq!(Report::for_objects(&[aliased.clone(), gate]).support_levels()[1], ("aliased", "supported"));
    assert_eq!(Report::for_objects(&[aliased]).support_levels(), [("aliased", "refused")]);
}

#[test]
fn what_knative_left_is_supported_and_owned_objects_are_not_listed_separately() {
    let objects = [left_by_knative(), vec![config("domain", json!({"example.com": ""}))]].concat();
    let names = ["config-domain", "inner", "nap", "plain", "shop", "shop.example.org"];
    assert_eq!(Report::for_objects(&objects).support_levels(), names.map(|name| (name, "supported")));
}

#[test]
fn a_takeover_that_would_change_a_url_or_a_revision_is_reported() {
    let mut objects = left_by_knative();
    find(&mut objects, "Configuration", "plain")["spec"]["template"]["spec"]["idleTimeoutSeconds"] = 5.into();
    for revision in ["shop-00001", "nap-00001"] {
        find(&mut objects, "Revision", revision)["spec"]["hostNetwork"] = true.into();
    }
    let report = Report::for_objects(&objects);
    report.assert_remark("shop", "status.url", "different", "would become http://shop.legacy.localhost");
    report.assert_remark("plain", "spec.template", "different", "new Revision");
    report.assert_remark("shop-00001", "hostNetwork", "refused", "");
    // No Route refers to `nap-00001`, so its refused field is not reported.
    assert!(report.support_levels().iter().all(|(name, _)| *name != "nap-00001"));
    assert!(report.support_levels().contains(&("inner", "supported")));
}

#[test]
fn the_clusters_own_domain_is_read_from_the_addresses() {
    let moved = json!(left_by_knative()).to_string().replace("svc.cluster.local", "svc.k8s.internal");
    let objects = [serde_json::from_str(&moved).unwrap(), vec![config("domain", json!({}))]].concat();
    let report = Report::for_objects(&objects);
    assert_eq!(report.0["settings"], json!({"cluster-domain": "k8s.internal", "domain": "svc.k8s.internal"}));
    report.assert_remark("shop", "status.url", "different", "no longer be public");
}
