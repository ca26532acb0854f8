//! An informer: a list and watch that reconnects for ever, and also reports the objects that were deleted while it
//! was disconnected.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tidegate_api::{Key, gateway, plugins};
use tokio::time::Instant;

/// The API server ends each watch after this time, and we resume it without listing again. So a healthy connection is
/// never silent for longer, and [`READ_TIMEOUT`] can detect one that died without a reset.
pub(crate) const WATCH_TIMEOUT_SECONDS: u32 = 15;
/// A connection that is silent for this long is closed, whether it carries a watch or waits in the pool.
const READ_TIMEOUT: Duration = Duration::from_secs(19);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
/// Short, because routing is stale until the watch is back. Jitter adds up to as much again.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// A watch with no events gives no sign that it has recovered, so this long without an error counts as recovery.
const RECOVERED_AFTER: Duration = Duration::from_secs(60);
/// How often to check whether a missing optional kind has been installed.
const MISSING_KIND_INTERVAL: Duration = Duration::from_secs(5);
/// A small page size limits the memory that a listing takes.
const PAGE_SIZE: u32 = 100;

/// What a watch has seen.
pub(crate) enum Change<K> {
    /// An object is new or has changed.
    Put(K),
    /// An object is gone.
    Gone(Key),
    /// A listing is complete.
    Listed,
}

/// A client that notices a dead connection.
pub(crate) fn client(mut config: kube::Config) -> kube::Result<Client> {
    config.read_timeout = Some(READ_TIMEOUT);
    // The time that a connection has waited in the pool must not count against its next request.
    config.reset_reader_on_write = true;
    Client::try_from(config)
}

/// Calls `apply` with every change, and never returns. `what` names the objects in the log.
pub(crate) async fn run<K>(what: &str, api: Api<K>, config: watcher::Config, mut apply: impl FnMut(Change<K>))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut known = BTreeSet::new();
    let mut not_yet_relisted = BTreeSet::new();
    let (mut delays, mut last_failure) = (retry_delays(), None::<Instant>);
    let config = config.page_size(PAGE_SIZE).timeout(WATCH_TIMEOUT_SECONDS);
    let watch = || watcher::watcher(api.clone(), config.clone()).boxed();
    let mut events = watch();
    while let Some(event) = events.next().await {
        // `Init` comes before each attempt at a listing, so it is no sign of success.
        if !matches!(event, Ok(Event::Init) | Err(_)) {
            last_failure = None;
        }
        match event {
            Ok(Event::Init) => not_yet_relisted.clone_from(&known),
            Ok(Event::InitApply(mut object) | Event::Apply(mut object)) => {
                let key = Key::from_meta(object.meta());
                not_yet_relisted.remove(&key);
                known.insert(key);
                trim_managed_fields(object.meta_mut());
                apply(Change::Put(object));
            }
            Ok(Event::Delete(object)) => {
                let key = Key::from_meta(object.meta());
                known.remove(&key);
                apply(Change::Gone(key));
            }
            Ok(Event::InitDone) => {
                for key in std::mem::take(&mut not_yet_relisted) {
                    known.remove(&key);
                    apply(Change::Gone(key));
                }
                apply(Change::Listed);
            }
            // Report a missing kind as an empty list, and check again later.
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
            ) if status.code == 404 && is_optional_kind(api.resource_url()) => {
                for key in std::mem::take(&mut known) {
                    apply(Change::Gone(key));
                }
                apply(Change::Listed);
                tokio::time::sleep(MISSING_KIND_INTERVAL).await;
                events = watch();
            }
            Err(error) => {
                if last_failure.is_none_or(|failure| failure.elapsed() > RECOVERED_AFTER) {
                    tracing::warn!(%error, "cannot watch {what}; going on with the last known state");
                    delays = retry_delays();
                }
                last_failure = Some(Instant::now());
                tokio::time::sleep(delays.next().unwrap_or(MAX_RETRY_DELAY)).await;
            }
        }
    }
}

/// Starts [`run`] as a task, and returns once its first listing has been applied.
pub(crate) async fn start<K>(
    what: impl Into<String>,
    api: Api<K>,
    config: watcher::Config,
    mut apply: impl FnMut(Change<K>) + Send + 'static,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (listed, first_listing) = tokio::sync::oneshot::channel();
    let (what, mut listed) = (what.into(), Some(listed));
    tokio::spawn(async move {
        let apply = |change| {
            let complete = matches!(change, Change::Listed);
            apply(change);
            if complete && let Some(listed) = listed.take() {
                let _ = listed.send(());
            }
        };
        run(&what, api, config, apply).await;
    });
    let _ = first_listing.await;
}

/// Calls `apply` with each state of one object, or with `None` while it does not exist. It never returns.
pub(crate) async fn watch_one<K>(client: Client, key: &Key, mut apply: impl FnMut(Option<K>))
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + 'static,
{
    let only = watcher::Config::default().fields(&format!("metadata.name={}", key.name));
    let mut exists = false;
    let what = format!("{} {key}", K::kind(&()));
    run(&what, Api::namespaced(client, &key.namespace), only, |change| {
        let object = match change {
            Change::Listed if exists => return,
            Change::Gone(_) | Change::Listed => None,
            Change::Put(object) => Some(object),
        };
        exists = object.is_some();
        apply(object);
    })
    .await;
}

/// Gateway API's CRDs may never be installed. That of Plugin may come later than an upgraded pod, if the chart does
/// not manage the CRDs.
fn is_optional_kind(url: &str) -> bool {
    url.contains(gateway::GROUP) || url.contains(plugins::GROUP)
}

/// The jitter keeps all scalers' watches from reconnecting at the same instant when the API server comes back.
fn retry_delays() -> ExponentialBackoff {
    let delays = ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY).with_max_delay(MAX_RETRY_DELAY);
    delays.with_jitter().without_max_times().build()
}

/// Drops `managedFields`, which is often half of an object's size. Only the entries that own `spec.replicas` stay,
/// because they show who else scales a workload.
///
/// Writing the object back is still safe. The API server keeps the stored entries when a write has none, and the
/// workloads, which keep some, are never written back from this copy.
pub(crate) fn trim_managed_fields(meta: &mut ObjectMeta) {
    let mut entries = meta.managed_fields.take().unwrap_or_default();
    entries.retain(sets_replicas);
    if !entries.is_empty() {
        meta.managed_fields = Some(entries);
    }
}

fn sets_replicas(manager: &ManagedFieldsEntry) -> bool {
    manager.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"].get("f:replicas").is_some())
}
