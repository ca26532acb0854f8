//! Owner references, labels and timestamps in an object's metadata.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use tidegate_api::{Key, Kind};

pub(crate) type StringMap = BTreeMap<String, String>;

/// The metadata of a new object that `owner` controls.
pub(crate) fn child_of(kind: Kind, owner: &ObjectMeta, name: &str) -> ObjectMeta {
    let reference = OwnerReference {
        api_version: kind.api_version().into(),
        kind: kind.name().into(),
        name: owner.name.clone().unwrap_or_default(),
        uid: owner.uid.clone().unwrap_or_default(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    };
    ObjectMeta {
        name: Some(name.into()),
        namespace: owner.namespace.clone(),
        owner_references: Some(vec![reference]),
        ..ObjectMeta::default()
    }
}

/// The object that controls this one, if it is of the given kind.
pub(crate) fn controller(meta: &ObjectMeta, kind: Kind) -> Option<&OwnerReference> {
    let owner = meta.owner_references.as_ref()?.iter().find(|owner| owner.controller == Some(true))?;
    (owner.kind == kind.name() && owner.api_version == kind.api_version()).then_some(owner)
}

pub(crate) fn is_owned_by(child: &ObjectMeta, owner: &ObjectMeta) -> bool {
    let mut references = child.owner_references.iter().flatten();
    references
        .any(|reference| reference.controller == Some(true) && Some(&reference.uid) == owner.uid.as_ref())
}

/// Whether the object is not being deleted.
pub(crate) fn is_alive(meta: &ObjectMeta) -> bool {
    meta.deletion_timestamp.is_none()
}

/// Labels or annotations for a child: `base` without the keys in `drop`, and with `add`.
pub(crate) fn inherit(
    base: &Option<StringMap>,
    drop: &[&str],
    add: &[(&str, Option<&str>)],
) -> Option<StringMap> {
    let mut map = base.clone().unwrap_or_default();
    map.retain(|key, _| !drop.contains(&key.as_str()));
    map.extend(add.iter().filter_map(|(key, value)| Some((key.to_string(), (*value)?.to_owned()))));
    // The API server stores an empty map as none.
    (!map.is_empty()).then_some(map)
}

pub(crate) fn host_of(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, host)| host)
}

pub(crate) fn created(meta: &ObjectMeta) -> Timestamp {
    meta.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}

/// Orders objects that compete: the older first, and then by name.
pub(crate) fn age_order(meta: &ObjectMeta) -> (Timestamp, Key) {
    (created(meta), Key::from_meta(meta))
}
