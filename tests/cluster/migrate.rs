//! `tidegate migrate` against a cluster, as a user who may only read.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{App, DOMAIN, Namespace, eventually, kubectl, soon};

/// A kubeconfig whose context `reader`, which is not the current one, acts as that user.
async fn kubeconfig_for_reader() -> tempfile::NamedTempFile {
    let mut config = kubectl("config view --raw --minify --flatten -o json").await.json();
    config["users"][0]["user"]["as"] = "reader".into();
    config["contexts"][0]["name"] = "reader".into();
    config["current-context"] = "".into();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    file
}

#[tokio::test]
async fn migrate_needs_only_the_list_permission_and_names_what_it_may_not_list() {
    let app = App::asleep().annotation("queue.sidecar.serving.knative.dev/cpu-resource-request", "1");
    let namespace: Namespace = app.deploy("migrate").await;
    namespace
        .kubectl(&format!("create configmap config-domain --from-literal {DOMAIN}="))
        .await
        .assert_success();
    namespace
        .kubectl("create ingress web --class nginx --rule web.example.com/=web:80")
        .await
        .assert_success();
    let knative_resources = "services.serving.knative.dev,configurations,revisions,routes,domainmappings";
    let grant = async |name: &str, resources: &str| {
        namespace
            .kubectl(&format!("create role {name} --verb list --resource {resources}"))
            .await
            .assert_success();
        namespace
            .kubectl(&format!("create rolebinding {name} --role {name} --user reader"))
            .await
            .assert_success();
    };
    let kubeconfig = kubeconfig_for_reader().await;
    let report_with_unread = async |count: usize| {
        eventually("the rights to take effect", async || {
            let arguments =
                format!("migrate --context reader -n {0} --knative-namespace {0} -o json", namespace.name);
            let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
            command.args(arguments.split(' ')).env("KUBECONFIG", kubeconfig.path());
            let output = soon("migrate", command.output()).await.unwrap();
            let report: Value =
                serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
            (report["unread"].as_array()?.len() == count).then_some((output.status.code(), report))
        })
        .await
    };

    grant("apps", &format!("{knative_resources},ingresses.networking.k8s.io")).await;
    let (code, partial) = report_with_unread(1).await;
    assert!(code == Some(1) && partial["unread"].to_string().contains("configmaps"), "{partial:#}");

    grant("settings", "configmaps").await;
    let (code, complete) = report_with_unread(0).await;
    assert_eq!((code, &complete["settings"]), (Some(0), &json!({"domain": DOMAIN})));
    let objects = complete["objects"].as_array().unwrap();
    let names: Vec<_> = objects.iter().map(|entry| entry["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["config-domain", "app", "web"]);
    let remarks = objects[1]["remarks"].as_array().unwrap();
    assert!(remarks.len() == 1 && remarks[0]["note"].to_string().contains("no sidecar"), "{complete:#}");
}
