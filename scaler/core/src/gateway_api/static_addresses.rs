//! Which of the addresses in a Gateway's `spec.addresses` it may have.
//!
//! A Service that claims an address gets the whole cluster's traffic for it, so only the operator can allow one.

use std::net::IpAddr;

use tidegate_api::gateway::Gateway;
use tidegate_api::{Key, KubeService};

use super::class::our_gateway;
use super::inheritance::is_load_balancer;
use crate::engine::{Index, View};
use crate::object::kube_service::addresses_of;
use crate::object::metadata::age_order;

/// The addresses that it gets, and why it cannot have the first of the others. `public` is the Service `tidegate`.
pub(super) fn check(
    view: &View,
    gateway: &Gateway,
    public: Option<&KubeService>,
) -> (Vec<IpAddr>, Option<String>) {
    let (mut usable, mut fault) = (Vec::new(), None);
    let takes_one = public.and_then(|public| public.spec.as_ref()).is_some_and(is_load_balancer);
    for text in gateway.spec.addresses.iter().map(|address| &address.value).filter(|text| !text.is_empty()) {
        match check_one(view, gateway, public, text) {
            Ok(_) if takes_one && !usable.is_empty() => {
                fault.get_or_insert(
                    "A load balancer can be asked for only one address. Remove the others.".into(),
                );
            }
            Ok(address) => usable.push(address),
            Err(why) => {
                fault.get_or_insert(format!("The address {text} {why}."));
            }
        }
    }
    (usable, fault)
}

fn check_one(
    view: &View,
    gateway: &Gateway,
    public: Option<&KubeService>,
    text: &str,
) -> Result<IpAddr, &'static str> {
    let address: IpAddr = text.parse().or(Err("is no IP address. Correct it"))?;
    if !view.settings().network.gateway_address_ranges.iter().any(|range| range.contains(&address)) {
        return Err(
            "is in no range of the setting gateway-address-ranges. Ask for it to be listed, or remove it",
        );
    }
    if public.is_some_and(|public| addresses_of(public).contains(&address.to_string())) {
        return Err("belongs to the Service tidegate. Choose another, or use the setting shared-gateway");
    }
    let is_older = |other: &Gateway| age_order(&other.metadata) < age_order(&gateway.metadata);
    let others = view.by_index::<Gateway>(Index::GatewaysByAddress(address));
    if others
        .iter()
        .any(|other| is_older(other) && our_gateway(view, &Key::from_meta(&other.metadata)).is_some())
    {
        return Err("belongs to an older Gateway. Choose another");
    }
    Ok(address)
}
