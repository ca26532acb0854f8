//! Debian's PostgreSQL and OpenSSH, woken by their own clients. `tests/cluster/server-images` makes the images.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::wait_routed;
use crate::edge::gateway_api::{install_crds, wait_service};
use crate::harness::{
    Namespace, PlainApp, SYSTEM_NAMESPACE, command, gateway_with, kubectl, soon, tcp_route, wait_gateways,
};

const POSTGRES: &str = "dev.local/postgres:test";

/// Applies the StatefulSet `db`, and returns the address behind `db-tidegate`.
async fn deploy_postgres(namespace: &Namespace, window: &str) -> SocketAddr {
    let probe = json!({"exec": {"command": ["postgres", "pg_isready", "-h", "127.0.0.1"]}, "periodSeconds": 1, "timeoutSeconds": 10});
    let mut db = PlainApp::new("StatefulSet", "db")
        .container("image", POSTGRES)
        .container("readinessProbe", probe)
        .with_scale_target()
        .annotation("autoscaling.knative.dev/window", window)
        .annotation("tidegate.dev/tcp-ports", "5432");
    db.service["spec"]["ports"] = json!([{"name": "postgres", "port": 5432}]);
    namespace.apply(db).await;
    namespace.tcp_address("db", 5432).await
}

#[tokio::test]
async fn psql_in_a_pod_wakes_postgresql_whose_query_outlasts_the_window() {
    let namespace = Namespace::new("postgres").await;
    deploy_postgres(&namespace, "6s").await;
    namespace.wait_replicas("statefulset/db", 0).await;

    let arguments = ["psql", "-h", "db-tidegate", "-Atc", "select 6 * 7 from pg_sleep(12)", "postgres"];
    let spec = json!({"restartPolicy": "Never", "containers": [{"name": "psql", "image": POSTGRES, "args": arguments}]});
    namespace
        .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "psql"}, "spec": spec}))
        .await;
    namespace.wait_why("db", "TCP port 5432 from").await;
    let has_ended = |pod: &Value| matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    namespace.wait_for("pod/psql", has_ended).await;
    assert_eq!(namespace.kubectl("logs psql").await.text(), "42\n");
    namespace.wait_replicas("statefulset/db", 0).await;
}

#[tokio::test]
#[ignore = "takes seven minutes"]
async fn a_five_minute_query_survives_a_window_of_thirty_seconds_and_a_restart_of_tidegate() {
    let namespace = Namespace::exclusive("long-query").await;
    let address = deploy_postgres(&namespace, "30s").await;
    namespace.wait_replicas("statefulset/db", 0).await;

    let mut psql = command("psql", &format!("-h {} -U app -At postgres", address.ip()));
    let query = psql.args(["-c", "select 6 * 7 from pg_sleep(300)"]).spawn().unwrap();
    namespace.wait_why("db", "has been open for").await;
    kubectl(&format!("-n {SYSTEM_NAMESPACE} rollout restart deployment/tidegate")).await.assert_success();
    let output =
        tokio::time::timeout(Duration::from_secs(360), query.wait_with_output()).await.unwrap().unwrap();
    assert_eq!(output.stdout, b"42\n", "{output:?}");
    wait_gateways(2).await;
    namespace.wait_replicas("statefulset/db", 0).await;
}

#[tokio::test]
async fn git_clone_wakes_openssh_through_a_tcp_route() {
    let (namespace, folder) = (Namespace::new("openssh").await, tempfile::tempdir().unwrap());
    let key = folder.path().join("key").display().to_string();
    let keygen = command("ssh-keygen", &format!("-q -t ed25519 -f {key}")).args(["-N", ""]).status().await;
    assert!(keygen.unwrap().success());
    let public_key = std::fs::read_to_string(format!("{key}.pub")).unwrap();
    let git = PlainApp::deployment("git")
        .container("image", "dev.local/sshd:test")
        .container("env", json!([{"name": "AUTHORIZED_KEY", "value": public_key}]))
        .container("ports", json!([{"name": "web", "containerPort": 2222}]))
        .container("readinessProbe", Value::Null)
        .with_scale_target();
    install_crds().await;
    let gateway = gateway_with(json!([{"name": "ssh", "port": 22, "protocol": "TCP"}]));
    namespace.apply(format!("{git}{gateway}{}", tcp_route("ssh", "git"))).await;
    let is_accepted = |route: &Value| route["status"]["parents"][0]["conditions"][0]["status"] == "True";
    namespace.wait_for("tcproute/ssh", is_accepted).await;
    let ip = wait_service(&namespace, |_| true).await["spec"]["clusterIP"].as_str().unwrap().parse().unwrap();
    wait_routed(SocketAddr::new(ip, 22)).await;
    namespace.wait_replicas("deployment/git", 0).await;

    let mut clone = command("git", &format!("clone -q app@{ip}:/tmp/notes"));
    let ssh =
        format!("ssh -F /dev/null -i {key} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null");
    let output = soon("the clone", clone.env("GIT_SSH_COMMAND", ssh).current_dir(folder.path()).output())
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(std::fs::read_to_string(folder.path().join("notes/README")).unwrap(), "wake up\n");
    namespace.wait_replicas("deployment/git", 0).await;
}
