//! Decides which namespace may serve a host name, for Ingresses and DomainMappings.
//!
//! The host of a Knative Route belongs to that Route's namespace. Any other host goes to the first namespace that
//! asks for it, and a ClusterDomainClaim records that.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{ClusterDomainClaim, ClusterDomainClaimSpec, Key, keys};

use crate::engine::{Index, View};
use crate::model::Action;
use crate::object::conditions::ConditionState;
use crate::object::metadata::inherit;

/// The name of a host's claim. An object's name cannot contain `*`, so a wildcard is spelled out.
pub(crate) fn name(host: &str) -> String {
    host.replacen('*', "any--host", 1)
}

/// Fails unless Ingresses in `namespace` may serve `host`. Adds a write to `actions` if the host has to be claimed.
pub(crate) fn acquire_for_ingress(
    view: &View,
    namespace: &str,
    host: &str,
    actions: &mut Vec<Action>,
) -> Result<(), ConditionState> {
    if view.settings().network.shared_hosts.iter().any(|shared| shared == host) {
        return Ok(());
    }
    match &view.keys_by_index(Index::RoutesByHost(host.into()))[..] {
        [] => acquire(view, namespace, host, actions),
        routes if routes.iter().all(|route| route.namespace == namespace) => Ok(()),
        _ => Err(already_claimed(format!("{host} is the host of a Knative Service in another namespace."))),
    }
}

/// Fails unless the host's claim names `namespace`. If there is no claim and the settings allow it, adds the write
/// that creates one to `actions`.
pub(crate) fn acquire(
    view: &View,
    namespace: &str,
    host: &str,
    actions: &mut Vec<Action>,
) -> Result<(), ConditionState> {
    let name = name(host);
    match view.get::<ClusterDomainClaim>(&Key::new("", &name)) {
        Some(claim) if claim.spec.namespace == namespace => Ok(()),
        Some(_) => Err(already_claimed(format!(
            "{host} belongs to another namespace, by the ClusterDomainClaim {name}."
        ))),
        None if view.settings().network.autocreate_cluster_domain_claims => {
            let labels = inherit(&None, &[], &[(keys::DOMAIN_MAPPING_NAMESPACE, Some(namespace))]);
            let metadata = ObjectMeta { name: Some(name), labels, ..ObjectMeta::default() };
            let spec = ClusterDomainClaimSpec { namespace: namespace.into() };
            actions.push(Action::Create(ClusterDomainClaim { metadata, spec }.into()));
            Err(ConditionState::pending("Claiming", format!("Claiming {host}.")))
        }
        None => Err(already_claimed(format!(
            "Ask an administrator for a ClusterDomainClaim that gives {name} to this namespace."
        ))),
    }
}

pub(crate) fn already_claimed(why: String) -> ConditionState {
    ConditionState::failed("DomainAlreadyClaimed", why)
}
