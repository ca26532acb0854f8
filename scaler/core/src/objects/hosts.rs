//! The host names of a Route and its tags.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Key, KubeService, NetworkSettings, Route, keys};

use super::{Strings, is_owned_by};
use crate::conditions::Verdict;
use crate::view::View;
use crate::world::Link;

/// The name by which pods reach a Route or one of its tags.
pub(crate) fn cluster_host(network: &NetworkSettings, route: &Key, tag: Option<&str>) -> String {
    format!("{}.{}.svc.{}", network.tagged_name(&route.name, tag), route.namespace, network.cluster_domain)
}

/// The URL for status: the public one, unless the Route or this tag is cluster-local.
pub(super) fn url(view: &View, route: &Route, tag: Option<&str>) -> Result<String, Verdict> {
    let network = &view.settings().network;
    let key = Key::of(&route.metadata);
    let none = Strings::new();
    let labels = route.metadata.labels.as_ref().unwrap_or(&none);
    let domain = network.domain_for(labels);

    let alias = view.beside::<KubeService>(&key, &network.tagged_name(&key.name, tag));
    let alias = alias.filter(|alias| is_owned_by(&alias.metadata, &route.metadata));
    if is_cluster_local(&route.metadata)
        || alias.is_some_and(|alias| is_cluster_local(&alias.metadata))
        || domain.strip_prefix("svc.") == Some(&network.cluster_domain)
    {
        return Ok(format!("http://{}", cluster_host(network, &key, tag)));
    }

    let annotations = route.metadata.annotations.as_ref().unwrap_or(&none);
    let host = network.host(&key.name, &key.namespace, tag, labels, annotations, domain);
    let host = host.map_err(|error| Verdict::failed("ErrorConfig", error.to_string()))?;
    // Whoever serves a host keeps it. If two took it at once, the older does.
    let holders = view.linked::<Route>(Link::RouteAt(host.clone()));
    let seniority = |it: &&&Arc<Route>| (it.metadata.creation_timestamp.clone(), Key::of(&it.metadata));
    match holders.iter().min_by_key(seniority).map(|it| Key::of(&it.metadata)) {
        Some(holder) if holder != key => {
            let message =
                format!("Route {holder} already serves {host}. Change this name or tag, or that one.");
            Err(Verdict::failed("HostInUse", message))
        }
        _ => Ok(format!("{}://{host}", network.default_external_scheme)),
    }
}

fn is_cluster_local(meta: &ObjectMeta) -> bool {
    keys::label(meta, keys::VISIBILITY) == Some(keys::CLUSTER_LOCAL)
}
