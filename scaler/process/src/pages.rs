//! Reads the ConfigMaps that Services and the settings name as stop pages or waiting pages.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_api::pages::{self, PageError};
use tidegate_api::{Key, Kind, Settings};
use tidegate_core::Observation;

use crate::instance::env::Values;
use crate::store::Store;

/// The page ConfigMaps that were last reported to the engine.
#[derive(Default)]
pub(crate) struct Pages(BTreeSet<Key>);

impl Pages {
    /// The observations to send after an edit: the state of each page that is named, and the removal of each that no
    /// longer is.
    pub fn observations(
        &mut self,
        store: &Store,
        settings: &Settings,
        config_maps: &BTreeMap<String, Values>,
    ) -> Vec<Observation> {
        let services = store.objects().filter(|object| object.kind() == Kind::Service);
        let named = services.flat_map(|service| pages::named_by(service.meta()));
        let before = std::mem::replace(&mut self.0, named.chain(settings.sleep.stop_page.clone()).collect());
        let read = |key: &Key| config_maps.get(&key.to_string()).map_or(Err(PageError::Missing), pages::read);
        let state = |key: &Key| Observation::Page(key.clone(), self.0.contains(key).then(|| read(key)));
        before.union(&self.0).map(state).collect()
    }
}
