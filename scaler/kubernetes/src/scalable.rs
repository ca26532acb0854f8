//! Finds the API of a resource that has a `/scale` subresource.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::Client;
use kube::api::ApiResource;
use kube::discovery::{self, Scope};
use tidegate_api::scaled::ScaleTarget;

/// The target that an HPA's or a ScaledObject's `scaleTargetRef` names.
pub(crate) fn referred_to(api_version: Option<&str>, kind: &str, name: &str) -> ScaleTarget {
    let group = api_version.map_or("apps", |version| version.split_once('/').map_or("", |(group, _)| group));
    ScaleTarget::new(group, kind, name)
}

/// The target's resource, or `None` if the cluster has no such resource in namespaces and with `/scale`.
pub(crate) async fn discover(client: &Client, target: &ScaleTarget) -> kube::Result<Option<ApiResource>> {
    let Some(wanted) = &target.resource else { return Ok(Some(built_in(target.is_stateful))) };
    let group = match discovery::group(client, &wanted.group).await {
        Err(kube::Error::Discovery(_)) => return Ok(None),
        other => other?,
    };
    let found = group.resources_by_stability().into_iter().find(|(resource, capabilities)| {
        (resource.plural == wanted.name || resource.kind.eq_ignore_ascii_case(&wanted.name))
            && capabilities.scope == Scope::Namespaced
            && capabilities.subresources.iter().any(|(subresource, _)| subresource.plural == "scale")
    });
    Ok(found.map(|(resource, _)| resource))
}

/// The resource of StatefulSets, or else that of Deployments.
pub(crate) fn built_in(is_stateful: bool) -> ApiResource {
    if is_stateful { ApiResource::erase::<StatefulSet>(&()) } else { ApiResource::erase::<Deployment>(&()) }
}
