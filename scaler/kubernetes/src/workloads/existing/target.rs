//! What is kept of a workload that a Service names as its `scale-target`, whatever its kind.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::api::{ApiResource, DynamicObject};
use serde::Deserialize;
use serde_json::json;
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{keys, parse_selector};
use tidegate_core::ExistingWorkload;

use crate::scalable;
use crate::workloads::actions::scale_version;
use crate::workloads::child::digest;

pub(super) const FIELD_MANAGER: &str = "tidegate";

pub(super) struct Target {
    pub resource: ApiResource,
    /// Its name by its kind, as an HPA gives it. An annotation may use the plural instead.
    pub canonical: ScaleTarget,
    pub replicas: u32,
    pub version: String,
    /// `None` if its `/scale` gives none.
    pub selector: Option<LabelSelector>,
    pub belongs_to_revision: bool,
    pub foreign: ExistingWorkload,
}

/// Why a workload cannot be scaled.
#[derive(Clone)]
pub(super) struct Unusable {
    pub reason: &'static str,
    /// It completes a sentence that begins with the workload's name.
    pub cause: String,
    pub fix: String,
}

impl Unusable {
    /// For a fault that lies in the annotation.
    pub fn misnamed(reason: &'static str, cause: impl Into<String>) -> Self {
        Self { reason, cause: cause.into(), fix: format!("Correct {}.", keys::SCALE_TARGET) }
    }

    pub fn not_found() -> Self {
        Self::misnamed("TargetNotFound", "does not exist")
    }
}

impl Target {
    pub fn from_deployment(Deployment { metadata, spec, status }: Deployment) -> Option<Self> {
        let (spec, status) = (spec?, status.unwrap_or_default());
        let mut target = Self::new(scalable::built_in(false), &metadata, spec.replicas, Some(&spec.template));
        target.selector = Some(spec.selector);
        target.foreign.is_rolled_out =
            status.observed_generation == metadata.generation && status.updated_replicas == status.replicas;
        Some(target)
    }

    pub fn from_stateful_set(StatefulSet { metadata, spec, status }: StatefulSet) -> Option<Self> {
        let (spec, status) = (spec?, status.unwrap_or_default());
        let mut target = Self::new(scalable::built_in(true), &metadata, spec.replicas, Some(&spec.template));
        target.selector = Some(spec.selector);
        target.foreign.is_rolled_out = status.observed_generation == metadata.generation
            && status.current_revision == status.update_revision;
        Some(target)
    }

    /// Any other kind, from the object and its `/scale`. Many such kinds have a pod template where a Deployment has.
    pub fn from_scale(resource: ApiResource, object: &DynamicObject, scale: Scale) -> Self {
        let template = PodTemplateSpec::deserialize(&object.data["spec"]["template"]).ok();
        let template = template.filter(|template| template.spec.is_some());
        // A Scale leaves out a count of zero.
        let replicas = scale.spec.and_then(|spec| spec.replicas).or(Some(0));
        let selector = scale.status.and_then(|status| parse_selector(&status.selector?).ok());
        Self { selector, ..Self::new(resource, &object.metadata, replicas, template.as_ref()) }
    }

    /// `meta.managed_fields` must have been reduced to the managers of `spec.replicas`.
    fn new(
        resource: ApiResource,
        meta: &ObjectMeta,
        replicas: Option<i32>,
        template: Option<&PodTemplateSpec>,
    ) -> Self {
        let writers = || meta.managed_fields.iter().flatten().filter_map(|entry| entry.manager.clone());
        let other_writer = writers().next().filter(|_| writers().all(|manager| manager != FIELD_MANAGER));
        let containers =
            template.into_iter().flat_map(|template| &template.spec).flat_map(|pod| &pod.containers);
        let ports = containers.flat_map(|container| container.ports.iter().flatten());
        let ports = ports.filter_map(|port| Some((port.name.clone()?, port.container_port.try_into().ok()?)));
        Self {
            canonical: ScaleTarget::new(
                &resource.group,
                &resource.kind,
                meta.name.as_deref().unwrap_or_default(),
            ),
            resource,
            replicas: replicas.unwrap_or(1).try_into().unwrap_or(0),
            version: scale_version(meta),
            selector: None,
            belongs_to_revision: keys::label(meta, keys::REVISION).is_some(),
            foreign: ExistingWorkload {
                other_writer,
                ports: ports.collect(),
                template: template.map(|template| digest(&json!(template).to_string())),
                ..ExistingWorkload::default()
            },
        }
    }
}
