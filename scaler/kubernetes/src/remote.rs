//! A cluster as the user's own credentials reach it, for the commands that users run.

mod overview;

use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config};
use serde_json::json;
use tidegate_api::{Key, Kind, Summary, keys};

use crate::objects::{decode, resource};

/// Why a command did not get through.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// The kubeconfig leads nowhere.
    #[error("cannot use the kubeconfig: {0}; choose a --context, or pass --local for `tidegate run`")]
    Config(String),
    /// The API server said no.
    #[error("the cluster refused: {0}")]
    Refused(String),
    /// It said nothing.
    #[error("cannot reach the cluster: {0}; check the context, or pass --local for `tidegate run`")]
    Unreachable(String),
}

/// A connection to a cluster.
pub struct Remote {
    pub(crate) client: Client,
    /// The API server's URL.
    pub url: String,
    /// The context's namespace.
    pub namespace: String,
}

impl Remote {
    /// With no `context`, it is the current one or, in a pod, the pod's service account.
    pub async fn connect(context: Option<String>) -> Result<Self, RemoteError> {
        let unusable = |error: &dyn std::error::Error| RemoteError::Config(error.to_string());
        let config = if context.is_some() {
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            Config::from_kubeconfig(&options).await.map_err(|error| unusable(&error))?
        } else {
            Config::infer().await.map_err(|error| unusable(&error))?
        };
        let (url, namespace) = (config.cluster_url.to_string(), config.default_namespace.clone());
        Ok(Self { client: Client::try_from(config).map_err(|error| unusable(&error))?, url, namespace })
    }

    /// The Services and Revisions of a namespace.
    pub async fn list(&self, namespace: &str) -> Result<Vec<Summary>, RemoteError> {
        let mut all = Vec::new();
        for kind in [Kind::Service, Kind::Revision] {
            let list = self.api(kind, namespace).list(&ListParams::default()).await?;
            all.extend(list.into_iter().filter_map(|object| Summary::of(&decode(kind, object)?)));
        }
        Ok(all)
    }

    /// Sets or removes the annotation that stops an object.
    pub async fn switch(&self, kind: Kind, key: &Key, off: bool) -> Result<(), RemoteError> {
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": {keys::STOPPED: off.then_some("true")}}}));
        let params = PatchParams { field_manager: Some("tidegate-cli".into()), ..PatchParams::default() };
        self.api(kind, &key.namespace).patch(&key.name, &params, &patch).await?;
        Ok(())
    }

    fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &resource(kind))
    }
}

impl From<kube::Error> for RemoteError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status.message.clone()),
            other => Self::Unreachable(other.to_string()),
        }
    }
}
