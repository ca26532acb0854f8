use tidegate_api::ContainerStatus;

use super::*;

fn revision(annotations: Value, spec: Value) -> Revision {
    let labels = json!({keys::SERVICE: "shop", keys::CONFIGURATION: "shop", keys::ROUTING_STATE: "active"});
    let metadata = json!({"name": "shop-00001", "namespace": "ns", "uid": "u1", "labels": labels, "annotations": annotations});
    serde_json::from_value(json!({"apiVersion": "serving.knative.dev/v1", "kind": "Revision", "metadata": metadata, "spec": spec}))
        .unwrap()
}

fn plain(annotations: Value) -> Revision {
    revision(annotations, json!({"containers": [{"name": "app", "image": "shop:1"}]}))
}

fn pod(spec: Value) -> Value {
    deployment(&revision(json!({}), spec), Tier::Full, &PinnedImages::default(), &Settings::default())["spec"]
        ["template"]["spec"]
        .take()
}

#[test]
fn a_plain_revision_gets_one_container_that_the_kubelet_can_probe() {
    let pinned = ContainerStatus { name: "app".into(), image_digest: "shop@sha256:1".into() };
    let images = PinnedImages { containers: vec![pinned], init_containers: Vec::new() };
    let made = deployment(&plain(json!({})), Tier::Full, &images, &Settings::default());
    assert_eq!(made["metadata"]["name"], "shop-00001-deployment");
    assert_eq!(made["metadata"]["ownerReferences"][0]["uid"], "u1");
    assert_eq!(made["spec"]["selector"], json!({"matchLabels": {keys::REVISION_UID: "u1"}}));
    assert_eq!(made["spec"]["replicas"], Value::Null);
    let env =
        [("PORT", "8080"), ("K_REVISION", "shop-00001"), ("K_CONFIGURATION", "shop"), ("K_SERVICE", "shop")];
    assert_eq!(
        made["spec"]["template"]["spec"]["containers"],
        json!([{
            "name": "app",
            "image": "shop@sha256:1",
            "env": env.map(|(name, value)| json!({"name": name, "value": value})),
            "ports": [{"name": "user-port", "containerPort": 8080}],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
            "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }])
    );
}

#[test]
fn routing_scaling_and_stopping_leave_the_deployment_as_it_is() {
    let render = |revision| deployment(&revision, Tier::Full, &PinnedImages::default(), &Settings::default());
    let mut edited = plain(json!({
        "team": "a", keys::MIN_SCALE: "3", keys::STOPPED: "true", keys::ROUTES: "shop", keys::MAX_HELD: "5", keys::NO_GC: "true",
        keys::RESERVE: "enable", keys::RESERVE_REPLICAS: "2",
    }));
    edited.metadata.labels.get_or_insert_default().insert(keys::ROUTING_STATE.into(), "reserve".into());
    assert_eq!(render(edited), render(plain(json!({"team": "a"}))));
    assert_eq!(
        render(plain(json!({"team": "a"})))["spec"]["template"]["metadata"]["annotations"]["team"],
        "a"
    );
}

#[test]
fn probes_get_port_numbers_keep_their_timings_and_lose_their_host() {
    let made = pod(json!({"containers": [{
        "name": "app",
        "ports": [{"name": "h2c", "containerPort": 7000}],
        "readinessProbe": {"httpGet": {"port": "h2c", "host": "elsewhere.test"}, "periodSeconds": 7},
        "livenessProbe": {"tcpSocket": {"port": 7001}},
        "startupProbe": {"grpc": {"port": 0}},
    }]}));
    let app = &made["containers"][0];
    assert_eq!(app["readinessProbe"], json!({"httpGet": {"port": 7000}, "periodSeconds": 7}));
    assert_eq!(app["livenessProbe"], json!({"tcpSocket": {"port": 7001}}));
    assert_eq!(app["startupProbe"], json!({"grpc": {"port": 7000}}));
}

#[test]
fn a_probe_scheme_is_spelt_as_kubernetes_wants_it() {
    let made =
        pod(json!({"containers": [{"name": "app", "readinessProbe": {"httpGet": {"scheme": "http"}}}]}));
    assert_eq!(made["containers"][0]["readinessProbe"]["httpGet"]["scheme"], "HTTP");
}

#[test]
fn only_the_serving_container_gets_the_port_and_init_containers_get_no_hook() {
    let made = pod(json!({
        "timeoutSeconds": 3,
        "initContainers": [{"name": "init"}],
        "containers": [{"name": "side"}, {"name": "app", "ports": [{"containerPort": 7000}]}],
    }));
    let [side, app] = [&made["containers"][0], &made["containers"][1]];
    assert_eq!(app["env"][0], json!({"name": "PORT", "value": "7000"}));
    assert_eq!((&side["env"][0]["name"], &side["readinessProbe"]), (&json!("K_REVISION"), &Value::Null));
    assert_eq!(
        (&side["lifecycle"]["preStop"]["sleep"]["seconds"], &made["terminationGracePeriodSeconds"]),
        (&json!(3), &json!(3))
    );
    assert_eq!(
        made["initContainers"],
        json!([{"name": "init", "terminationMessagePolicy": "FallbackToLogsOnError"}])
    );
}

#[test]
fn scheduling_fields_and_gpus_pass_through_and_replace_the_default_spread() {
    let gpu = json!({"limits": {"example.com/gpu": "1"}});
    let given = json!({
        "containers": [{"name": "app", "resources": gpu}],
        "affinity": {"nodeAffinity": {}},
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "volumes": [{"name": "v", "emptyDir": {}}],
    });
    let made = pod(given.clone());
    for field in ["affinity", "nodeSelector", "tolerations", "volumes"] {
        assert_eq!(made[field], given[field]);
    }
    assert_eq!(made["containers"][0]["resources"], gpu);
    assert!(pod(json!({"containers": [{"name": "app"}]}))["affinity"]["podAntiAffinity"].is_object());
}

#[test]
fn the_hpa_class_alone_gets_an_hpa_with_its_metric() {
    assert_eq!(hpa(&plain(json!({})), &Settings::default()), None);
    let spec = |metric: &str, target: &str| {
        let annotations = json!({
            keys::CLASS: "hpa.autoscaling.knative.dev", keys::METRIC: metric, keys::TARGET: target, keys::WINDOW: "30s",
        });
        hpa(&plain(annotations), &Settings::default()).unwrap()["spec"].take()
    };
    let cpu = spec("cpu", "70.5");
    assert_eq!(cpu["scaleTargetRef"]["name"], "shop-00001-deployment");
    assert_eq!((&cpu["minReplicas"], &cpu["maxReplicas"]), (&json!(1), &json!(i32::MAX)));
    assert_eq!(cpu["behavior"]["scaleDown"]["stabilizationWindowSeconds"], 30);
    assert_eq!(cpu["metrics"][0]["resource"]["target"]["averageUtilization"], 71);
    assert_eq!(spec("memory", "200")["metrics"][0]["resource"]["target"]["averageValue"], "200Mi");
    assert_eq!(spec("queue", "2.5")["metrics"][0]["pods"]["target"]["averageValue"], "2500m");
}

fn reserved(mut annotations: Value, spec: Value) -> Value {
    annotations[keys::RESERVE] = "enable".into();
    deployment(&revision(annotations, spec), Tier::Reserved, &PinnedImages::default(), &Settings::default())
}

#[test]
fn neither_deployment_selects_the_pods_of_the_other() {
    let full = deployment(&plain(json!({})), Tier::Full, &PinnedImages::default(), &Settings::default());
    let small = reserved(json!({}), json!({"containers": [{"name": "app"}]}));
    let selects = |owner: &Value, other: &Value| {
        let mut wanted = owner["spec"]["selector"]["matchLabels"].as_object().unwrap().iter();
        wanted.all(|(key, value)| other["spec"]["template"]["metadata"]["labels"][key] == *value)
    };
    assert!(selects(&full, &full) && selects(&small, &small));
    assert!(!selects(&full, &small) && !selects(&small, &full));
}

#[test]
fn a_reserved_pod_asks_for_less_under_the_same_limits() {
    let full = json!({"requests": {"cpu": "1500m"}, "limits": {"cpu": "2", "memory": "1Gi", "example.com/gpu": "1"}});
    let spec = json!({
        "nodeSelector": {"pool": "fast", "zone": "a"},
        "containers": [{"name": "app", "ports": [{"containerPort": 80}], "resources": full}, {"name": "side"}],
    });
    let pod = |annotations| reserved(annotations, spec.clone())["spec"]["template"]["spec"].take();
    let requests = |annotations| pod(annotations)["containers"][0]["resources"]["requests"].take();
    assert_eq!(requests(json!({})), json!({"cpu": "150m", "memory": "524288Ki"}));
    assert_eq!(
        requests(json!({keys::RESERVED_CPU: "3", keys::RESERVED_MEMORY: "64Mi"})),
        json!({"cpu": "1500m", "memory": "64Mi"})
    );

    let made = pod(json!({keys::RESERVED_CPU: "5m", keys::RESERVED_NODE_SELECTOR: "pool=spot"}));
    assert_eq!(made["containers"][0]["resources"]["limits"], full["limits"]);
    assert_eq!(made["containers"][1]["resources"], Value::Null);
    assert_eq!(made["nodeSelector"], json!({"pool": "spot", "zone": "a"}));
}
