//! A client for the CLI's commands, which reaches a cluster with the user's own credentials.

mod overview;
mod proxy;

use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::client::retry::RetryPolicy;
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config};
use serde_json::{Value, json};
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{Key, Kind, Object, Rollback, Summary, keys};
use tower::retry::Retry;
use tower::{BoxError, service_fn};

use crate::objects::{decode, resource};
use crate::scalable;

/// Why a command did not get through.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    /// The kubeconfig cannot be loaded or used.
    #[error("cannot use the kubeconfig: {0}; choose a --context, or pass --local for `tidegate run`")]
    Config(String),
    /// The API server returned an error.
    #[error("the cluster refused: {0}")]
    Refused(String),
    /// The API server could not be reached.
    #[error("cannot reach the cluster: {0}; check the context, or pass --local for `tidegate run`")]
    Unreachable(String),
    /// Tidegate's scalers cannot be asked.
    #[error("{0}")]
    Scalers(String),
}

/// A connection to a cluster.
pub struct ClusterClient {
    pub(crate) client: Client,
    /// For requests to the scalers. A 503 from them means that none leads, and `client` would retry that for many
    /// seconds.
    client_without_retries: Client,
    /// The API server's URL.
    pub url: String,
    /// The context's namespace.
    pub namespace: String,
}

impl ClusterClient {
    /// Connects with the given kubeconfig context. Without one it uses the current context or, in a pod, the pod's
    /// service account.
    pub async fn connect(context: Option<String>) -> Result<Self, ClusterError> {
        let unusable = |error: &dyn std::error::Error| ClusterError::Config(error.to_string());
        let named_proxy = proxy::in_kubeconfig(context.as_deref());
        let mut config = if context.is_some() {
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            Config::from_kubeconfig(&options).await.map_err(|error| unusable(&error))?
        } else {
            Config::infer().await.map_err(|error| unusable(&error))?
        };
        config.proxy_url =
            proxy::choose(&config, named_proxy, &Matcher::from_env()).map_err(|error| unusable(&error))?;
        let (url, namespace) = (config.cluster_url.to_string(), config.default_namespace.clone());
        config.default_retry = false;
        let client_without_retries = Client::try_from(config).map_err(|error| unusable(&error))?;
        Ok(Self {
            client: with_retries(client_without_retries.clone()),
            client_without_retries,
            url,
            namespace,
        })
    }

    /// The Services and Revisions of a namespace, and its Kubernetes Services that have a scale target.
    pub async fn list(&self, namespace: &str) -> Result<Vec<Summary>, ClusterError> {
        let mut all = Vec::new();
        for kind in [Kind::Service, Kind::Revision, Kind::KubeService] {
            let list = self.api(kind, namespace).list(&ListParams::default()).await.map(|list| list.items);
            let list = if kind == Kind::KubeService { unless_forbidden(list)? } else { list? };
            all.extend(list.into_iter().filter_map(|object| Summary::from_object(&decode(kind, object)?)));
        }
        for summary in &mut all {
            let Some(target) = &summary.scale_target else { continue };
            let (ready, desired) = unless_forbidden(self.replica_counts(namespace, target).await)?;
            summary.instances = ready;
            summary.desired = desired;
        }
        Ok(all)
    }

    /// A workload's ready and desired pods.
    async fn replica_counts(&self, namespace: &str, target: &ScaleTarget) -> kube::Result<(i32, i32)> {
        let (client, name) = (self.client.clone(), &target.name);
        let (ready, desired) = if target.resource.is_some() {
            let Some(resource) = scalable::discover(&client, target).await? else { return Ok((0, 0)) };
            let scale = match Api::<DynamicObject>::namespaced_with(client, namespace, &resource)
                .get_scale(name)
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 404 => return Ok((0, 0)),
                other => other?,
            };
            // A Scale does not say how many of its pods are ready.
            (scale.status.map(|status| status.replicas), scale.spec.and_then(|spec| spec.replicas))
        } else if target.is_stateful {
            let set =
                Api::<StatefulSet>::namespaced(client, namespace).get_opt(name).await?.unwrap_or_default();
            (set.status.and_then(|status| status.ready_replicas), set.spec.and_then(|spec| spec.replicas))
        } else {
            let set =
                Api::<Deployment>::namespaced(client, namespace).get_opt(name).await?.unwrap_or_default();
            (set.status.and_then(|status| status.ready_replicas), set.spec.and_then(|spec| spec.replicas))
        };
        Ok((ready.unwrap_or(0), desired.unwrap_or(0)))
    }

    /// Sets or removes the annotation that stops an object.
    pub async fn set_stopped(&self, kind: Kind, key: &Key, stopped: bool) -> Result<(), ClusterError> {
        self.annotate(kind, key, keys::STOPPED, stopped.then_some("true")).await
    }

    /// Sets the annotation that keeps a Service awake until then.
    pub async fn keep_awake(&self, kind: Kind, key: &Key, until: Timestamp) -> Result<(), ClusterError> {
        self.annotate(kind, key, keys::AWAKE_UNTIL, Some(&until.to_string())).await
    }

    async fn annotate(
        &self,
        kind: Kind,
        key: &Key,
        annotation: &str,
        value: Option<&str>,
    ) -> Result<(), ClusterError> {
        self.patch(kind, key, json!({"metadata": {"annotations": {annotation: value}}})).await
    }

    /// Returns all of a Knative Service's traffic to the Revision `to`.
    pub async fn roll_back(&self, key: &Key, to: &str) -> Result<(), ClusterError> {
        let stored = self.api(Kind::Service, &key.namespace).get(&key.name).await?;
        let Some(Object::Service(stored)) = decode(Kind::Service, stored) else {
            return Err(ClusterError::Refused(format!("Service {key} cannot be read")));
        };
        let mut service = Arc::unwrap_or_clone(stored.clone());
        Rollback::apply(&mut service, to);
        let annotation = keys::annotation(&service.metadata, keys::ROLLBACK);
        let mut patch = json!({"metadata": {"annotations": {keys::ROLLBACK: annotation}}});
        if service.spec != stored.spec {
            patch["spec"] = json!({"traffic": service.spec.traffic});
        }
        self.patch(Kind::Service, key, patch).await
    }

    async fn patch(&self, kind: Kind, key: &Key, patch: Value) -> Result<(), ClusterError> {
        let params = PatchParams { field_manager: Some("tidegate-cli".into()), ..PatchParams::default() };
        self.api(kind, &key.namespace).patch(&key.name, &params, &Patch::Merge(patch)).await?;
        Ok(())
    }

    fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &resource(kind))
    }
}

/// Adds kube's usual retries. A second client from the same config would run its credential plugin again.
fn with_retries(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = service_fn(move |request| {
        let client = client.clone();
        async move { client.send(request).await.map_err(BoxError::from) }
    });
    Client::new(Retry::new(RetryPolicy::server_retry(), send), namespace)
}

/// Treats a 403 as an empty result. It is for kinds that a user of Knative Services may have no permission to read.
fn unless_forbidden<T: Default>(read: kube::Result<T>) -> kube::Result<T> {
    match read {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(T::default()),
        other => other,
    }
}

impl From<kube::Error> for ClusterError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status.message.clone()),
            other => Self::Unreachable(other.to_string()),
        }
    }
}
