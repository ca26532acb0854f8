//! Watches the objects that have a Revision's label, and reports each together with its Revision.

use std::collections::BTreeMap;
use std::fmt::Debug;

use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tidegate_api::{Key, keys};

use crate::mirror;

/// Identifies an object by its Revision and its own name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub revision: Key,
    pub name: String,
}

pub(super) enum Change<K> {
    Present(Place, K),
    Gone(Place),
    /// All that exists has been reported.
    Listed,
}

/// Reports every change, including those missed while the watch was disconnected. It never returns.
pub(super) async fn follow<K>(api: Api<K>, what: &str, report: impl Fn(Change<K>))
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = Config::default().labels(keys::REVISION);
    let mut places = BTreeMap::new();
    let apply = move |change: mirror::Change<K>| match change {
        mirror::Change::Put(object) => {
            let place = place_of(&object);
            let earlier = places.insert(Key::from_meta(object.meta()), place.clone());
            // If the label was changed, the object has left its earlier Revision.
            if let Some(earlier) = earlier.filter(|earlier| *earlier != place) {
                report(Change::Gone(earlier));
            }
            report(Change::Present(place, object));
        }
        mirror::Change::Gone(key) => {
            if let Some(place) = places.remove(&key) {
                report(Change::Gone(place));
            }
        }
        mirror::Change::Listed => report(Change::Listed),
    };
    mirror::run(what, api, config, apply).await;
}

fn place_of(object: &impl Resource) -> Place {
    let Key { namespace, name } = Key::from_meta(object.meta());
    Place {
        revision: Key::new(namespace, keys::label(object.meta(), keys::REVISION).unwrap_or_default()),
        name,
    }
}
