//! Invalid settings are refused, and the last good ones stay in use.

use serde_json::Value;

use crate::harness::{
    App, Namespace, SCALER_ADMIN_PORT, SYSTEM_NAMESPACE, deploy_tidegate, eventually, kubectl, system_object,
    tidegate, wait_gateways,
};

const REFUSED: &str = "tidegate_settings_refused";
const LAST_GOOD: &str = "configmap/tidegate-last-good-settings";

async fn wait_event(text: &str) {
    let events = format!(
        "-n {SYSTEM_NAMESPACE} get events --field-selector reason=SettingsRefused,involvedObject.name=tidegate-settings"
    );
    eventually(text, async || kubectl(&events).await.text().contains(text).then_some(())).await;
}

async fn wait_status(text: &str) {
    eventually(text, async || tidegate("status").await.stderr.contains(text).then_some(())).await;
}

async fn scale(replicas: usize) {
    kubectl(&format!("-n {SYSTEM_NAMESPACE} scale deployment/tidegate --replicas {replicas}"))
        .await
        .assert_success();
}

#[tokio::test]
async fn the_last_good_settings_outlive_every_pod_and_without_them_no_pod_gets_ready() {
    let namespace = App::asleep().deploy_in(Namespace::exclusive("refused").await).await;
    deploy_tidegate("--set settings.logging.enable-request-log=true").await;
    let saved = async || system_object(LAST_GOOD).await["data"]["settings.yaml"].take();
    let has_the_setting = |text: &Value| text.to_string().contains("logging.enable-request-log: true");
    let good = eventually("the copy", async || Some(saved().await).filter(has_the_setting)).await;

    // The invalid value is unique to this run, because Events from earlier runs stay for an hour.
    deploy_tidegate(&format!("--set settings.stable-window={}", namespace.name)).await;
    wait_event(&namespace.name).await;
    wait_status("refused because of stable-window; its Events say how to mend it. The last good").await;
    kubectl(&format!("-n {SYSTEM_NAMESPACE} delete pods -l app.kubernetes.io/name=tidegate --wait=false"))
        .await
        .assert_success();
    for pod in wait_gateways(2).await {
        assert_eq!(pod.metric(SCALER_ADMIN_PORT, REFUSED).await, Some(1.0));
        assert_eq!(pod.get(&namespace.host("app"), "/").await.status, 200);
        let log = format!("-n {SYSTEM_NAMESPACE} logs {} -c gateway", pod.name);
        eventually("the request log", async || {
            kubectl(&log).await.text().contains(&namespace.name).then_some(())
        })
        .await;
    }
    assert_eq!(saved().await, good);

    scale(0).await;
    wait_gateways(0).await;
    kubectl(&format!(r#"-n {SYSTEM_NAMESPACE} patch {LAST_GOOD} --type merge -p {{"data":null}}"#))
        .await
        .assert_success();
    scale(2).await;
    let pod = eventually("a pod", async || {
        let pods = system_object("pods -l app.kubernetes.io/name=tidegate").await;
        let pod = &pods["items"].get(0)?;
        let ip = pod["status"]["podIP"].as_str()?.parse().ok()?;
        Some(crate::harness::Pod { name: pod["metadata"]["name"].as_str()?.into(), ip })
    })
    .await;
    pod.wait_metric(SCALER_ADMIN_PORT, REFUSED, 1.0).await;
    wait_event("no earlier good settings").await;
    wait_status("refused because of stable-window").await;
    assert_eq!(system_object("deployment/tidegate").await["status"]["readyReplicas"], Value::Null);

    deploy_tidegate("").await;
    assert!(wait_gateways(2).await.contains(&pod), "it starts with no restart");
    assert_eq!(pod.metric(SCALER_ADMIN_PORT, REFUSED).await, Some(0.0));
    assert_eq!(pod.get(&namespace.host("app"), "/").await.status, 200);
    assert!(!tidegate("status").await.stderr.contains("refused"));
}
