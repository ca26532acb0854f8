//! Follows the Secrets and ConfigMaps that routes refer to, and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use tidegate_api::{Key, SecretData, Source};
use tidegate_core::Observation;
use tidegate_scaler::Observer;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::mirror;

/// A Secret often comes just after its route, so the pause between looks starts short, and doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Keeps one task for each source that the engine asks for.
pub(crate) async fn run(
    client: Client,
    observer: Observer,
    mut wanted: mpsc::UnboundedReceiver<BTreeSet<Source>>,
) {
    let mut watches = BTreeMap::<Source, JoinSet<()>>::new();
    while let Some(sources) = wanted.recv().await {
        watches.retain(|source, _| sources.contains(source));
        for source in sources {
            let task = watches.entry(source.clone()).or_default();
            if task.is_empty() {
                task.spawn(follow(client.clone(), observer.clone(), source));
            }
        }
    }
}

async fn follow(client: Client, observer: Observer, source: Source) {
    let observe = |material| observer.observe(Observation::Material(source.clone(), material));
    match &source {
        Source::Secret(key) => poll_secret(client, key, observe).await,
        Source::ConfigMap(key) => {
            mirror::one(client, key, |it: Option<ConfigMap>| {
                observe(SecretData::new(it.map(|it| it.data.unwrap_or_default())))
            })
            .await;
        }
        // A cluster's certificates are in Secrets.
        Source::Folder(_) => observe(SecretData::new(None)),
    }
}

/// A watch would need the right to list every Secret in the cluster.
async fn poll_secret(client: Client, key: &Key, observe: impl Fn(SecretData)) {
    let api = Api::<Secret>::namespaced(client, &key.namespace);
    let (mut pause, mut observed) = (FIRST_PAUSE, None);
    loop {
        match timeout(LONGEST_PAUSE, api.get_opt(&key.name)).await {
            Ok(Ok(secret)) => {
                let version = Some(secret.as_ref().map(|it| it.metadata.resource_version.clone()));
                if observed != version {
                    observe(SecretData::from_secret(secret.as_ref()));
                    observed = version;
                }
            }
            Ok(Err(error)) => tracing::warn!(secret = %key, %error, "cannot read a Secret"),
            Err(_) => tracing::warn!(secret = %key, "cannot read a Secret: no answer"),
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
