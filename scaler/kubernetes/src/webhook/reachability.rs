//! Checks whether the API server can call the webhook. The webhook fails open, so a failure would otherwise go
//! unnoticed.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ObjectReference, Service};
use kube::api::{DynamicObject, PostParams};
use kube::{Api, Client};
use serde_json::json;
use tidegate_api::{Kind, keys};
use tokio::time::{Instant, sleep};

use super::registration::NAME;
use crate::objects::resource;
use crate::resync::Resync;
use crate::warnings::{Reason, Warning, Warnings};

const SERVICE: &str = "tidegate-webhook";
const INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// The API server learns of a changed configuration by a watch of its own, which may be slower than ours.
const PROPAGATION_DELAY: Duration = Duration::from_secs(2);
/// Calls fail for a moment while the first pod turns ready, and while the authority is replaced.
const GRACE_PERIOD: Duration = Duration::from_secs(20);

/// Probes periodically, and whenever the webhook's configuration changes. It never returns.
pub(crate) async fn probe(client: Client, namespace: String, port: u16, warnings: Warnings) {
    let configurations = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let mut schedule = Resync::new("the webhook's probe", INTERVAL).watching(configurations, NAME);
    let mut failing_since = None;
    loop {
        match is_called(&client, &namespace).await {
            Ok(true) => {
                failing_since = None;
                warnings.clear(Reason::WebhookUnreachable);
            }
            Ok(false) if failing_since.get_or_insert_with(Instant::now).elapsed() < GRACE_PERIOD => {
                sleep(RETRY_INTERVAL).await;
                continue;
            }
            Ok(false) => warnings.raise(Reason::WebhookUnreachable, warning(&client, &namespace, port).await),
            // An API server that is away, or a policy that forbids the Route, says nothing about the webhook.
            Err(error) => tracing::debug!(%error, "cannot probe the webhook"),
        }
        schedule.wait_until_due().await;
        sleep(PROPAGATION_DELAY).await;
    }
}

/// Creates a Route as a dry run. It comes back with a `creator` annotation only if the webhook was called.
async fn is_called(client: &Client, namespace: &str) -> kube::Result<bool> {
    let routes = resource(Kind::Route);
    let spec = json!({"spec": {"traffic": [{"configurationName": "probe", "percent": 100}]}});
    let route = DynamicObject::new("tidegate-webhook-probe", &routes).data(spec);
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &routes);
    let admitted = api.create(&PostParams { dry_run: true, ..PostParams::default() }, &route).await?;
    Ok(keys::annotation(&admitted.metadata, keys::CREATOR).is_some())
}

async fn warning(client: &Client, namespace: &str, port: u16) -> Warning {
    // `kubectl describe` finds an object's Events by its UID.
    let service = Api::<Service>::namespaced(client.clone(), namespace).get_metadata(SERVICE).await;
    let about = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Service".into()),
        namespace: Some(namespace.into()),
        name: Some(SERVICE.into()),
        uid: service.ok().and_then(|service| service.metadata.uid),
        ..ObjectReference::default()
    };
    let message = format!(
        "The API server cannot call the webhook, so objects are stored without its checks. Let it reach port \
         {port} of the pods in {namespace}, or set the chart's webhookPort to a port that it can reach."
    );
    Warning { about, summary: message.clone(), detail: message }
}
