//! The reconciler of Ingresses, which claims their hosts, publishes their address and reports warnings.

use std::net::IpAddr;

use k8s_openapi::api::networking::v1::{
    IngressLoadBalancerIngress, IngressLoadBalancerStatus, IngressStatus,
};
use tidegate_api::{Ingress, Key, KubeService};

use super::class::is_ours;
use super::hosts::compile;
use super::rules::Compiled;
use crate::engine::View;
use crate::model::{Action, Event};
use crate::object::kube_service::{PUBLIC_SERVICE, addresses_of};
use crate::object::metadata::is_alive;

/// Returns the writes for an Ingress, and every warning that applies to it now.
pub(crate) fn reconcile(view: &View, key: &Key) -> (Vec<Action>, Vec<Event>) {
    let Some(ingress) =
        view.get::<Ingress>(key).filter(|ingress| is_alive(&ingress.metadata) && is_ours(view, ingress))
    else {
        return Default::default();
    };
    let Compiled { claims: mut actions, warnings, .. } = compile(view, ingress);
    let stored = ingress
        .status
        .as_ref()
        .and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref())
        .unwrap_or_default();
    let addresses = addresses(view);
    if actions.is_empty() && stored != addresses {
        let status = Some(IngressStatus {
            load_balancer: Some(IngressLoadBalancerStatus { ingress: Some(addresses) }),
        });
        actions.push(Action::UpdateStatus(Ingress { status, ..Ingress::clone(ingress) }.into()));
    }
    (
        actions,
        warnings
            .into_iter()
            .map(|(reason, message)| Event::warning(ingress.clone(), reason, message))
            .collect(),
    )
}

fn addresses(view: &View) -> Vec<IngressLoadBalancerIngress> {
    let mut all = view.settings().network.publish_addresses.clone();
    if let Some(internal) = view.internal_service()
        && let Some(service) = view.sibling::<KubeService>(internal, PUBLIC_SERVICE)
        && all.is_empty()
    {
        all = addresses_of(service);
    }
    let entry = |address: String| match address.parse::<IpAddr>() {
        Ok(_) => IngressLoadBalancerIngress { ip: Some(address), ..Default::default() },
        Err(_) => IngressLoadBalancerIngress { hostname: Some(address), ..Default::default() },
    };
    all.into_iter().map(entry).collect()
}
