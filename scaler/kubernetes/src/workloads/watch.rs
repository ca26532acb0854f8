//! Watches the objects that have a Revision's label, and reports each together with its Revision.

use std::collections::BTreeMap;
use std::fmt::Debug;

use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tidegate_api::{Key, keys};

use crate::informer;

/// Identifies an object by its Revision and its own name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LabelledKey {
    pub revision: Key,
    pub name: String,
}

pub(super) enum Change<K> {
    Present(LabelledKey, K),
    Gone(LabelledKey),
    /// All that exists has been reported.
    Listed,
}

/// Reports every change, including those missed while the watch was disconnected. It never returns.
pub(super) async fn watch_labelled<K>(api: Api<K>, what: &str, report: impl Fn(Change<K>))
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = Config::default().labels(keys::REVISION);
    let mut known = BTreeMap::new();
    let apply = move |change: informer::Change<K>| match change {
        informer::Change::Put(object) => {
            let labelled = labelled_key(&object);
            let earlier = known.insert(Key::from_meta(object.meta()), labelled.clone());
            // If the label was changed, the object has left its earlier Revision.
            if let Some(earlier) = earlier.filter(|earlier| *earlier != labelled) {
                report(Change::Gone(earlier));
            }
            report(Change::Present(labelled, object));
        }
        informer::Change::Gone(key) => {
            if let Some(labelled) = known.remove(&key) {
                report(Change::Gone(labelled));
            }
        }
        informer::Change::Listed => report(Change::Listed),
    };
    informer::run(what, api, config, apply).await;
}

fn labelled_key(object: &impl Resource) -> LabelledKey {
    let Key { namespace, name } = Key::from_meta(object.meta());
    LabelledKey {
        revision: Key::new(namespace, keys::label(object.meta(), keys::REVISION).unwrap_or_default()),
        name,
    }
}
