//! Watches on the objects that carry a Revision's labels, and on no others.

use std::collections::BTreeSet;
use std::fmt::Debug;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tidegate_api::{Key, keys};
use tracing::warn;

/// Small pages keep a listing from swelling our memory.
const PAGE: u32 = 100;

/// Where an object belongs: its Revision, and its own name.
pub(super) type Place = (Key, String);

pub(super) enum Change<K> {
    Present(Place, K),
    Gone(Place),
    /// All that exists has been reported.
    Listed,
}

/// Reports changes for ever, those missed during a broken connection included.
pub(super) async fn follow<K>(api: Api<K>, what: &str, report: impl Fn(Change<K>))
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config =
        Config::default().labels(&format!("{},{}", keys::REVISION_UID, keys::REVISION)).page_size(PAGE);
    let mut events = watcher(api, config).default_backoff().boxed();
    let (mut known, mut unconfirmed) = (BTreeSet::<Place>::new(), BTreeSet::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => unconfirmed.clone_from(&known),
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let place = place_of(&object);
                unconfirmed.remove(&place);
                known.insert(place.clone());
                report(Change::Present(place, object));
            }
            Ok(Event::Delete(object)) => {
                known.remove(&place_of(&object));
                report(Change::Gone(place_of(&object)));
            }
            Ok(Event::InitDone) => {
                for place in std::mem::take(&mut unconfirmed) {
                    known.remove(&place);
                    report(Change::Gone(place));
                }
                report(Change::Listed);
            }
            Err(error) => warn!("cannot watch {what}, and will try again: {error}"),
        }
    }
}

fn place_of(object: &impl Resource) -> Place {
    let Key { namespace, name } = Key::of(object.meta());
    (Key::new(namespace, keys::label(object.meta(), keys::REVISION).unwrap_or_default()), name)
}
