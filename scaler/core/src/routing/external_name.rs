//! Where an ExternalName Service leads, as far as the setting `external-backends` allows.
//!
//! The scaler resolves the name and gives the gateway addresses, so what is checked is what is connected to.

use std::net::IpAddr;

use tidegate_api::{Key, KubeService, Source};

use super::endpoints::{gateway_addresses, may_be_dialled};
use crate::engine::View;

/// The name that a Service stands for, in lower case, if it is an ExternalName.
pub(crate) fn name_of(service: &KubeService) -> Option<String> {
    Some(service.spec.as_ref()?.external_name.as_ref()?.trim_end_matches('.').to_ascii_lowercase())
}

/// The Service of this cluster that has this name, if it is such a name.
pub(crate) fn service_behind(view: &View, name: &str) -> Option<Key> {
    let short = name.strip_suffix(&view.settings().network.cluster_domain)?.strip_suffix(".svc.")?;
    let mut labels = short.rsplit('.');
    Some(Key::new(labels.next()?, labels.next()?))
}

/// The addresses that may be used, or `None` until the name has been resolved. The error completes a sentence about
/// the Service.
pub(crate) fn addresses(view: &View, name: &str) -> Result<Option<Vec<IpAddr>>, String> {
    let allowed = &view.settings().network.external_backends;
    let is_listed = allowed.lists_name(name);
    let not_listed = |what: &str| {
        format!(
            "is an ExternalName for {what}, which the setting external-backends does not list. Ask for it to be listed"
        )
    };
    let mut found = match name.parse() {
        Ok(address) => vec![address],
        Err(_) if !is_listed && allowed.ranges.is_empty() => return Err(not_listed(name)),
        Err(_) => {
            let Some(data) = view.secret_data(&Source::Dns(name.into())) else { return Ok(None) };
            let entries = data
                .entries()
                .map_err(|_| format!("is an ExternalName for {name}, which has no address. Correct it"))?;
            entries.keys().filter_map(|address| address.parse().ok()).collect()
        }
    };
    found.retain(|address| is_listed || allowed.lists_address(*address));
    if found.is_empty() {
        return Err(not_listed(&format!("{name} and its addresses")));
    }
    let gateways = gateway_addresses(view);
    found.retain(|address| may_be_dialled(view, &gateways, *address));
    if found.is_empty() {
        return Err(format!(
            "is an ExternalName for {name}, which leads to the gateway itself or to its link. Name another host"
        ));
    }
    // Many clusters have no route for IPv6.
    if found.iter().any(IpAddr::is_ipv4) {
        found.retain(IpAddr::is_ipv4);
    }
    Ok(Some(found))
}
