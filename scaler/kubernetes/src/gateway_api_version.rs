//! Watches which release of Gateway API is installed, by an annotation on the GatewayClass CRD.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, Client};
use tidegate_api::{gateway, keys};
use tidegate_core::Observation;
use tidegate_scaler::Observer;

use crate::informer::{self, Change};

const BUNDLE_VERSION: &str = "gateway.networking.k8s.io/bundle-version";

/// Reports each change to the engine. It never returns.
pub(crate) async fn watch(client: Client, observer: Observer) {
    let api = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client);
    let only = watcher::Config::default().fields(&format!("metadata.name=gatewayclasses.{}", gateway::GROUP));
    informer::run("the version of Gateway API", api, only, |change| {
        if let Change::Put(definition) = change {
            let version = keys::annotation(&definition.metadata, BUNDLE_VERSION).unwrap_or_default();
            observer.observe(Observation::GatewayApiVersion(version.into()));
        }
    })
    .await;
}
