//! An in-memory object store that behaves like an API server: UIDs, generations, `resourceVersion` preconditions and
//! cascading deletion.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use tidegate_api::{Key, Kind, Object, stored_time};
use tidegate_core::WriteError;
use uuid::Uuid;

/// Identifies one object.
pub(crate) type Id = (Kind, Key);

pub(crate) fn id(object: &Object) -> Id {
    (object.kind(), object.key())
}

/// An object as the state folder has it.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct StoredObject(pub Object);

impl TryFrom<Value> for StoredObject {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let object = Object::from_json(json).map_err(|error| error.to_string())?;
        let meta = object.meta();
        let is_complete = meta.name.is_some() && meta.uid.is_some() && meta.resource_version.is_some();
        is_complete
            .then_some(Self(object))
            .ok_or_else(|| "an object lacks its name, uid or resourceVersion".into())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    objects: BTreeMap<Id, Object>,
    /// By the UID of each object, the objects that it owns.
    owned: HashMap<String, HashSet<Id>>,
    /// The last `resourceVersion` given out.
    version: u64,
    changed: BTreeSet<Id>,
}

impl Store {
    /// Restores saved objects. All of them count as changed, so that they are reported to the engine.
    pub fn restore(objects: Vec<Object>) -> Self {
        let mut store =
            Self { version: objects.iter().filter_map(version).max().unwrap_or(0), ..Self::default() };
        store.owned.extend(objects.iter().map(|object| (object_uid(object).into(), HashSet::new())));
        for object in objects {
            store.insert(object);
        }
        store
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn get(&self, id: &Id) -> Option<&Object> {
        self.objects.get(id)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    /// What has been created, changed or deleted since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<Id> {
        std::mem::take(&mut self.changed)
    }

    pub fn create(&mut self, object: &Object) -> Result<(), WriteError> {
        // Refuse a child whose owner was just deleted. In a cluster, the garbage collector would remove it at once.
        let orphan = owners(object).any(|uid| !self.owned.contains_key(uid));
        if orphan || self.objects.contains_key(&id(object)) {
            return Err(WriteError::Conflict);
        }
        let mut object = with_status(object, Value::Null)?;
        let meta = object.meta_mut();
        meta.uid = Some(Uuid::new_v4().to_string());
        meta.generation = Some(1);
        meta.creation_timestamp = Some(stored_time(Timestamp::now()));
        self.put(object);
        Ok(())
    }

    /// Replaces metadata and spec.
    pub fn update(&mut self, object: &Object) -> Result<(), WriteError> {
        let old = self.current(object)?;
        let mut new = with_status(object, part(old, "status"))?;
        let spec_changed = part(&new, "spec") != part(old, "spec");
        let ObjectMeta { uid, generation, creation_timestamp, resource_version, .. } = old.meta().clone();
        let generation = generation.map(|generation| generation + i64::from(spec_changed));
        *new.meta_mut() =
            ObjectMeta { uid, generation, creation_timestamp, resource_version, ..object.meta().clone() };
        self.put(new);
        Ok(())
    }

    pub fn update_status(&mut self, object: &Object) -> Result<(), WriteError> {
        let new = with_status(self.current(object)?, part(object, "status"))?;
        self.put(new);
        Ok(())
    }

    /// Deletes an object and, through owner references, its descendants.
    pub fn delete(&mut self, object: &Object) -> Result<(), WriteError> {
        let mut to_delete = vec![id(self.current(object)?)];
        while let Some(next) = to_delete.pop() {
            if let Some(gone) = self.objects.remove(&next) {
                to_delete.extend(self.owned.remove(object_uid(&gone)).unwrap_or_default());
                self.disown(&gone);
                self.changed.insert(next);
            }
        }
        Ok(())
    }

    /// The stored version of `written`. Fails with a conflict if it is gone, or has changed since `written` was read.
    fn current(&self, written: &Object) -> Result<&Object, WriteError> {
        let version = &written.meta().resource_version;
        let unchanged = |stored: &&Object| version.is_none() || *version == stored.meta().resource_version;
        self.get(&id(written)).filter(unchanged).ok_or(WriteError::Conflict)
    }

    fn put(&mut self, mut object: Object) {
        let id = id(&object);
        if self.get(&id) != Some(&object) {
            self.version += 1;
            object.meta_mut().resource_version = Some(self.version.to_string());
            self.insert(object);
        }
    }

    fn insert(&mut self, object: Object) {
        let id = id(&object);
        if let Some(old) = self.objects.insert(id.clone(), object.clone()) {
            self.disown(&old);
        }
        self.owned.entry(object_uid(&object).into()).or_default();
        for uid in owners(&object) {
            if let Some(owned) = self.owned.get_mut(uid) {
                owned.insert(id.clone());
            }
        }
        self.changed.insert(id);
    }

    fn disown(&mut self, object: &Object) {
        for uid in owners(object) {
            if let Some(owned) = self.owned.get_mut(uid) {
                owned.remove(&id(object));
            }
        }
    }
}

/// Its `resourceVersion`, which counts the store's writes.
pub(crate) fn version(object: &Object) -> Option<u64> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

fn object_uid(object: &Object) -> &str {
    object.meta().uid.as_deref().unwrap_or_default()
}

fn owners(object: &Object) -> impl Iterator<Item = &str> {
    object.meta().owner_references.iter().flatten().map(|owner| owner.uid.as_str())
}

/// An object's `spec` or `status`, whatever its kind.
pub(crate) fn part(object: &Object, name: &str) -> Value {
    json!(object)[name].take()
}

fn with_status(object: &Object, status: Value) -> Result<Object, WriteError> {
    let mut json = json!(object);
    json["status"] = status;
    Object::from_json(json).map_err(|error| WriteError::Refused(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(name: &str, owner: Option<&Object>) -> Object {
        let owners = Vec::from_iter(
            owner.map(|owner| json!({"apiVersion": "v", "kind": "K", "name": "n", "uid": object_uid(owner)})),
        );
        let metadata = json!({"name": name, "namespace": "ns", "ownerReferences": owners});
        let status = json!({"url": "http://forged"});
        let json = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Route", "metadata": metadata, "status": status});
        Object::from_json(json).unwrap()
    }

    fn edited(object: &Object, edit: impl FnOnce(&mut Value)) -> Object {
        let mut json = json!(object);
        edit(&mut json);
        Object::from_json(json).unwrap()
    }

    fn created(store: &mut Store, object: Object) -> Object {
        store.create(&object).unwrap();
        store.get(&id(&object)).unwrap().clone()
    }

    #[test]
    fn only_a_change_of_spec_makes_a_generation_and_status_is_kept_apart() {
        let mut store = Store::default();
        let first = created(&mut store, route("a", None));
        let now = |store: &Store| store.get(&id(&first)).unwrap().clone();
        assert_eq!(part(&first, "status"), Value::Null);

        let both = |json: &mut Value| {
            json["status"]["url"] =
                json!(format!("http://{}", json["metadata"]["resourceVersion"].as_str().unwrap()));
            json["spec"]["traffic"] = json!([{"percent": 100}]);
        };
        store.update_status(&edited(&first, both)).unwrap();
        store.update(&edited(&now(&store), |json| json["metadata"]["labels"] = json!({"k": "v"}))).unwrap();
        assert_eq!(now(&store).meta().generation, Some(1));
        assert_eq!(part(&now(&store), "spec"), part(&first, "spec"));

        store.update(&edited(&now(&store), both)).unwrap();
        assert_eq!(now(&store).meta().generation, Some(2));
        assert_eq!(now(&store).meta().uid, first.meta().uid);
        assert_eq!(part(&now(&store), "status")["url"], "http://1");
    }

    #[test]
    fn a_stale_write_conflicts_and_an_idle_one_changes_nothing() {
        let mut store = Store::default();
        let stale = created(&mut store, route("a", None));
        store.take_changed();
        store.update(&stale).unwrap();
        assert!(store.take_changed().is_empty());

        store.update_status(&edited(&stale, |json| json["status"]["url"] = json!("http://a"))).unwrap();
        for write in [Store::create, Store::update, Store::update_status, Store::delete] {
            assert_eq!(write(&mut store, &stale), Err(WriteError::Conflict));
        }
    }

    #[test]
    fn deletion_takes_descendants_and_leaves_no_room_for_late_ones() {
        let mut store = Store::default();
        let parent = created(&mut store, route("parent", None));
        let child = created(&mut store, route("child", Some(&parent)));
        created(&mut store, route("grandchild", Some(&child)));
        let other = created(&mut store, route("other", None));
        store.delete(&parent).unwrap();
        assert_eq!(store.create(&route("late", Some(&parent))), Err(WriteError::Conflict));
        assert_eq!(Vec::from_iter(store.objects()), [&other]);
    }
}
