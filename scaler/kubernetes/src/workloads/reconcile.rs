//! The leader's writes: creating, repairing and deleting a Revision's children.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::{ApiResource, DeleteParams, DynamicObject, PostParams, Preconditions};
use kube::{Api, Client};
use serde_json::json;
use tidegate_api::{Key, Revision};
use tidegate_core::{Fault, FaultKind, Tier, WriteError};

use super::child::{Child, ChildKind, Desired, controller_uid};
use super::render;
use crate::errors::write_error;

/// Why a job failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum JobError {
    /// A fault to report in the Revision's status.
    #[error("{}", .0.message)]
    Fault(Fault),
    /// The object changed between our read and our write.
    #[error("it changed meanwhile")]
    Conflict,
    #[error("{0}")]
    Unavailable(String),
}

impl ChildKind {
    pub(super) const DEPLOYMENTS: &[Self] = &[Self::Deployment(Tier::Full), Self::Deployment(Tier::Reserved)];

    pub(super) fn resource(self) -> ApiResource {
        match self {
            Self::Deployment(_) => ApiResource::erase::<Deployment>(&()),
            Self::Hpa => ApiResource::erase::<HorizontalPodAutoscaler>(&()),
        }
    }

    pub(super) fn name_for(self, revision: &str) -> String {
        match self {
            Self::Deployment(tier) => render::deployment_name(revision, tier),
            Self::Hpa => revision.to_owned(),
        }
    }
}

/// Creates or updates a child or, if `desired` is `None`, deletes it. Returns what the server stored.
pub(super) async fn put(
    client: Client,
    revision: &Revision,
    kind: ChildKind,
    desired: Option<&Desired>,
) -> Result<Option<Child>, JobError> {
    let (key, resource) = (Key::from_meta(&revision.metadata), kind.resource());
    let api = Api::<DynamicObject>::namespaced_with(client, &key.namespace, &resource);
    let name = kind.name_for(&key.name);
    let fault = |reason: &str, message| {
        JobError::Fault(Fault { kind: FaultKind::Resources, reason: reason.into(), message })
    };
    let failed = |error| match write_error(error) {
        WriteError::Conflict => JobError::Conflict,
        WriteError::Refused(why) => {
            fault("FailedCreate", format!("Kubernetes refuses the {} {name:?}: {why}", resource.kind))
        }
        WriteError::Unavailable(why) => JobError::Unavailable(why),
    };
    let parse = |json| serde_json::from_value(json).map_err(|error| JobError::Unavailable(error.to_string()));

    // Read the object first. The watch sees only objects with our labels, so it cannot tell whether the name is free.
    let stored = api.get_opt(&name).await.map_err(failed)?;
    let is_ours =
        |stored: &DynamicObject| controller_uid(&stored.metadata) == revision.metadata.uid.as_deref();
    let written = match (stored, desired) {
        (None, Some(desired)) => api.create(&PostParams::default(), &parse(desired.to_create(kind))?).await,
        (Some(stored), Some(desired)) if is_ours(&stored) => {
            api.replace(&name, &PostParams::default(), &parse(desired.merge_into(json!(stored)))?).await
        }
        (Some(stored), Some(desired)) if is_knatives_hpa(&stored, kind) => {
            let mut adopted = desired.merge_into(json!(stored));
            adopted["metadata"]["ownerReferences"] =
                desired.to_create(kind)["metadata"]["ownerReferences"].take();
            api.replace(&name, &PostParams::default(), &parse(adopted)?).await
        }
        (Some(stored), Some(_)) if awaits_garbage_collection(&stored, &key.name) => {
            return Err(JobError::Conflict);
        }
        (Some(_), Some(_)) => {
            let message = format!(
                "There is an existing {} {name:?} that we do not own. Delete or rename it.",
                resource.kind
            );
            return Err(fault("NotOwned", message));
        }
        (Some(stored), None) if is_ours(&stored) => {
            let preconditions = Some(Preconditions { uid: stored.metadata.uid, resource_version: None });
            let params = DeleteParams { preconditions, ..DeleteParams::default() };
            return api.delete(&name, &params).await.map(|_| None).map_err(failed);
        }
        (_, None) => return Ok(None),
    };
    written.map(|object| Some(Child::from_object(&object))).map_err(failed)
}

/// Whether Knative created this HPA, in which case we adopt it. Its owner is then a PodAutoscaler of the same name.
fn is_knatives_hpa(stored: &DynamicObject, kind: ChildKind) -> bool {
    let mut owners = stored.metadata.owner_references.iter().flatten();
    kind == ChildKind::Hpa
        && owners
            .any(|owner| owner.kind == "PodAutoscaler" && Some(&owner.name) == stored.metadata.name.as_ref())
}

/// Whether the object belonged to an earlier Revision of the same name, so that the garbage collector is about to
/// delete it.
fn awaits_garbage_collection(stored: &DynamicObject, revision: &str) -> bool {
    stored
        .metadata
        .owner_references
        .iter()
        .flatten()
        .any(|owner| owner.kind == "Revision" && owner.name == revision)
}
