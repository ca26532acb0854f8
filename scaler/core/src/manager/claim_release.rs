//! The reconciler of ClusterDomainClaims, which deletes those that no object needs any more.

use tidegate_api::{ClusterDomainClaim, DomainMapping, Key, keys};

use crate::engine::{Index, View};
use crate::ingress;
use crate::model::Action;

/// Releases a claim that was made for objects which are gone. An administrator's claims stay.
pub(crate) fn release_unused(view: &View, key: &Key) -> Vec<Action> {
    let abandoned = view.get::<ClusterDomainClaim>(key).filter(|claim| {
        let place = Key::new(&claim.spec.namespace, &key.name);
        keys::label(&claim.metadata, keys::DOMAIN_MAPPING_NAMESPACE).is_some()
            && view.get::<DomainMapping>(&place).is_none()
            && !ingress::any(view, Index::IngressesByClaim(place))
    });
    Vec::from_iter(abandoned.map(|claim| Action::Delete(claim.clone().into())))
}
