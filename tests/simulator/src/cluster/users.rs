//! What users do with `kubectl`.

use serde_json::Value;
use tidegate_api::{Key, Kind, Object, Settings};
use tidegate_core::Observation;

use crate::World;
use crate::tidegate::Input;
use crate::world::trace;

impl World {
    /// Creates or replaces an object, or says why the API refuses to.
    pub fn apply(&mut self, manifest: &Value) -> Result<(), String> {
        trace!(self, "user: applies {manifest}");
        let object = Object::from_json(manifest.clone()).map_err(|error| error.to_string())?;
        let id = (object.kind(), object.key());
        if self.cluster.objects.contains_key(&id) {
            return self.update(object).map_err(|error| format!("{error:?}"));
        }
        self.create(object).map_err(|error| format!("{error:?}"))?;
        self.cluster.user_owned.insert(id);
        Ok(())
    }

    /// Changes an object in place.
    pub fn edit(&mut self, kind: Kind, key: &Key, change: impl FnOnce(&mut Value)) -> Result<(), String> {
        let mut manifest = self.get(kind, key);
        change(&mut manifest);
        self.apply(&manifest)
    }

    /// Deletes an object and, in time, what it owns.
    pub fn delete(&mut self, kind: Kind, key: &Key) {
        self.remove(kind, key);
    }

    /// An object as JSON, or null.
    pub fn get(&self, kind: Kind, key: &Key) -> Value {
        serde_json::to_value(self.stored(kind, key)).unwrap_or_default()
    }

    /// The keys of all objects of a kind.
    pub fn list(&self, kind: Kind) -> Vec<Key> {
        self.cluster.objects.keys().filter(|id| id.0 == kind).map(|id| id.1.clone()).collect()
    }

    /// Replaces the cluster-wide settings.
    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings.into();
        for replica in Vec::from_iter(self.scalers.keys().copied()) {
            let seen = self.now + self.rng.duration(&self.timing.watch);
            self.deliver_at(replica, seen, Input::Observation(Observation::Settings(self.settings.clone())));
        }
    }
}
