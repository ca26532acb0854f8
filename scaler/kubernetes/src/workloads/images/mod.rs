//! Resolves a Revision's image tags to digests, once for its whole life.

mod credentials;
mod error;
mod registry;
#[cfg(test)]
mod tests;
mod token;
#[cfg(test)]
mod token_tests;

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::Client;
use oci_client::Reference;
use serde_json::Value;
use tidegate_api::{ContainerStatus, DeploymentSettings, Revision};
use tidegate_core::{Fault, FaultKind};
use tokio::time::timeout;

use self::credentials::Keychain;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// The image of each container, in spec order. An empty digest means that the tag is not resolved, and is left to the
/// node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PinnedImages {
    pub containers: Vec<ContainerStatus>,
    pub init_containers: Vec<ContainerStatus>,
}

impl PinnedImages {
    /// Returns the digests if they are known without asking a registry. `deployed` is the pod spec of an existing
    /// Deployment, which has them even if the Revision's status has not been written yet.
    pub fn without_registry(
        revision: &Revision,
        deployed: Option<Value>,
        settings: &DeploymentSettings,
    ) -> Option<Self> {
        let pod = &revision.spec.pod;
        let stored = revision.status.as_ref().map(|status| Self {
            containers: status.container_statuses.clone(),
            init_containers: status.init_container_statuses.clone(),
        });
        let complete = |stored: &Self| {
            stored.containers.len() == pod.containers.len()
                && stored.init_containers.len() == init_containers(pod).len()
        };
        let deployed: Option<PodSpec> = deployed.and_then(|spec| serde_json::from_value(spec).ok());
        stored.filter(complete).or_else(|| {
            Self::from_digests(pod, |container| match &deployed {
                Some(deployed) => {
                    let image = image(all_containers(deployed).find(|other| other.name == container.name)?);
                    Some(if image.contains('@') { image.to_owned() } else { String::new() })
                }
                None => without_lookup(image(container), settings),
            })
        })
    }

    fn from_digests(pod: &PodSpec, digest: impl Fn(&Container) -> Option<String>) -> Option<Self> {
        let status = |container: &Container| {
            Some(ContainerStatus { name: container.name.clone(), image_digest: digest(container)? })
        };
        Some(Self {
            containers: pod.containers.iter().map(status).collect::<Option<_>>()?,
            init_containers: init_containers(pod).iter().map(status).collect::<Option<_>>()?,
        })
    }
}

/// Asks the registries, with the pull secrets of the pod and of its service account.
pub(super) async fn pin(
    client: Client,
    revision: &Revision,
    settings: &DeploymentSettings,
) -> Result<PinnedImages, Fault> {
    let pod = &revision.spec.pod;
    let namespace = revision.metadata.namespace.as_deref().unwrap_or_default();
    let keychain = match timeout(LOOKUP_TIMEOUT, Keychain::load(client, namespace, pod)).await {
        Ok(loaded) => loaded.map_err(|error| error.to_string()),
        Err(_) => Err("Kubernetes does not answer".to_owned()),
    };
    let first = pod.containers.first().map(image).unwrap_or_default();
    let keychain =
        keychain.map_err(|why| image_fault(first, &format!("cannot read the pull secrets: {why}")))?;
    pin_with(pod, &keychain, settings).await
}

async fn pin_with(
    pod: &PodSpec,
    keychain: &Keychain,
    settings: &DeploymentSettings,
) -> Result<PinnedImages, Fault> {
    let lookups = all_containers(pod).map(image).map(|image| async move {
        if let Some(known) = without_lookup(image, settings) {
            return Ok((image, known));
        }
        let found = timeout(LOOKUP_TIMEOUT, registry::digest(image, keychain, settings)).await;
        match found.unwrap_or_else(|_| Err(error::Error::Timeout(LOOKUP_TIMEOUT).to_string())) {
            Ok(digest) => Ok((image, digest)),
            Err(error) => Err(image_fault(image, &format!("failed to resolve image to digest: {error}"))),
        }
    });
    let found = try_join_all(lookups.collect::<Vec<_>>()).await?;
    let digest = |container: &Container| {
        let (_, digest) = found.iter().find(|(name, _)| *name == image(container))?;
        Some(digest.clone())
    };
    Ok(PinnedImages::from_digests(pod, digest).unwrap_or_default())
}

fn without_lookup(image: &str, settings: &DeploymentSettings) -> Option<String> {
    let reference: Reference = image.parse().ok()?;
    if reference.digest().is_some() {
        return Some(image.to_owned());
    }
    let skipped = &settings.registries_skipping_tag_resolving;
    (skipped.contains(reference.registry()) || skipped.contains(reference.resolve_registry()))
        .then(String::new)
}

fn image_fault(image: &str, why: &str) -> Fault {
    let message = format!("Unable to fetch image {image:?}: {why}");
    Fault { kind: FaultKind::Container, reason: "ContainerMissing".into(), message }
}

fn image(container: &Container) -> &str {
    container.image.as_deref().unwrap_or_default()
}

fn init_containers(pod: &PodSpec) -> &[Container] {
    pod.init_containers.as_deref().unwrap_or_default()
}

fn all_containers(pod: &PodSpec) -> impl Iterator<Item = &Container> {
    pod.containers.iter().chain(init_containers(pod))
}
