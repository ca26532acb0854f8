//! A watch that never ends, and that also reports what was deleted while it was disconnected.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tidegate_api::{Key, gateway};
use tokio::time::Instant;

/// The API server ends each watch after this time, and it is resumed with no new listing. A live connection is
/// therefore never silent for longer, which is how one that has died with no reset is told from a quiet one.
pub(crate) const WATCH_TIMEOUT_SECONDS: u32 = 15;
/// A connection that is silent for this long is closed, whether it carries a watch or waits in the pool.
const READ_TIMEOUT: Duration = Duration::from_secs(19);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
/// Short, because routing is stale until the watch is back. Jitter adds up to as much again.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// A quiet watch gives no sign that it works again, so this long without an error counts as one.
const RECOVERED_AFTER: Duration = Duration::from_secs(60);
/// How soon a kind that has been installed is noticed.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// Small pages keep a listing from swelling our memory.
const PAGE: u32 = 100;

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

/// Hands every change to `apply`, for ever. `what` names the objects in the log.
pub(crate) async fn run<K>(what: &str, api: Api<K>, config: watcher::Config, mut apply: impl FnMut(Change<K>))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut known = BTreeSet::new();
    let mut unlisted = BTreeSet::new();
    let (mut delays, mut last_failure) = (retry_delays(), None::<Instant>);
    let config = config.page_size(PAGE).timeout(WATCH_TIMEOUT_SECONDS);
    let watch = || watcher::watcher(api.clone(), config.clone()).boxed();
    let mut events = watch();
    while let Some(event) = events.next().await {
        // `Init` comes before each attempt at a listing, so it is no sign of success.
        if !matches!(event, Ok(Event::Init) | Err(_)) {
            last_failure = None;
        }
        match event {
            Ok(Event::Init) => unlisted.clone_from(&known),
            Ok(Event::InitApply(mut object) | Event::Apply(mut object)) => {
                let key = Key::from_meta(object.meta());
                unlisted.remove(&key);
                known.insert(key);
                // Often half of an object's size. A write that leaves it out does not clear it. Who has set
                // a workload's replicas is of use, and no workload is written back from here.
                let managers = &mut object.meta_mut().managed_fields;
                managers.iter_mut().for_each(|all| all.retain(sets_replicas));
                managers.take_if(|all| all.is_empty());
                apply(Change::Put(object));
            }
            Ok(Event::Delete(object)) => {
                let key = Key::from_meta(object.meta());
                known.remove(&key);
                apply(Change::Gone(key));
            }
            Ok(Event::InitDone) => {
                for key in std::mem::take(&mut unlisted) {
                    known.remove(&key);
                    apply(Change::Gone(key));
                }
                apply(Change::Listed);
            }
            // The kind is not installed, which Gateway API's need not be.
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
            ) if status.code == 404 && api.resource_url().contains(gateway::GROUP) => {
                std::mem::take(&mut known).into_iter().for_each(|key| apply(Change::Gone(key)));
                apply(Change::Listed);
                tokio::time::sleep(LOOK_AGAIN).await;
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
            if let Some(listed) = listed.take_if(|_| complete) {
                let _ = listed.send(());
            }
        };
        run(&what, api, config, apply).await;
    });
    let _ = first_listing.await;
}

/// Hands each state of one object to `apply`, for ever. `None` says that it does not exist.
pub(crate) async fn one<K>(client: Client, key: &Key, mut apply: impl FnMut(Option<K>))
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

/// The jitter keeps the watches of all scalers from meeting an API server that is just back at one instant.
fn retry_delays() -> ExponentialBackoff {
    let delays = ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY).with_max_delay(MAX_RETRY_DELAY);
    delays.with_jitter().without_max_times().build()
}

fn sets_replicas(manager: &ManagedFieldsEntry) -> bool {
    manager.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"].get("f:replicas").is_some())
}
