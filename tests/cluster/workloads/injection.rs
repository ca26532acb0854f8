//! Pods that an admission webhook has added to, as a service mesh does.

use std::convert::Infallible;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{App, pod_of, wait_recovery};
use crate::harness::{Certificate, Namespace, app_image, condition, eventually, kubectl, kubectl_with};

const READINESS_GATE: &str = "example.com/registered";

/// Registers a webhook on loopback that applies `patch` to the namespace's new pods. Returns false if the API
/// server runs on another machine, and so could not call it.
pub(super) async fn inject(namespace: &Namespace, patch: Value) -> bool {
    let node = kubectl("get nodes -o jsonpath={.items[0].status.addresses[0].address}").await.text();
    if TcpListener::bind((node.as_str(), 0)).await.is_err() {
        // The test runner would capture `eprintln!`, and hide that the test was skipped.
        writeln!(std::io::stderr(), "SKIPPED: injection needs the tests to run on the node").unwrap();
        return false;
    }
    let (listener, certificate) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Certificate::new(&["127.0.0.1"]));
    let (url, acceptor) = (format!("https://{}/", listener.local_addr().unwrap()), certificate.acceptor());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(stream).await else { continue };
            let patch = patch.clone();
            let service = service_fn(move |request| review(request, patch.clone()));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });

    // The namespace owns the registration, so that it is deleted with the namespace.
    let uid =
        kubectl(&format!("get namespace {} -o jsonpath={{.metadata.uid}}", namespace.name)).await.text();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace.name, "uid": uid});
    let registration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": namespace.name, "ownerReferences": [owner]},
        "webhooks": [{
            "name": "inject.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(&certificate.pem)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }],
    });
    kubectl_with("create -f -", registration).await.assert_success();
    eventually("the webhook to be called", async || {
        let trial = namespace.kubectl("run trial --image none --dry-run=server -o json").await;
        trial.stdout.contains("example.com").then_some(())
    })
    .await;
    true
}

async fn review(request: Request<Incoming>, patch: Value) -> Result<Response<String>, Infallible> {
    let mut review: Value = serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
    let uid = review["request"].take()["uid"].take();
    let patch = BASE64_STANDARD.encode(patch.to_string());
    review["response"] = json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Ok(Response::builder().header("content-type", "application/json").body(review.to_string()).unwrap())
}

#[tokio::test]
async fn a_pod_with_an_injected_sidecar_waits_for_the_kubelet() {
    let namespace = App::asleep().deploy("inject-sidecar").await;
    let sidecar = json!({
        "name": "proxy",
        "image": app_image(),
        "env": [{"name": "PORT", "value": "7000"}, {"name": "MESH", "value": "example.com"}],
        "readinessProbe": {"tcpSocket": {"port": 7000}, "initialDelaySeconds": 8, "periodSeconds": 1},
    });
    if inject(&namespace, json!([{"op": "add", "path": "/spec/containers/-", "value": sidecar}])).await {
        let pod = namespace.object(&format!("pod/{}", pod_of(&namespace.get("app", "/").await))).await;
        assert_eq!(pod["spec"]["containers"][1]["name"], "proxy");
        assert_eq!(condition(&pod, "Ready")["status"], "True");
    }
}

#[tokio::test]
async fn a_pod_with_an_injected_readiness_gate_waits_for_it() {
    let namespace = App::asleep().annotation("tidegate.dev/hold-timeout", "3s").deploy("inject-gate").await;
    let gates = json!([{"conditionType": READINESS_GATE}]);
    if !inject(&namespace, json!([{"op": "add", "path": "/spec/readinessGates", "value": gates}])).await {
        return;
    }
    let assert_held =
        async || assert_eq!(namespace.get("app", "/").await.header("tidegate-reason"), Some("HoldTimeout"));
    assert_held().await;
    let pod = eventually("a pod", async || {
        Some(format!("pod/{}", namespace.object("pods").await["items"][0]["metadata"]["name"].as_str()?))
    })
    .await;
    namespace.wait_for(&pod, |pod| condition(pod, "ContainersReady")["status"] == "True").await;
    assert_held().await;

    let open = json!({"status": {"conditions": [{"type": READINESS_GATE, "status": "True"}]}});
    namespace.kubectl(&format!("patch {pod} --subresource status -p {open}")).await.assert_success();
    wait_recovery(&namespace).await;
}
