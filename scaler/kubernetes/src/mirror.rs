//! A watch that never ends, and that also reports what was deleted while it was disconnected.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tidegate_api::Key;

/// Short, because routing is stale until the watch is back.
const RETRY_AFTER: Duration = Duration::from_secs(1);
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

/// Hands every change to `apply`, for ever. `what` names the objects in the log.
pub(crate) async fn run<K>(what: &str, api: Api<K>, config: watcher::Config, mut apply: impl FnMut(Change<K>))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut known = BTreeSet::new();
    let mut unlisted = BTreeSet::new();
    let mut failing = false;
    let mut events = watcher::watcher(api, config.page_size(PAGE)).boxed();
    while let Some(event) = events.next().await {
        let was_failing = std::mem::replace(&mut failing, event.is_err());
        match event {
            Ok(Event::Init) => {
                unlisted.clone_from(&known);
                failing = was_failing;
            }
            Ok(Event::InitApply(mut object) | Event::Apply(mut object)) => {
                let key = Key::of(object.meta());
                unlisted.remove(&key);
                known.insert(key);
                // Often half of an object's size. A write that leaves it out does not clear it.
                object.meta_mut().managed_fields = None;
                apply(Change::Put(object));
            }
            Ok(Event::Delete(object)) => {
                let key = Key::of(object.meta());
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
            Err(error) => {
                if !was_failing {
                    tracing::warn!(%error, "cannot watch {what}; going on with the last known state");
                }
                tokio::time::sleep(RETRY_AFTER).await;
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
