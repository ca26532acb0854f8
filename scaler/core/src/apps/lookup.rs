//! Finds the app that an object belongs to, whichever kind of Service that is.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{Key, KubeService, Membership, Revision, Service, keys};

use crate::engine::View;

/// The metadata of the Service that an object belongs to. For a virtual Revision that is its Kubernetes Service, and
/// for any other object the Knative Service that its label names.
pub(crate) fn service_of<'s>(view: &View<'s>, meta: &ObjectMeta) -> Option<&'s ObjectMeta> {
    let key = Key::from_meta(meta);
    match scaled::owning_service(&key) {
        Some(service) => Some(&view.get::<KubeService>(&service)?.metadata),
        None => Some(&view.sibling::<Service>(&key, keys::label(meta, keys::SERVICE)?)?.metadata),
    }
}

/// The metadata of the Knative Service with this key, or else of the Kubernetes Service that we scale.
pub(crate) fn app<'s>(view: &View<'s>, key: &Key) -> Option<&'s ObjectMeta> {
    if let Some(service) = view.get::<Service>(key) {
        return Some(&service.metadata);
    }
    let service = view.get::<KubeService>(key)?;
    ScaleTarget::annotated(service).is_some().then_some(&service.metadata)
}

/// Whether this is the virtual Revision of a workload whose `scale-target` annotation was removed or changed.
/// Tidegate must leave such a workload running before it stops managing it.
pub(crate) fn is_released(view: &View, revision: &Key) -> bool {
    let service = scaled::owning_service(revision).and_then(|key| view.get::<KubeService>(&key));
    service.is_some_and(|service| ScaleTarget::current(service) != ScaleTarget::annotated(service))
}

/// A Revision's place in a capacity group. A released workload has none, since it must be left running.
pub(crate) fn membership(view: &View, revision: &ObjectMeta) -> Option<Membership> {
    let membership = Membership::from_meta(service_of(view, revision)?, view.settings())?;
    (!is_released(view, &Key::from_meta(revision))).then_some(membership)
}

/// Whether a Revision is in a capacity group, or would be if our watch had delivered its Service.
pub(crate) fn may_be_in_group(view: &View, revision: &ObjectMeta) -> bool {
    let lacks_service =
        || keys::label(revision, keys::SERVICE).is_some() && service_of(view, revision).is_none();
    !view.settings().capacity_groups.is_empty() && (membership(view, revision).is_some() || lacks_service())
}

/// The name of the Service or Configuration that a Revision belongs to.
pub(crate) fn app_name(revision: &Revision) -> String {
    if let Some(service) = scaled::owning_service(&Key::from_meta(&revision.metadata)) {
        return service.name;
    }
    let owner =
        [keys::SERVICE, keys::CONFIGURATION].into_iter().find_map(|key| keys::label(&revision.metadata, key));
    owner.or(revision.metadata.name.as_deref()).unwrap_or_default().to_owned()
}
