//! Watches on the objects that carry a Revision's label, and on no others.

use std::collections::BTreeMap;
use std::fmt::Debug;

use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tidegate_api::{Key, keys};

use crate::mirror;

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
    let config = Config::default().labels(keys::REVISION);
    let mut places = BTreeMap::new();
    let apply = move |change: mirror::Change<K>| match change {
        mirror::Change::Put(object) => {
            let place = place_of(&object);
            let earlier = places.insert(Key::from_meta(object.meta()), place.clone());
            earlier.into_iter().filter(|earlier| *earlier != place).map(Change::Gone).for_each(&report);
            report(Change::Present(place, object));
        }
        mirror::Change::Gone(key) => places.remove(&key).into_iter().map(Change::Gone).for_each(&report),
        mirror::Change::Listed => report(Change::Listed),
    };
    mirror::run(what, api, config, apply).await;
}

fn place_of(object: &impl Resource) -> Place {
    let Key { namespace, name } = Key::from_meta(object.meta());
    (Key::new(namespace, keys::label(object.meta(), keys::REVISION).unwrap_or_default()), name)
}
