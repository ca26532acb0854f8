//! How the chart renders its values. These tests need helm, and leave the installation alone.

use serde_json::{Value, json};

use crate::harness::{Output, run_program};

const CHART: &str = "conf/helm/tidegate";

async fn render(template: &str, values: &str, flags: &str) -> Output {
    let arguments =
        format!("template {CHART} --kube-version 1.30.0 -s templates/{template}.yaml -f - {flags}");
    run_program("helm", &arguments, values).await
}

fn first_of_kind(kind: &str, rendered: Output) -> Value {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered.text()).unwrap();
    objects.into_iter().find(|object| object["kind"] == kind).unwrap()
}

async fn settings(values: &str, flags: &str) -> Value {
    let config_map = first_of_kind("ConfigMap", render("settings", values, flags).await);
    serde_saphyr::from_str(config_map["data"]["settings.yaml"].as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn nested_settings_become_dotted_and_unknown_ones_are_refused() {
    let nested = "--set settings.logging.enable-request-log=true,settings.kubernetes.podspec-hostpid=enabled";
    assert_eq!(
        settings("settings: {kubernetes.podspec-hostpid: enabled}", nested).await,
        json!({"domain": "localhost", "logging.enable-request-log": true, "kubernetes.podspec-hostpid": "enabled"})
    );
    for (values, words) in [
        ("settings: {stable-windw: 6s}", ["stable-windw", "unknown setting"]),
        ("settings: {logging: {enable-requst-log: true}}", ["enable-requst-log", "unknown setting"]),
        ("settings: {logging.enable-request-log: false}", ["logging.enable-request-log", "Remove one"]),
    ] {
        let error = render("settings", values, nested).await.expect_failure();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
}

#[tokio::test]
async fn every_form_that_the_scaler_reads_passes_the_schema() {
    let written = json!({
        "_example": {"any": "thing"}, "retired": null, "domain": "a.test", "min-scale": "1", "compression": true,
        "tracing-sampling-rate": 0.5, "no-wake-paths": ["/a"], "domains": {"b.test": {"selector": {"a": "b"}}},
    });
    tidegate_api::Settings::from_document(written.as_object().unwrap()).unwrap();
    assert_eq!(settings(&json!({"settings": written}).to_string(), "").await, written);
}

/// `helm upgrade --reuse-values` takes the defaults from the release, which lacks those that were added later.
#[tokio::test]
async fn values_that_a_release_lacks_have_their_defaults() {
    let added_later = [
        "minReadySeconds",
        "knativeRoles",
        "webhookPort",
        "runAsUser",
        "gateway.env",
        "scaler.env",
        "gateway.shutdownDelaySeconds",
    ];
    let unset = added_later.map(|value| format!("--set {value}=null")).join(" ");
    for template in ["deployment", "services", "knative-roles"] {
        assert_eq!(render(template, "", &unset).await.text(), render(template, "", "").await.text());
    }
}

/// The first YAML block under this heading of docs/guides/platforms.md.
fn documented_values(heading: &str) -> &'static str {
    let (_, section) =
        include_str!("../../docs/guides/platforms.md").split_once(&format!("## {heading}\n")).unwrap();
    section.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0
}

#[tokio::test]
async fn the_documented_recipes_set_what_each_platform_needs() {
    let deployment = async |heading| {
        first_of_kind("Deployment", render("deployment", documented_values(heading), "").await)["spec"].take()
    };
    let aws = deployment("AWS Network Load Balancer").await;
    assert_eq!(aws["minReadySeconds"], 180);
    assert!(aws["template"]["spec"]["containers"][0]["args"].to_string().contains("--shutdown-delay=150s"));
    let openshift = deployment("OpenShift").await["template"]["spec"]["securityContext"].take();
    assert_eq!(openshift, json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}));
    for (heading, expected) in [("GKE private clusters", ":10250"), ("An outbound proxy", "HTTPS_PROXY")] {
        let scaler = deployment(heading).await["template"]["spec"]["initContainers"][0].to_string();
        assert!(scaler.contains(expected), "{scaler}");
    }
    assert_eq!(settings(documented_values("k3s"), "").await["shared-gateway"], "default/web");
}

#[tokio::test]
async fn values_that_cannot_work_together_are_refused() {
    for (values, word) in [
        ("gateway: {shutdownDelaySeconds: 9, extraArgs: [--shutdown-delay=8s]}", "gateway.extraArgs"),
        ("gateway: {shutdownDelaySeconds: 700}", "terminationGracePeriodSeconds"),
        ("webhookPort: 9443", "webhookPort"),
    ] {
        assert!(render("deployment", values, "").await.expect_failure().contains(word), "{values}");
    }
    let by_flag = render("deployment", "gateway: {extraArgs: [--shutdown-delay=8s]}", "").await.text();
    assert_eq!(by_flag.matches("--shutdown-delay").count(), 1);
}

#[tokio::test]
async fn scale_targets_get_the_rights_to_be_read_and_scaled_and_no_others() {
    let role = first_of_kind("ClusterRole", render("rbac", "scaleTargets: [rollouts.argoproj.io]", "").await);
    let rules = role["rules"].as_array().unwrap().iter().filter(|rule| rule["apiGroups"][0] == "argoproj.io");
    assert_eq!(
        json!(Vec::from_iter(rules.map(|rule| [&rule["resources"], &rule["verbs"]]))),
        json!([[["rollouts"], ["get", "list", "watch"]], [["rollouts/scale"], ["get", "update"]]])
    );
    assert!(render("rbac", "scaleTargets: ['*.apps']", "").await.expect_failure().contains("scaleTargets"));
}

#[tokio::test]
async fn the_agent_needs_no_value_but_its_switch() {
    let unset =
        ["rate", "cgroupPath", "resources", "nodeSelector"].map(|value| format!("--set agent.{value}=null"));
    let enabled = "agent: {enabled: true}";
    assert_eq!(
        render("agent", enabled, &unset.join(" ")).await.text(),
        render("agent", enabled, "").await.text()
    );
}
