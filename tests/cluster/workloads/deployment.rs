//! A Revision's Deployment and HPA: their contents, the repair of drift, and that a settled one is not rewritten.

use serde_json::{Value, json};

use super::{App, DEPLOYMENT, REVISION, SERVICE, pod_of, wait_recovery};
use crate::harness::{
    Namespace, SYSTEM_NAMESPACE, app_image, assert_served, deploy_tidegate, eventually, kubectl,
};

fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

#[tokio::test]
async fn a_pod_runs_its_init_container_mounts_its_volumes_and_knows_its_port() {
    let mount = json!([{"name": "shared", "mountPath": "/shared"}]);
    let init = json!([{"image": app_image(), "command": ["mkdir", "/shared/made"], "volumeMounts": mount}]);
    let namespace = App::awake()
        .spec("initContainers", init)
        .spec("volumes", json!([{"name": "shared", "emptyDir": {}}]))
        .spec("nodeSelector", json!({"kubernetes.io/os": "linux"}))
        .container("volumeMounts", mount)
        .container(
            "startupProbe",
            json!({"exec": {"command": ["test", "-d", "/shared/made"]}, "periodSeconds": 1}),
        )
        .container("livenessProbe", json!({"httpGet": {"path": "/ready", "port": "h2c"}}))
        .container("ports", json!([{"name": "h2c", "containerPort": 7000}]))
        .env("SELF", "$(K_REVISION):$(PORT)")
        .deploy("pod")
        .await;
    let seen = namespace.get("app", "/").await.json();
    assert_eq!([&seen["env"]["SELF"], &seen["protocol"]], ["app-00001:7000", "HTTP/2.0"]);
}

#[tokio::test]
async fn drift_is_undone_and_a_deleted_deployment_comes_back() {
    let namespace = App::asleep().deploy("drift").await;
    let original = namespace.object(DEPLOYMENT).await;
    for edit in [
        json!({"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "dev.local/other:1"}),
        json!({"op": "add", "path": "/spec/template/spec/containers/0/args", "value": ["added"]}),
        json!({"op": "remove", "path": "/metadata/labels"}),
    ] {
        namespace.kubectl(&format!("patch {DEPLOYMENT} --type json -p [{edit}]")).await.assert_success();
        let restored = |deployment: &Value| {
            container(deployment) == container(&original)
                && deployment["metadata"]["labels"] == original["metadata"]["labels"]
        };
        assert_eq!(
            namespace.wait_for(DEPLOYMENT, restored).await["metadata"]["uid"],
            original["metadata"]["uid"]
        );
    }
    namespace.kubectl(&format!("delete {DEPLOYMENT}")).await.assert_success();
    assert_served(&namespace.get("app", "/").await);
}

#[tokio::test]
async fn editing_how_a_revision_scales_leaves_its_deployment_and_its_pod_alone() {
    let resources = json!({"requests": {"cpu": "0.01"}});
    let namespace = App::awake().container("resources", resources).deploy("rest").await;
    let pod = pod_of(&namespace.get("app", "/").await);
    let before = namespace.object(DEPLOYMENT).await;
    namespace
        .kubectl(&format!("annotate --overwrite {REVISION} autoscaling.knative.dev/min-scale=2"))
        .await
        .assert_success();
    let after = namespace.wait_for(DEPLOYMENT, |deployment| deployment["status"]["readyReplicas"] == 2).await;
    let generation = |deployment: &Value| deployment["metadata"]["generation"].as_i64().unwrap();
    assert_eq!(generation(&after), generation(&before) + 1, "only the count was written");
    assert!(namespace.object(&format!("pod/{pod}")).await["metadata"]["deletionTimestamp"].is_null());
}

#[tokio::test]
async fn someone_elses_deployment_is_reported_and_left_alone() {
    let namespace = Namespace::new("not-owned").await;
    namespace
        .kubectl("create deployment app-00001-deployment --image dev.local/theirs:1 --replicas 0")
        .await
        .assert_success();
    namespace.apply(App::new()).await;
    assert_eq!(namespace.wait_condition(REVISION, "Ready", "False").await["reason"], "NotOwned");
    assert_eq!(namespace.object(DEPLOYMENT).await["metadata"]["generation"], 1);

    namespace.kubectl(&format!("delete {DEPLOYMENT}")).await.assert_success();
    namespace.wait_ready(SERVICE).await;
    wait_recovery(&namespace).await;
}

#[tokio::test]
async fn the_hpa_class_has_an_hpa_for_as_long_as_it_is_chosen() {
    let app = App::new().scaling("class", "hpa.autoscaling.knative.dev").scaling("target", "60");
    let namespace = app.scaling("max-scale", "4").scaling("window", "30s").deploy("hpa").await;
    let hpa = namespace.wait_for("hpa/app-00001", |hpa| hpa["spec"]["maxReplicas"] == 4).await;
    assert_eq!(hpa["spec"]["scaleTargetRef"]["name"], "app-00001-deployment");
    assert_eq!(hpa["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 60);
    assert_served(&namespace.get("app", "/").await);

    namespace
        .kubectl(&format!("annotate --overwrite {REVISION} autoscaling.knative.dev/max-scale=6"))
        .await
        .assert_success();
    namespace.wait_for("hpa/app-00001", |hpa| hpa["spec"]["maxReplicas"] == 6).await;
    namespace.kubectl(&format!("annotate {REVISION} autoscaling.knative.dev/class-")).await.assert_success();
    eventually("the HPA to go", async || (namespace.object("hpa").await["items"] == json!([])).then_some(()))
        .await;
}

/// How many PUTs of Deployments and HPAs the API server has served, including those that changed nothing.
async fn count_puts() -> u64 {
    let metrics = kubectl("get --raw /metrics").await.text();
    let lines = metrics.lines().filter(|line| line.starts_with("apiserver_request_total"));
    lines
        .filter(|line| line.contains(r#"verb="PUT""#) && line.contains(r#"subresource="""#))
        .filter(|line| {
            line.contains(r#"resource="deployments""#) || line.contains("horizontalpodautoscalers")
        })
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

#[tokio::test]
async fn a_new_leader_rewrites_nothing_that_is_settled() {
    let namespace = Namespace::exclusive("settled").await;
    let app = App::new().scaling("class", "hpa.autoscaling.knative.dev").scaling("metric", "memory");
    let app = app.scaling("target", "1024").container("resources", json!({"requests": {"cpu": "0.01"}}));
    namespace.apply(app.env("EMPTY", "")).await;
    namespace.wait_ready(SERVICE).await;
    namespace.wait_for("hpa/app-00001", |_| true).await;
    let before = count_puts().await;

    kubectl(&format!("-n {SYSTEM_NAMESPACE} delete pods -l app.kubernetes.io/name=tidegate"))
        .await
        .assert_success();
    deploy_tidegate("").await;
    // One deliberate drift shows that the new leader is reconciling, and that its writes are counted.
    namespace.kubectl(&format!("label {DEPLOYMENT} app-")).await.assert_success();
    namespace.wait_for(DEPLOYMENT, |deployment| deployment["metadata"]["labels"]["app"].is_string()).await;
    assert_eq!(count_puts().await, before + 1);
}
