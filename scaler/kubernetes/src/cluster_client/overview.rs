//! The overview of the apps, and the routes, that a user may read.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use serde::de::DeserializeOwned;
use serde_json::json;
use tidegate_api::{Kind, Settings};
use tidegate_core::overview::{AppKind, Overview, ROUTE_KINDS, RouteQuery, Routes};
use tidegate_proto::SampleRequest;
use tokio::time::timeout;

use super::{ClusterClient, ClusterError, unless_forbidden};
use crate::objects::{decode, resource};
use crate::overviews::{MAX_UIDS, PATH, ROUTES_PATH};
use crate::settings;

/// The chart's Role allows `get` on `services/proxy` for exactly this name.
const SERVICE: &str = "https:tidegate-webhook:443";
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(8);
const APP_KINDS: [Kind; 3] = [Kind::Service, Kind::Route, Kind::KubeService];

impl ClusterClient {
    /// Gets the overview of one namespace, or of all. `system` is the namespace that Tidegate runs in.
    ///
    /// If the scalers cannot be asked, the overview is built from the objects alone, and the reason is returned with
    /// it.
    pub async fn overview(
        &self,
        namespace: Option<&str>,
        system: &str,
    ) -> Result<(Overview, Option<String>), ClusterError> {
        let mut uids = Vec::new();
        for kind in APP_KINDS {
            let listed = self.scoped(kind, namespace).list_metadata(&ListParams::default()).await;
            let objects = empty_if_optional(kind, listed.map(|list| list.items))?
                .into_iter()
                .map(|object| object.metadata);
            uids.extend(
                objects.filter(|meta| AppKind::from_meta(kind, meta).is_some()).filter_map(|meta| meta.uid),
            );
        }
        let why = match self.ask_scalers(&uids, system).await {
            Ok(overview) => return Ok((overview, None)),
            Err(why) => why,
        };
        let mut objects = Vec::new();
        for kind in APP_KINDS.into_iter().chain([Kind::Revision]) {
            let listed = self.scoped(kind, namespace).list(&ListParams::default()).await;
            objects.extend(
                empty_if_optional(kind, listed.map(|list| list.items))?
                    .into_iter()
                    .filter_map(|object| decode(kind, object)),
            );
        }
        let warnings = Vec::from_iter(self.settings_refusal(system).await);
        Ok((Overview { warnings, ..Overview::from_objects(objects, Timestamp::now()) }, Some(why)))
    }

    /// Checks the settings directly, if the user may read them. Invalid settings are a likely reason why the scalers
    /// do not answer, because a scaler that never had valid ones does not start serving.
    async fn settings_refusal(&self, system: &str) -> Option<String> {
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), system);
        let config_map = api.get(settings::CONFIG_MAP).await.ok()?;
        Some(settings::read(&Settings::default(), system, Some(&config_map)).err()?.summary)
    }

    /// Asks the leading scaler about the apps with these UIDs, through the API server's proxy.
    async fn ask_scalers(&self, uids: &[String], system: &str) -> Result<Overview, String> {
        let (mut whole, mut apps) = (Overview { at: Timestamp::now(), ..Overview::default() }, Vec::new());
        // With no apps it still asks once, for the warnings.
        for batch in uids.chunks(MAX_UIDS).chain(uids.is_empty().then_some(uids)) {
            whole = self.ask(&format!("{PATH}?uids={}", batch.join(",")), system).await?;
            apps.append(&mut whole.apps);
        }
        apps.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Ok(Overview { apps, ..whole })
    }

    /// Gets the routes of one namespace, or of all. Kinds that the user may not list are left out.
    pub async fn routes(
        &self,
        namespace: Option<&str>,
        request: Option<SampleRequest>,
        system: &str,
    ) -> Result<Routes, ClusterError> {
        let (mut uids, mut refusal, mut may_list_any) = (Vec::new(), None, false);
        for kind in ROUTE_KINDS {
            match self.scoped(kind, namespace).list_metadata(&ListParams::default()).await {
                Ok(list) => {
                    may_list_any = true;
                    uids.extend(list.items.into_iter().filter_map(|object| object.metadata.uid));
                }
                // Gateway API is optional.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                Err(kube::Error::Api(status)) if status.code == 403 => refusal = Some(status),
                Err(error) => return Err(error.into()),
            }
        }
        if let Some(status) = refusal.filter(|_| !may_list_any) {
            return Err(ClusterError::Refused(status.message.clone()));
        }
        let mut whole = Routes::default();
        // With no objects it still asks once, for the verdict.
        for batch in uids.chunks(MAX_UIDS).chain(uids.is_empty().then_some(&[][..])) {
            let query = RouteQuery::new(Some(batch.iter().cloned().collect()), request.clone());
            let path =
                format!("{ROUTES_PATH}?query={}", BASE64_URL_SAFE_NO_PAD.encode(json!(query).to_string()));
            whole.merge(self.ask(&path, system).await.map_err(ClusterError::Scalers)?);
        }
        Ok(whole)
    }

    /// Asks any scaler, through the API server's proxy.
    async fn ask<T: DeserializeOwned>(&self, path: &str, system: &str) -> Result<T, String> {
        let request =
            http::Request::get(format!("/api/v1/namespaces/{system}/services/{SERVICE}/proxy{path}"));
        let request = request.body(Vec::new()).map_err(|error| error.to_string())?;
        let answer = timeout(RESPONSE_TIMEOUT, self.client_without_retries.request(request)).await;
        let timed_out =
            |_| format!("Tidegate does not answer; look for WebhookUnreachable Events in {system}");
        answer.map_err(timed_out)?.map_err(|error| explain_error(error, system))
    }

    fn scoped(&self, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => self.api(kind, namespace),
            None => Api::all_with(self.client.clone(), &resource(kind)),
        }
    }
}

/// The user must be allowed to list Services. Any other kind counts as empty if it is forbidden.
fn empty_if_optional<T>(kind: Kind, listed: kube::Result<Vec<T>>) -> kube::Result<Vec<T>> {
    if kind == Kind::Service { listed } else { unless_forbidden(listed) }
}

fn explain_error(error: kube::Error, system: &str) -> String {
    match error {
        kube::Error::Api(status) if [403, 404].contains(&status.code) => format!(
            "you need the Role tidegate-status in {system}; if Tidegate is in another namespace, give that as \
             --tidegate-namespace"
        ),
        kube::Error::Api(status) if [408, 503].contains(&status.code) => {
            format!("no scaler leads or can be reached; look at the pods in {system}")
        }
        other => format!("Tidegate cannot be asked: {other}"),
    }
}
