//! Reads what `tidegate migrate` reports on, with the user's own credentials.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::networking::v1::Ingress;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde_json::{Value, json};
use tidegate_api::Kind;

use crate::objects::resource;
use crate::{ClusterClient, ClusterError};

/// The objects that were read from a cluster.
#[derive(Default)]
pub struct Survey {
    /// The objects, as they are stored.
    pub objects: Vec<Value>,
    /// The API server's reason for each list that it refused.
    pub forbidden: Vec<String>,
}

impl ClusterClient {
    /// Knative's objects and the Ingresses of one namespace or of all, and the ConfigMaps of Knative's own.
    pub async fn survey(&self, namespace: Option<&str>, knative: &str) -> Result<Survey, ClusterError> {
        let serving = [Kind::Service, Kind::Configuration, Kind::Revision, Kind::Route, Kind::DomainMapping];
        let kinds = serving.map(resource).into_iter().chain([ApiResource::erase::<Ingress>(&())]);
        let config_maps = (ApiResource::erase::<ConfigMap>(&()), Some(knative));
        let mut survey = Survey::default();
        for (kind, namespace) in kinds.map(|kind| (kind, namespace)).chain([config_maps]) {
            let api: Api<DynamicObject> = match namespace {
                Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind),
                None => Api::all_with(self.client.clone(), &kind),
            };
            match api.list(&ListParams::default()).await {
                Ok(list) => {
                    survey.objects.extend(list.into_iter().map(|object| with_type_meta(&object, &kind)))
                }
                // A cluster with Ingresses alone lacks Knative's kinds.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                Err(kube::Error::Api(status)) if status.code == 403 => survey.forbidden.push(status.message),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(survey)
    }
}

/// Adds `apiVersion` and `kind`, which the items of a list may lack.
fn with_type_meta(object: &DynamicObject, kind: &ApiResource) -> Value {
    let mut json = json!(object);
    json["apiVersion"] = json!(kind.api_version);
    json["kind"] = json!(kind.kind);
    json
}
