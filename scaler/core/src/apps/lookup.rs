//! Finds the app that an object belongs to, whichever kind of Service that is.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{Key, KubeService, Service, keys};

use crate::engine::View;

/// The metadata of the Service that an object belongs to: Knative's, or the Kubernetes one that it stands in for.
pub(crate) fn service_of<'s>(view: &View<'s>, meta: &ObjectMeta) -> Option<&'s ObjectMeta> {
    let key = Key::of(meta);
    match scaled::service_of(&key) {
        Some(service) => Some(&view.get::<KubeService>(&service)?.metadata),
        None => Some(&view.sibling::<Service>(&key, keys::label(meta, keys::SERVICE)?)?.metadata),
    }
}

/// The metadata of the Knative Service with this key, or else of the Kubernetes Service that we scale.
pub(crate) fn app<'s>(view: &View<'s>, key: &Key) -> Option<&'s ObjectMeta> {
    let knative = view.get::<Service>(key).map(|service| &service.metadata);
    knative.or_else(|| {
        Some(
            &view
                .get::<KubeService>(key)
                .filter(|service| ScaleTarget::annotated(service).is_some())?
                .metadata,
        )
    })
}

/// Whether this is the virtual Revision of a workload that is no longer to be scaled, and has to be left running.
pub(crate) fn is_released(view: &View, revision: &Key) -> bool {
    let service = scaled::service_of(revision).and_then(|key| view.get::<KubeService>(&key));
    service.is_some_and(|service| ScaleTarget::of(service) != ScaleTarget::annotated(service))
}
