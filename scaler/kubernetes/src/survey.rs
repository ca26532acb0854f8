//! Reads what `tidegate migrate` reports on, with the user's own credentials.

use std::collections::HashSet;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::{Value, json};
use tidegate_api::Kind;

use crate::objects::resource;
use crate::{ClusterClient, ClusterError};

/// What a report on Knative and Ingresses cannot do without.
const REQUIRED: [Kind; 6] =
    [Kind::Service, Kind::Configuration, Kind::Revision, Kind::Route, Kind::DomainMapping, Kind::Ingress];
const OPTIONAL: [Kind; 12] = [
    Kind::Gateway,
    Kind::HttpRoute,
    Kind::GrpcRoute,
    Kind::TcpRoute,
    Kind::TlsRoute,
    Kind::ListenerSet,
    Kind::ReferenceGrant,
    Kind::BackendTlsPolicy,
    Kind::KubeService,
    Kind::Plugin,
    Kind::Namespace,
    Kind::ClusterDomainClaim,
];
/// Other projects' routes, by their group and a version that every release of the last years serves.
const FOREIGN_ROUTES: [(&str, &str, &[&str]); 3] = [
    ("networking.istio.io", "v1beta1", &["Gateway", "VirtualService"]),
    ("gateway.networking.k8s.io", "v1alpha2", &["TCPRoute", "TLSRoute", "UDPRoute"]),
    ("traefik.io", "v1alpha1", &["IngressRoute"]),
];
/// Their policies, without which a route would seem to be unprotected.
const FOREIGN_POLICIES: [(&str, &str, &[&str]); 3] = [
    (
        "gateway.envoyproxy.io",
        "v1alpha1",
        &[
            "SecurityPolicy",
            "BackendTrafficPolicy",
            "ClientTrafficPolicy",
            "EnvoyExtensionPolicy",
            "EnvoyPatchPolicy",
        ],
    ),
    ("security.istio.io", "v1beta1", &["AuthorizationPolicy", "RequestAuthentication"]),
    ("networking.istio.io", "v1alpha3", &["EnvoyFilter"]),
];
const NGINX_LABEL: &str = "app.kubernetes.io/name in (ingress-nginx, rke2-ingress-nginx)";

/// The objects that were read from a cluster.
#[derive(Default)]
pub struct Survey {
    /// The objects, as they are stored.
    pub objects: Vec<Value>,
    /// The API server's reason for each list that it refused, and without which the report could mislead.
    pub forbidden: Vec<String>,
    /// Its reason for each other list that it refused.
    pub skipped: Vec<String>,
}

impl ClusterClient {
    /// The routes and policies of one namespace or of all, and the ConfigMaps of Knative's namespace and of
    /// ingress-nginx.
    pub async fn survey(&self, namespace: Option<&str>, knative: &str) -> Result<Survey, ClusterError> {
        let Survey { mut objects, mut forbidden, mut skipped } = Survey::default();
        let config_maps = ApiResource::erase::<ConfigMap>(&());
        for kind in REQUIRED {
            forbidden.extend(self.list_into(&mut objects, &resource(kind), namespace, "").await?);
        }
        forbidden.extend(self.list_into(&mut objects, &config_maps, Some(knative), "").await?);
        for kind in OPTIONAL {
            skipped.extend(
                self.list_into(&mut objects, &resource(kind), namespace.filter(|_| kind.is_namespaced()), "")
                    .await?,
            );
        }
        for kind in [config_maps, ApiResource::erase::<Deployment>(&()), ApiResource::erase::<DaemonSet>(&())]
        {
            skipped.extend(self.list_into(&mut objects, &kind, None, NGINX_LABEL).await?);
        }
        for kind in foreign(&FOREIGN_ROUTES) {
            skipped.extend(self.list_into(&mut objects, &kind, namespace, "").await?);
        }
        // A TCPRoute or a TLSRoute may be served in both versions, and the first is the one that Tidegate reads.
        let mut uids = HashSet::new();
        objects.retain(|object| uids.insert(object["metadata"]["uid"].to_string()));
        let has_routes = objects.iter().any(|object| {
            ["HTTPRoute", "GRPCRoute", "TCPRoute", "TLSRoute", "VirtualService"]
                .iter()
                .any(|kind| object["kind"] == *kind)
        });
        for kind in foreign(&FOREIGN_POLICIES) {
            let refusal = self.list_into(&mut objects, &kind, namespace, "").await?;
            if has_routes { &mut forbidden } else { &mut skipped }.extend(refusal);
        }
        if has_routes && namespace.is_some() {
            skipped
                .push("policies on a Gateway of another namespace are seen only without --namespace".into());
        }
        Ok(Survey { objects, forbidden, skipped })
    }

    /// Returns the API server's reason if it refuses the list.
    async fn list_into(
        &self,
        objects: &mut Vec<Value>,
        kind: &ApiResource,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Option<String>, ClusterError> {
        let api: Api<DynamicObject> = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, kind),
            None => Api::all_with(self.client.clone(), kind),
        };
        match api.list(&ListParams::default().labels(labels)).await {
            Ok(list) => objects.extend(list.into_iter().map(|object| with_type_meta(&object, kind))),
            // Few clusters have all of these kinds.
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(kube::Error::Api(status)) if status.code == 403 => return Ok(Some(status.message)),
            Err(error) => return Err(error.into()),
        }
        Ok(None)
    }
}

fn foreign(groups: &[(&str, &str, &[&str])]) -> Vec<ApiResource> {
    let kinds = groups.iter().flat_map(|(group, version, kinds)| {
        kinds.iter().map(|kind| GroupVersionKind::gvk(group, version, kind))
    });
    kinds.map(|kind| ApiResource::from_gvk(&kind)).collect()
}

/// Adds `apiVersion` and `kind`, which the items of a list may lack.
fn with_type_meta(object: &DynamicObject, kind: &ApiResource) -> Value {
    let mut json = json!(object);
    json["apiVersion"] = json!(kind.api_version);
    json["kind"] = json!(kind.kind);
    json
}
