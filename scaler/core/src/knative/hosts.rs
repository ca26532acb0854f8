//! The host names of a Route and its tags.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Key, Kind, KubeService, NetworkSettings, Route, keys};

use crate::engine::{Index, View};
use crate::object::conditions::ConditionState;
use crate::object::metadata::{StringMap, age_order, controller, is_owned_by};

static NONE: StringMap = StringMap::new();

/// The name that the settings give a Route or one of its tags, unless it is cluster-local.
pub(crate) fn public_host(
    network: &NetworkSettings,
    route: &ObjectMeta,
    tag: Option<&str>,
) -> Result<String, ConditionState> {
    let (key, labels) = (Key::from_meta(route), route.labels.as_ref().unwrap_or(&NONE));
    let annotations = route.annotations.as_ref().unwrap_or(&NONE);
    let host = network.host(&key.name, &key.namespace, tag, labels, annotations, network.domain_for(labels));
    host.map_err(|error| ConditionState::failed("ErrorConfig", error.to_string()))
}

/// The name by which pods reach a Route or one of its tags.
pub(crate) fn cluster_host(network: &NetworkSettings, route: &Key, tag: Option<&str>) -> String {
    format!("{}.{}.svc.{}", network.tagged_name(&route.name, tag), route.namespace, network.cluster_domain)
}

/// Whether the [`cluster_host`] of a Route or tag really belongs to that Route.
///
/// The tag `old` of the Route `a` has the same name as a Route called `old-a`. The owner of the Kubernetes Service
/// with that name wins. If there is no such Service, the Route called `old-a` wins.
pub(crate) fn has_cluster_name(view: &View, route: &Key, tag: Option<&str>) -> bool {
    let name = view.settings().network.tagged_name(&route.name, tag);
    match view.sibling::<KubeService>(route, &name).and_then(|alias| controller(&alias.metadata, Kind::Route))
    {
        Some(owner) => owner.name == route.name,
        None => tag.is_none() || view.sibling::<Route>(route, &name).is_none(),
    }
}

/// Whether `host` is the short in-cluster name of a Route or a Kubernetes Service, such as `<name>.<namespace>`.
pub(crate) fn is_cluster_name(view: &View, host: &str) -> bool {
    host.strip_suffix(".svc").unwrap_or(host).split_once('.').is_some_and(|(name, namespace)| {
        let key = Key::new(namespace, name);
        view.get::<Route>(&key).is_some() || view.get::<KubeService>(&key).is_some()
    })
}

/// The URL for status: the public one, unless the Route or this tag is cluster-local.
pub(super) fn url(view: &View, route: &Route, tag: Option<&str>) -> Result<String, ConditionState> {
    let network = &view.settings().network;
    let key = Key::from_meta(&route.metadata);
    let domain = network.domain_for(route.metadata.labels.as_ref().unwrap_or(&NONE));

    let alias = view.sibling::<KubeService>(&key, &network.tagged_name(&key.name, tag));
    let alias = alias.filter(|alias| is_owned_by(&alias.metadata, &route.metadata));
    if is_cluster_local(&route.metadata)
        || alias.is_some_and(|alias| is_cluster_local(&alias.metadata))
        || domain.strip_prefix("svc.") == Some(&network.cluster_domain)
    {
        return Ok(format!("http://{}", cluster_host(network, &key, tag)));
    }

    let host = public_host(network, &route.metadata, tag)?;
    // The Route that already serves a host keeps it. If two took it at the same time, the older one does.
    let holders = view.by_index::<Route>(Index::RoutesByHost(host.clone()));
    match holders
        .iter()
        .min_by_key(|route| age_order(&route.metadata))
        .map(|route| Key::from_meta(&route.metadata))
    {
        Some(holder) if holder != key => {
            let message =
                format!("Route {holder} already serves {host}. Change this name or tag, or that one.");
            Err(ConditionState::failed("HostInUse", message))
        }
        _ => Ok(format!("{}://{host}", network.default_external_scheme)),
    }
}

fn is_cluster_local(meta: &ObjectMeta) -> bool {
    keys::label(meta, keys::VISIBILITY) == Some(keys::CLUSTER_LOCAL)
}
