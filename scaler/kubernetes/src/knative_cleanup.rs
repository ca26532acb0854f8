//! Cleans up after Knative's controllers: removes their finalizers, which nothing else would, and deletes their
//! internal objects.
//!
//! It lists instead of watching, because most clusters never have these kinds, and the others need only one cleanup.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch, PatchParams,
    PostParams, Preconditions,
};
use kube::{Api, Client};
use serde_json::{Value, json};
use tidegate_api::{ClusterDomainClaim, Key, Kind, Settings, keys};
use tidegate_scaler::Backoff;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::objects::resource;

const ROUTE_FINALIZER: &str = "routes.serving.knative.dev";
const MAPPING_FINALIZER: &str = "domainmappings.serving.knative.dev";
const INGRESS_FINALIZER: &str = "ingresses.networking.internal.knative.dev";

/// The kinds to delete. Deleting a PodAutoscaler cascades to its Metric and ServerlessService, and from there to the
/// Revision's Kubernetes Services. Certificates are kept, because their Secrets may still be in use.
const INTERNAL_KINDS: [(&str, &str); 3] = [
    ("networking.internal.knative.dev", "Ingress"),
    ("autoscaling.internal.knative.dev", "PodAutoscaler"),
    ("caching.internal.knative.dev", "Image"),
];
const SIDECAR: &str = "queue-proxy";
/// The field manager of Knative's controller.
const CONTROLLER: &str = "controller";

const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// How often to check again once nothing is left, because restoring a backup can bring the objects back.
const RECHECK_INTERVAL: Duration = Duration::from_secs(600);
/// A sweep that times out keeps its progress, and the next one continues from there.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(120);

/// Sweeps repeatedly while this scaler leads. It never returns.
pub(crate) async fn run(client: Client, settings: Receiver<Arc<Settings>>, mut leading: Receiver<bool>) {
    let mut backoff = Backoff::new(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
    while leading.wait_for(|&leads| leads).await.is_ok() {
        let releases_claims = settings.borrow().network.autocreate_cluster_domain_claims;
        let round = async {
            match timeout(SWEEP_TIMEOUT, sweep(&client, releases_claims)).await {
                Ok(Ok(true)) => return sleep(RECHECK_INTERVAL).await,
                Ok(Err(error)) => warn!(%error, "cannot clear what Knative left, and will try again"),
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep(backoff.current()).await;
        };
        tokio::select! {
            () = round => {}
            _ = leading.wait_for(|&leads| !leads) => {}
        }
        backoff.advance();
    }
    std::future::pending().await
}

/// Makes one pass, and returns whether nothing is left. A failed write does not stop the pass.
async fn sweep(client: &Client, releases_claims: bool) -> kube::Result<bool> {
    let mut sweep = Sweep { client, is_clear: true };
    let (routes, mappings) = (resource(Kind::Route), resource(Kind::DomainMapping));
    for route in sweep.list(&routes).await? {
        sweep.remove_finalizer(&routes, &route, ROUTE_FINALIZER).await;
    }
    for mapping in
        sweep.list(&mappings).await?.iter().filter(|mapping| has_finalizer(mapping, MAPPING_FINALIZER))
    {
        if !releases_claims || sweep.adopt_claim(&Key::from_meta(mapping)).await {
            sweep.remove_finalizer(&mappings, mapping, MAPPING_FINALIZER).await;
        }
    }
    let mut internal = Vec::new();
    for (group, kind) in INTERNAL_KINDS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1alpha1", kind));
        for object in sweep.list(&resource).await?.into_iter().filter(is_owned_by_serving) {
            sweep.remove_finalizer(&resource, &object, INGRESS_FINALIZER).await;
            internal.push((resource.clone(), object));
        }
    }
    if !internal.is_empty() {
        let with_sidecars = revisions_with_sidecars(client).await?;
        for (resource, object) in &internal {
            if is_in_use(object, &with_sidecars) {
                sweep.is_clear = false;
            } else {
                sweep.delete(resource, object).await;
            }
        }
    }
    Ok(sweep.is_clear)
}

struct Sweep<'a> {
    client: &'a Client,
    is_clear: bool,
}

impl Sweep<'_> {
    async fn list(&self, resource: &ApiResource) -> kube::Result<Vec<ObjectMeta>> {
        let api = Api::<DynamicObject>::all_with(self.client.clone(), resource);
        match api.list_metadata(&ListParams::default()).await {
            Ok(list) => Ok(list.into_iter().map(|object| object.metadata).collect()),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    async fn remove_finalizer(&mut self, resource: &ApiResource, object: &ObjectMeta, finalizer: &str) {
        let Some(index) = object.finalizers.iter().flatten().position(|name| name == finalizer) else {
            return;
        };
        // Use a JSON Patch `test` instead of a `resourceVersion` precondition, which would keep failing because of
        // the many status writes during a takeover.
        let path = format!("/metadata/finalizers/{index}");
        let patch = json!([{"op": "test", "path": path, "value": finalizer}, {"op": "remove", "path": path}]);
        let Ok(patch) = serde_json::from_value(patch) else { return };
        let key = Key::from_meta(object);
        let (api, params) = (self.api(resource, &key), PatchParams::default());
        let outcome = api.patch_metadata(&key.name, &params, &Patch::<Value>::Json(patch)).await;
        self.record_outcome(outcome, format!("Knative's finalizer on {} {key}", resource.kind));
    }

    async fn delete(&mut self, resource: &ApiResource, object: &ObjectMeta) {
        let key = Key::from_meta(object);
        let same = Preconditions { uid: object.uid.clone(), resource_version: None };
        let params = DeleteParams::background().preconditions(same);
        let outcome = self.api(resource, &key).delete(&key.name, &params).await;
        self.record_outcome(outcome, format!("Knative's {} {key}", resource.kind));
    }

    /// Labels a ClusterDomainClaim that Knative created as ours. Knative's finalizer would have deleted the claim
    /// with its DomainMapping; with the label, our engine does so. Returns whether it succeeded.
    async fn adopt_claim(&mut self, mapping: &Key) -> bool {
        let claims = Api::<ClusterDomainClaim>::all(self.client.clone());
        let adoption = async {
            let claim = claims.get_opt(&mapping.name).await?;
            if let Some(mut claim) = claim.filter(|claim| is_created_by_knative_for(claim, mapping)) {
                let labels = claim.metadata.labels.get_or_insert_default();
                labels.insert(keys::DOMAIN_MAPPING_NAMESPACE.into(), mapping.namespace.clone());
                claims.replace(&mapping.name, &PostParams::default(), &claim).await?;
            }
            Ok::<_, kube::Error>(())
        };
        let outcome = adoption.await;
        if let Err(error) = &outcome {
            warn!(%error, "cannot adopt the claim on {}, and will try again", mapping.name);
            self.is_clear = false;
        }
        outcome.is_ok()
    }

    fn api(&self, resource: &ApiResource, key: &Key) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &key.namespace, resource)
    }

    fn record_outcome<T>(&mut self, outcome: kube::Result<T>, what: String) {
        match outcome {
            Ok(_) => info!("removed {what}"),
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => {
                warn!(%error, "cannot remove {what}, and will try again");
                self.is_clear = false;
            }
        }
    }
}

async fn revisions_with_sidecars(client: &Client) -> kube::Result<BTreeSet<Key>> {
    let running = ListParams::default().labels(keys::REVISION).fields("status.phase=Running");
    let pods = Api::<Pod>::all(client.clone()).list(&running).await?;
    let revision = |pod: Pod| {
        pod.spec.as_ref()?.containers.iter().find(|container| container.name == SIDECAR)?;
        Some(Key::new(pod.metadata.namespace.as_deref()?, keys::label(&pod.metadata, keys::REVISION)?))
    };
    Ok(pods.into_iter().filter_map(revision).collect())
}

/// Whether Knative may still route through this object. Its ingress and activator use these objects to find pods, and
/// can send requests to any pod that still has the `queue-proxy` sidecar.
fn is_in_use(object: &ObjectMeta, with_sidecars: &BTreeSet<Key>) -> bool {
    let namespace = Key::from_meta(object).namespace;
    match keys::label(object, keys::REVISION) {
        Some(revision) => with_sidecars.contains(&Key::new(namespace, revision)),
        None => with_sidecars.iter().any(|revision| revision.namespace == namespace),
    }
}

fn has_finalizer(object: &ObjectMeta, finalizer: &str) -> bool {
    object.finalizers.iter().flatten().any(|name| name == finalizer)
}

fn is_owned_by_serving(object: &ObjectMeta) -> bool {
    let mut owners = object.owner_references.iter().flatten();
    owners
        .any(|owner| owner.controller == Some(true) && owner.api_version.starts_with("serving.knative.dev/"))
}

fn is_created_by_knative_for(claim: &ClusterDomainClaim, mapping: &Key) -> bool {
    let mut writers = claim.metadata.managed_fields.iter().flatten();
    claim.spec.namespace == mapping.namespace
        && keys::label(&claim.metadata, keys::DOMAIN_MAPPING_NAMESPACE).is_none()
        && writers.any(|writer| writer.manager.as_deref() == Some(CONTROLLER))
}
