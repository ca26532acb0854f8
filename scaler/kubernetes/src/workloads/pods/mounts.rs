//! Finding the Secret or ConfigMap that a pod waits for. Its status says only `ContainerCreating`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, KeyToPath, Secret, Volume};
use kube::{Api, Client};
use tidegate_api::{Revision, names};
use tidegate_core::{Fault, FaultKind};
use tidegate_scaler::Backoff;

/// The delay before the first check. Most pods have started by then, so they cause no API request.
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(16);

/// A Secret or ConfigMap that a volume requires, with the keys that it must have.
struct RequiredSource<'a> {
    secret: bool,
    name: &'a str,
    items: &'a [KeyToPath],
}

/// Polls for the pod's required Secrets and ConfigMaps with back-off, and reports the first that is missing.
pub(in crate::workloads) async fn watch_mounts(
    client: Client,
    revision: Arc<Revision>,
    report: impl Fn(Option<Fault>),
) {
    let namespace = revision.metadata.namespace.as_deref().unwrap_or_default();
    let required_sources: Vec<_> =
        revision.spec.pod.volumes.iter().flatten().flat_map(required_sources).collect();
    let mut backoff = Backoff::new(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
    while !required_sources.is_empty() {
        backoff.wait().await;
        // If the API server does not answer, the last result stays in force.
        if let Ok(message) = first_missing(&client, namespace, &required_sources).await {
            report(message.map(|message| Fault {
                kind: FaultKind::Resources,
                reason: "FailedMount".into(),
                message,
            }));
        }
    }
}

fn required_sources<'a>(volume: &'a Volume) -> Vec<RequiredSource<'a>> {
    let require = |secret, name: &'a str, items: &'a Option<Vec<KeyToPath>>, optional: Option<bool>| {
        let items = items.as_deref().unwrap_or_default();
        (optional != Some(true) && names::is_subdomain(name)).then_some(RequiredSource {
            secret,
            name,
            items,
        })
    };
    let mut all =
        vec![
            volume.secret.as_ref().and_then(|secret| {
                require(true, secret.secret_name.as_deref()?, &secret.items, secret.optional)
            }),
            volume.config_map.as_ref().and_then(|config_map| {
                require(false, &config_map.name, &config_map.items, config_map.optional)
            }),
        ];
    for source in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
        all.push(
            source
                .secret
                .as_ref()
                .and_then(|secret| require(true, &secret.name, &secret.items, secret.optional)),
        );
        all.push(
            source.config_map.as_ref().and_then(|config_map| {
                require(false, &config_map.name, &config_map.items, config_map.optional)
            }),
        );
    }
    all.into_iter().flatten().collect()
}

async fn first_missing(
    client: &Client,
    namespace: &str,
    required_sources: &[RequiredSource<'_>],
) -> kube::Result<Option<String>> {
    for &RequiredSource { secret, name, items } in required_sources {
        let (kind, keys): (_, Option<BTreeSet<String>>) = if secret {
            let found = Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name).await?;
            ("Secret", found.map(|secret| secret.data.unwrap_or_default().into_keys().collect()))
        } else {
            let found = Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(name).await?;
            let keys = |config_map: ConfigMap| {
                config_map
                    .data
                    .unwrap_or_default()
                    .into_keys()
                    .chain(config_map.binary_data.unwrap_or_default().into_keys())
            };
            ("ConfigMap", found.map(|config_map| keys(config_map).collect()))
        };
        let Some(keys) = keys else {
            return Ok(Some(format!("{kind} {name:?} not found: create it in the namespace {namespace}")));
        };
        if let Some(item) = items.iter().find(|item| !keys.contains(&item.key)) {
            return Ok(Some(format!(
                "{kind} {name:?} has no key {:?}: add it, or change the volume",
                item.key
            )));
        }
    }
    Ok(None)
}
