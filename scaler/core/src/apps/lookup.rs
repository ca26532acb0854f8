//! Finds the app that an object belongs to, whichever kind of Service that is.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{Key, KubeService, Service, keys};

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
