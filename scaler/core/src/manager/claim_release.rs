//! The reconciler of ClusterDomainClaims, which deletes those that no object needs any more.

use tidegate_api::{ClusterDomainClaim, DomainMapping, Key, keys};

use crate::engine::{Index, View};
use crate::ingress;
use crate::model::Action;

/// Deletes a claim that Tidegate created, once no DomainMapping or Ingress uses its host. A claim that an
/// administrator created lacks our label, and stays.
pub(crate) fn release_unused(view: &View, key: &Key) -> Vec<Action> {
    let abandoned = view.get::<ClusterDomainClaim>(key).filter(|claim| {
        let user = Key::new(&claim.spec.namespace, &key.name);
        keys::label(&claim.metadata, keys::DOMAIN_MAPPING_NAMESPACE).is_some()
            && view.get::<DomainMapping>(&user).is_none()
            && !ingress::any(view, Index::IngressesByClaim(user))
    });
    Vec::from_iter(abandoned.map(|claim| Action::Delete(claim.clone().into())))
}
