//! Follows the ConfigMap that holds the cluster-wide settings.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher;
use kube::{Api, Client};
use tidegate_api::Settings;
use tidegate_core::Observation;
use tidegate_scaler::Observer;
use tokio::sync::watch;

use crate::mirror::{self, Change};

const CONFIG_MAP: &str = "tidegate-settings";
const KEY: &str = "settings.yaml";

/// Returns once there are settings to go by. After that, a broken or deleted ConfigMap changes nothing.
///
/// Defaults never stand in for unreadable settings: they would move every app to another domain.
pub(crate) async fn follow(
    client: &Client,
    namespace: &str,
    observer: &Observer,
) -> watch::Receiver<Arc<Settings>> {
    let (current, mut settings) = watch::channel(Arc::default());
    let observer = observer.clone();
    let origin = format!("ConfigMap {namespace}/{CONFIG_MAP}");
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let only = watcher::Config::default().fields(&format!("metadata.name={CONFIG_MAP}"));
    let mut exists = false;
    mirror::start("the settings", api, only, move |change| match change {
        Change::Put(config_map) => {
            exists = true;
            let Some(text) = config_map.data.as_ref().and_then(|data| data.get(KEY)) else {
                return tracing::error!("{origin} has no key {KEY}; put the settings there");
            };
            match tidegate_manifest::parse_settings(text, &origin) {
                Ok(new) => {
                    let new = Arc::new(new);
                    observer.observe(Observation::Settings(new.clone()));
                    current.send_replace(new);
                }
                Err(errors) => tracing::error!("these settings are not applied: {errors}"),
            }
        }
        Change::Listed if exists => {}
        Change::Gone(_) | Change::Listed => tracing::error!("{origin} is missing; install the chart again"),
    })
    .await;
    let _ = settings.changed().await;
    settings
}
