//! Watches the Secrets and ConfigMaps that routes refer to, and no others.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Client;
use tidegate_api::{Material, Source};
use tidegate_core::Observation;
use tidegate_scaler::Observer;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::mirror;

/// Keeps one watch for each source that the engine asks for.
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
        Source::Secret(key) => {
            mirror::one(client, key, |it: Option<Secret>| observe(Material::of_secret(it.as_ref()))).await
        }
        Source::ConfigMap(key) => {
            mirror::one(client, key, |it: Option<ConfigMap>| {
                observe(Material::new(it.map(|it| it.data.unwrap_or_default())))
            })
            .await;
        }
        // A cluster's certificates are in Secrets.
        Source::Folder(_) => observe(Material::new(None)),
    }
}
