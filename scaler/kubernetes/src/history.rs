//! Keeps the last day's history in a ConfigMap, so that it outlasts its leader.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tidegate_core::overview::DayHistory;
use tidegate_scaler::ScalerHandle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const CONFIG_MAP: &str = "tidegate-history";
const KEY: &str = "history.json";
/// A ConfigMap holds 1 MiB.
const MAX_BYTES: usize = 1000 << 10;
const MIN_PAUSE: Duration = Duration::from_secs(5);
/// A large history is written less often, so that it never loads etcd by more than this.
const MAX_BYTES_PER_SECOND: usize = 10 << 10;
const API_TIMEOUT: Duration = Duration::from_secs(10);

/// While this scaler leads, restores the history once and then stores it whenever it has changed.
pub(crate) async fn run(api: Api<ConfigMap>, scaler: ScalerHandle, mut leading: watch::Receiver<bool>) {
    let (mut stored_version, mut last_error) = (None, None);
    while leading.wait_for(|leading| *leading).await.is_ok() {
        let step = async {
            let Some(history) = scaler.history().await else {
                stored_version = None;
                scaler.restore_history(load(&api).await?);
                return Ok(Duration::from_secs(1));
            };
            let version = Some(history.version());
            let bytes = if version == stored_version { 0 } else { store(&api, history).await? };
            stored_version = version;
            Ok::<_, kube::Error>(MIN_PAUSE.max(Duration::from_secs((bytes / MAX_BYTES_PER_SECOND) as u64)))
        };
        let outcome =
            timeout(API_TIMEOUT, step).await.unwrap_or(Ok(MIN_PAUSE)).map_err(|error| error.to_string());
        let error = outcome.clone().err();
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::warn!(
                error,
                "the ConfigMap {CONFIG_MAP} cannot be used, so the history ends with this leader"
            );
        }
        last_error = error;
        sleep(outcome.unwrap_or(MIN_PAUSE)).await;
    }
}

/// A history that cannot be read counts as empty, since nothing depends on it.
async fn load(api: &Api<ConfigMap>) -> kube::Result<DayHistory> {
    let text = api.get(CONFIG_MAP).await?.data.and_then(|mut data| data.remove(KEY));
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}

/// Returns how many bytes it has written.
async fn store(api: &Api<ConfigMap>, mut history: DayHistory) -> kube::Result<usize> {
    let mut text = json!(history).to_string();
    if text.len() > MAX_BYTES {
        history.drop_details();
        text = json!(history).to_string();
    }
    let params = PatchParams { field_manager: Some("tidegate".into()), ..PatchParams::default() };
    api.patch_metadata(CONFIG_MAP, &params, &Patch::Merge(json!({"data": {KEY: text}}))).await?;
    Ok(text.len())
}
