//! Resolving image tags to digests, against Debian's `docker-registry` on the built-in cluster's node.

use std::io::Write;
use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{App, DEPLOYMENT, REVISION, SERVICE};
use crate::harness::{Namespace, Port, Reply, body, deploy_tidegate, eventually, kubectl, open, request};

/// The user `ada`, whose password is `open-sesame`.
const HTPASSWD: &str = "ada:$2b$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G\n";
const AUTHORIZATION: &str = "Basic YWRhOm9wZW4tc2VzYW1l";

fn file(text: impl ToString) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.to_string().as_bytes()).unwrap();
    file
}

/// Points the tag at an empty index, and returns its digest. No pod pulls it.
async fn push(registry: SocketAddr, edition: &str) -> String {
    let media_type = "application/vnd.oci.image.index.v1+json";
    let index = json!({"schemaVersion": 2, "mediaType": media_type, "manifests": [], "annotations": {"edition": edition}});
    let put = request("PUT", &registry.to_string(), "/v2/app/manifests/1").header("content-type", media_type);
    let put = put.header("authorization", AUTHORIZATION).body(body(index.to_string())).unwrap();
    let reply = Reply::read(open(registry, put).await.unwrap()).await;
    assert_eq!(reply.status, 201, "{reply:?}");
    format!("{registry}/app@{}", reply.header("docker-content-digest").unwrap())
}

fn image(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]["image"]
}

#[tokio::test]
async fn a_tag_is_pinned_once_with_the_service_accounts_pull_secret() {
    let node = kubectl("get nodes -o jsonpath={.items[0].status.addresses[0].address}").await.text();
    let Ok(port) = Port::reserve_at(SocketAddr::new(node.parse().unwrap(), 0)) else {
        // The test runner would capture `eprintln!`, and hide that the test was skipped.
        return writeln!(std::io::stderr(), "SKIPPED: digests need the tests to run on the node").unwrap();
    };
    let registry = port.address();
    let passwords = file(HTPASSWD);
    let auth = json!({"htpasswd": {"realm": "test", "path": passwords.path()}});
    let config = file(
        json!({"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": registry}, "auth": auth}),
    );
    let mut serve = Command::new("docker-registry");
    serve.arg("serve").arg(config.path()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let _registry = serve.spawn().expect("install Debian's docker-registry");
    eventually("the registry", async || tokio::net::TcpStream::connect(registry).await.ok()).await;
    let pinned = push(registry, "first").await;

    let namespace = Namespace::exclusive("digest").await;
    deploy_tidegate(&format!("--set-string settings.registries-using-plain-http={registry}")).await;
    namespace.kubectl("create serviceaccount puller").await.assert_success();
    let app =
        App::asleep().container("image", format!("{registry}/app:1")).spec("serviceAccountName", "puller");
    namespace.apply(app).await;
    let denied = namespace
        .wait_for(REVISION, |revision| revision["status"].to_string().contains("refuses access"))
        .await;
    assert!(denied["status"].to_string().contains("ContainerMissing"));

    let login = format!("--docker-server {registry} --docker-username ada --docker-password open-sesame");
    namespace.kubectl(&format!("create secret docker-registry login {login}")).await.assert_success();
    namespace
        .kubectl(r#"patch serviceaccount puller -p {"imagePullSecrets":[{"name":"login"}]}"#)
        .await
        .assert_success();
    namespace.wait_ready(SERVICE).await;
    assert_eq!(namespace.object(REVISION).await["status"]["containerStatuses"][0]["imageDigest"], pinned);

    assert_ne!(push(registry, "second").await, pinned);
    namespace.kubectl(&format!("delete {DEPLOYMENT}")).await.assert_success();
    assert_eq!(*image(&namespace.wait_for(DEPLOYMENT, |_| true).await), pinned);
    deploy_tidegate("").await;
}
