//! Watches the ConfigMaps that Services and the settings name as pages, and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use tidegate_api::pages::{self, PageError};
use tidegate_api::{Key, Kind, Settings};
use tidegate_core::Observation;
use tidegate_scaler::Observer;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::mirror;

/// The ConfigMaps of each Service that names any.
#[derive(Clone, Default)]
pub(crate) struct Pages(watch::Sender<BTreeMap<(Kind, Key), Vec<Key>>>);

impl Pages {
    /// Notes what a Service names now; one that is gone names nothing.
    pub fn name(&self, service: (Kind, Key), config_maps: Vec<Key>) {
        self.0.send_if_modified(|named| match config_maps.is_empty() {
            true => named.remove(&service).is_some(),
            false => named.insert(service, config_maps.clone()) != Some(config_maps),
        });
    }

    /// Keeps one watch for each named ConfigMap, for ever.
    pub async fn run(self, client: Client, observer: Observer, mut settings: watch::Receiver<Arc<Settings>>) {
        let mut named = self.0.subscribe();
        let mut watches = BTreeMap::<Key, JoinSet<()>>::new();
        loop {
            let mut wanted: BTreeSet<_> = named.borrow_and_update().values().flatten().cloned().collect();
            wanted.extend(settings.borrow_and_update().sleep.stop_page.clone());
            let unwanted: Vec<_> = watches.extract_if(.., |key, _| !wanted.contains(key)).collect();
            for (key, mut task) in unwanted {
                task.shutdown().await;
                observer.observe(Observation::Page(key, None));
            }
            for key in wanted {
                let task = watches.entry(key.clone()).or_default();
                if task.is_empty() {
                    task.spawn(follow(client.clone(), observer.clone(), key));
                }
            }
            tokio::select! {
                _ = named.changed() => {}
                Ok(()) = settings.changed() => {}
            }
        }
    }
}

async fn follow(client: Client, observer: Observer, key: Key) {
    mirror::one(client, &key, |config_map: Option<ConfigMap>| {
        let page = config_map.map_or(Err(PageError::Missing), |it| pages::read(&it.data.unwrap_or_default()));
        observer.observe(Observation::Page(key.clone(), Some(page)));
    })
    .await;
}
