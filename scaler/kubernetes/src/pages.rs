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

use crate::informer;

/// The ConfigMaps of each Service that names any.
#[derive(Clone, Default)]
pub(crate) struct Pages(watch::Sender<BTreeMap<(Kind, Key), Vec<Key>>>);

impl Pages {
    /// Records the ConfigMaps that a Service refers to. Pass none for a Service that was deleted.
    pub fn set_references(&self, service: (Kind, Key), config_maps: Vec<Key>) {
        self.0.send_if_modified(|named| {
            let previous = if config_maps.is_empty() {
                named.remove(&service)
            } else {
                named.insert(service, config_maps.clone())
            };
            previous.unwrap_or_default() != config_maps
        });
    }

    /// Keeps one watch for each named ConfigMap, for ever.
    pub async fn run(self, client: Client, observer: Observer, mut settings: watch::Receiver<Arc<Settings>>) {
        let mut named = self.0.subscribe();
        let mut watches = BTreeMap::<Key, JoinSet<()>>::new();
        loop {
            let mut wanted: BTreeSet<_> = named.borrow_and_update().values().flatten().cloned().collect();
            if let Some(default_page) = settings.borrow_and_update().sleep.stop_page.clone() {
                wanted.insert(default_page);
            }
            let unwanted: Vec<_> = watches.extract_if(.., |key, _| !wanted.contains(key)).collect();
            for (key, mut task) in unwanted {
                // Wait until the watch has ended, or it could report the page again after its removal.
                task.shutdown().await;
                observer.observe(Observation::Page(key, None));
            }
            for key in wanted {
                let task = watches.entry(key.clone()).or_default();
                if task.is_empty() {
                    task.spawn(watch_page(client.clone(), observer.clone(), key));
                }
            }
            tokio::select! {
                _ = named.changed() => {}
                Ok(()) = settings.changed() => {}
            }
        }
    }
}

async fn watch_page(client: Client, observer: Observer, key: Key) {
    informer::watch_one(client, &key, |config_map: Option<ConfigMap>| {
        let page = config_map
            .map_or(Err(PageError::Missing), |config_map| pages::read(&config_map.data.unwrap_or_default()));
        observer.observe(Observation::Page(key.clone(), Some(page)));
    })
    .await;
}
