//! Applies the user's files to the store, as `kubectl apply --prune` would. An edit is applied whole or not at all.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tidegate_api::{Admit, Finding, Object, Settings, keys};

use crate::store::{Id, Store, id};
use crate::unsupported;

/// The changes that applying the files would make. Each finding comes with the index of its object.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub errors: Vec<(usize, Finding)>,
    pub warnings: Vec<(usize, Finding)>,
    writes: Vec<Object>,
    deletions: Vec<Object>,
}

impl Plan {
    /// `declared` holds the objects as they were written, without defaults.
    pub fn new<'a>(store: &Store, declared: impl Iterator<Item = &'a Object>, settings: &Settings) -> Self {
        let mut plan = Self::default();
        let mut kept = BTreeSet::<Id>::new();
        for (index, object) in declared.enumerate() {
            kept.insert(id(object));
            plan.admit(index, object, store.get(&id(object)), settings);
        }
        let dropped = |stored: &&Object| last_applied(stored).is_some() && !kept.contains(&id(stored));
        plan.deletions = store.objects().filter(dropped).cloned().collect();
        plan
    }

    /// Carries out a plan that has no errors. Returns one line for each change, for the log.
    pub fn commit(self, store: &mut Store) -> Vec<String> {
        let mut done = Vec::new();
        let mut note =
            |object: &Object, verb| done.push(format!("{} {} {verb}", object.kind(), object.key()));
        for object in &self.deletions {
            if store.delete(object).is_ok() {
                note(object, "deleted");
            }
        }
        for object in &self.writes {
            if store.update(object).is_ok() {
                note(object, "changed");
            } else if store.create(object).is_ok() {
                note(object, "created");
            }
        }
        done
    }

    fn admit(&mut self, index: usize, written: &Object, old: Option<&Object>, settings: &Settings) {
        if let Some(owner) = old.and_then(owner) {
            let message = format!("{owner} already has a {} of this name", written.kind());
            return self.errors.push((index, Finding::new("metadata.name", message, "choose another name")));
        }
        self.warnings.extend(unsupported::warnings(written).into_iter().map(|finding| (index, finding)));

        let (now, before) = (json!(written), old.and_then(last_applied).unwrap_or_default());
        if now == before {
            return;
        }
        let mut new = written.clone();
        new.apply_defaults(old, settings);
        if let Some(old) = old {
            new = merge(new, old, &now, &before);
        }
        // The validation of an Ingress does not depend on the stored object, so the loader has already done it.
        // Compiling its regular expressions again would delay wakes, which run on this thread.
        if !matches!(new, Object::Ingress(_)) {
            self.errors
                .extend(new.validate(old, settings).errors.into_iter().map(|finding| (index, finding)));
        }
        new.meta_mut().annotations.get_or_insert_default().insert(keys::LAST_APPLIED.into(), now.to_string());
        self.writes.push(new);
    }
}

/// A three-way merge: keeps the parts of the stored object `old` that the edit from `before` to `now` did not touch.
fn merge(defaulted: Object, old: &Object, now: &Value, before: &Value) -> Object {
    let (stored, mut new) = (json!(old), json!(defaulted));
    for map in ["labels", "annotations"] {
        let added = stored["metadata"][map].as_object().into_iter().flatten();
        let added =
            added.filter(|(key, _)| before["metadata"][map].get(key).is_none() && *key != keys::LAST_APPLIED);
        let written = now["metadata"][map].as_object().into_iter().flatten();
        new["metadata"][map] = json!(added.chain(written).collect::<BTreeMap<_, _>>());
    }
    // The default settings may have changed since the object was stored. An untouched template keeps its old
    // defaults, so that it does not create a Revision.
    if now["spec"] == before["spec"] {
        new["spec"] = stored["spec"].clone();
    } else if now["spec"].get("template").is_some_and(|template| *template == before["spec"]["template"]) {
        new["spec"]["template"] = stored["spec"]["template"].clone();
    }
    Object::from_json(new).unwrap_or(defaulted)
}

/// The manifest that a stored object was last applied from. Objects that the engine created have none.
fn last_applied(object: &Object) -> Option<Value> {
    let text = keys::annotation(object.meta(), keys::LAST_APPLIED).filter(|_| owner(object).is_none())?;
    serde_json::from_str(text).ok()
}

fn owner(object: &Object) -> Option<String> {
    let mut owners = object.meta().owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true))?;
    Some(format!("the {} {}", owner.kind, owner.name))
}
