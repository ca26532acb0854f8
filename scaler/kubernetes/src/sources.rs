//! Watches the Secrets and ConfigMaps that routes refer to, and no others.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use tidegate_api::{Key, SecretData, Source, acme};
use tidegate_core::Observation;
use tidegate_scaler::{Backoff, KeyedTasks, Observer};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::informer;

/// A Secret is often created just after its route, so polling starts fast and then backs off.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps one task for each source that the engine asks for.
pub(crate) async fn run(
    client: Client,
    own_namespace: String,
    observer: Observer,
    mut wanted: mpsc::UnboundedReceiver<BTreeSet<Source>>,
) {
    let mut watches = KeyedTasks::default();
    while let Some(sources) = wanted.recv().await {
        watches.set(sources, |source| {
            watch_source(client.clone(), own_namespace.clone(), observer.clone(), source)
        });
    }
}

async fn watch_source(client: Client, own_namespace: String, observer: Observer, source: Source) {
    let observe = |data| observer.observe(Observation::Material(source.clone(), data));
    match &source {
        Source::Secret(key) => poll_secret(client, key, observe).await,
        Source::ConfigMap(key) => {
            informer::watch_one(client, key, |config_map: Option<ConfigMap>| {
                observe(SecretData::new(config_map.map(|config_map| config_map.data.unwrap_or_default())))
            })
            .await;
        }
        // The first order waits only briefly for every gateway to know the account.
        Source::Acme(name) if name == acme::ACCOUNT => {
            let apply = |secret: Option<Secret>| observe(SecretData::from_secret(secret.as_ref()));
            informer::watch_one(client, &Key::new(own_namespace, name), apply).await;
        }
        Source::Acme(name) => poll_secret(client, &Key::new(own_namespace, name), observe).await,
        // Folders are only for `tidegate run`, and the scaler resolves names itself.
        Source::Folder(_) | Source::Dns(_) => observe(SecretData::new(None)),
    }
}

/// Polls a Secret. A watch would need permission to list every Secret in the cluster.
async fn poll_secret(client: Client, key: &Key, observe: impl Fn(SecretData)) {
    let api = Api::<Secret>::namespaced(client, &key.namespace);
    let mut backoff = Backoff::new(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
    let mut observed = None;
    loop {
        match timeout(MAX_POLL_INTERVAL, api.get_opt(&key.name)).await {
            Ok(Ok(secret)) => {
                let version = Some(secret.as_ref().map(|secret| secret.metadata.resource_version.clone()));
                if observed != version {
                    observe(SecretData::from_secret(secret.as_ref()));
                    observed = version;
                }
            }
            Ok(Err(error)) => tracing::warn!(secret = %key, %error, "cannot read a Secret"),
            Err(_) => tracing::warn!(secret = %key, "cannot read a Secret: no answer"),
        }
        backoff.wait().await;
    }
}
