//! The object store: versions, generations, the webhook, and collection by owner reference.

use std::sync::Arc;

use tidegate_api::{Admit, Key, Kind, Object, stored_time};
use tidegate_core::WriteError;

use super::{Change, reserved};
use crate::World;
use crate::world::trace;

/// Evaluates `$body` for two objects of one kind that has a status, or else `$otherwise`.
macro_rules! with_both {
    ($pair:expr, |$a:ident, $b:ident| $body:expr, $otherwise:expr) => {
        match $pair {
            (Object::Service($a), Object::Service($b)) => $body,
            (Object::Configuration($a), Object::Configuration($b)) => $body,
            (Object::Revision($a), Object::Revision($b)) => $body,
            (Object::Route($a), Object::Route($b)) => $body,
            (Object::DomainMapping($a), Object::DomainMapping($b)) => $body,
            (Object::KubeService($a), Object::KubeService($b)) => $body,
            (Object::Gateway($a), Object::Gateway($b)) => $body,
            (Object::HttpRoute($a), Object::HttpRoute($b)) => $body,
            _ => $otherwise,
        }
    };
}

impl World {
    pub(crate) fn stored(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.cluster.objects.get(&(kind, key.clone()))
    }

    pub(super) fn create(&mut self, mut object: Object) -> Result<(), WriteError> {
        if self.stored(object.kind(), &object.key()).is_some() {
            return Err(WriteError::Conflict);
        }
        self.admit(&mut object, None)?;
        let meta = object.meta_mut();
        meta.uid = Some(format!("uid-{}", self.serial()));
        meta.generation = Some(1);
        meta.creation_timestamp = Some(stored_time(self.timestamp()));
        let (kind, key) = (object.kind(), object.key());
        let has_owner = object.meta().owner_references.is_some();
        self.store(object);
        if kind == Kind::Revision {
            self.deploy_soon(key);
        }
        if has_owner {
            self.collect_orphans_soon();
        }
        Ok(())
    }

    pub(super) fn update(&mut self, mut object: Object) -> Result<(), WriteError> {
        let old = self.matching(&object)?;
        self.admit(&mut object, Some(&old))?;
        copy_status(&mut object, &old);
        let same_spec = with_both!((&object, &old), |new, old| new.spec == old.spec, true);
        let (meta, kept) = (object.meta_mut(), old.meta());
        meta.generation = kept.generation.map(|generation| generation + i64::from(!same_spec));
        meta.uid.clone_from(&kept.uid);
        meta.creation_timestamp.clone_from(&kept.creation_timestamp);
        meta.resource_version.clone_from(&kept.resource_version);
        if object != old {
            self.store(object);
        }
        Ok(())
    }

    pub(super) fn update_status(&mut self, object: &Object) -> Result<(), WriteError> {
        let mut stored = self.matching(object)?;
        copy_status(&mut stored, object);
        self.store(stored);
        Ok(())
    }

    pub(super) fn remove(&mut self, kind: Kind, key: &Key) {
        trace!(self, "api: {kind} {key} is deleted");
        self.cluster.objects.remove(&(kind, key.clone()));
        self.cluster.user_owned.remove(&(kind, key.clone()));
        self.publish(Change::Object(kind, key.clone(), None));
        if kind == Kind::Revision {
            self.undeploy(key);
            if self.cluster.deployments.contains_key(&reserved(key)) {
                self.undeploy(&reserved(key));
            }
        }
        self.collect_orphans_soon();
    }

    /// The stored object, if it meets the precondition that `object` carries.
    pub(super) fn matching(&self, object: &Object) -> Result<Object, WriteError> {
        let version = &object.meta().resource_version;
        let stored = self.stored(object.kind(), &object.key());
        let stored = stored.filter(|stored| version.is_none() || stored.meta().resource_version == *version);
        stored.cloned().ok_or(WriteError::Conflict)
    }

    fn admit(&self, object: &mut Object, old: Option<&Object>) -> Result<(), WriteError> {
        if self.network.webhook_is_down {
            return Ok(());
        }
        object.apply_defaults(old, &self.settings);
        let findings = object.validate(old, &self.settings);
        if findings.is_ok() { Ok(()) } else { Err(WriteError::Refused(findings.to_string())) }
    }

    fn store(&mut self, mut object: Object) {
        object.meta_mut().resource_version = Some(self.serial().to_string());
        let (kind, key) = (object.kind(), object.key());
        self.cluster.objects.insert((kind, key.clone()), object.clone());
        self.publish(Change::Object(kind, key, Some(object)));
    }

    fn collect_orphans_soon(&mut self) {
        let delay = self.rng.duration(&self.timing.controllers);
        self.through_api(delay, |world| {
            let objects = &world.cluster.objects;
            let exists =
                |uid: &String| objects.values().any(|object| object.meta().uid.as_ref() == Some(uid));
            let orphans = objects.iter().filter(|(_, object)| {
                object.meta().owner_references.iter().flatten().any(|owner| !exists(&owner.uid))
            });
            for (kind, key) in orphans.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
                world.remove(kind, &key);
            }
        });
    }
}

fn copy_status(to: &mut Object, from: &Object) {
    with_both!((to, from), |to, from| Arc::make_mut(to).status.clone_from(&from.status), ());
}
