//! The overview of the apps that a user may read.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use tidegate_api::{Kind, Settings};
use tidegate_core::overview::{AppKind, Overview};
use tokio::time::timeout;

use super::{ClusterClient, ClusterError, unless_forbidden};
use crate::objects::{decode, resource};
use crate::overviews::{MAX_UIDS, PATH};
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
            let proxy = format!("/api/v1/namespaces/{system}/services/{SERVICE}/proxy");
            let request = http::Request::get(format!("{proxy}{PATH}?uids={}", batch.join(",")));
            let request = request.body(Vec::new()).map_err(|error| error.to_string())?;
            let answer =
                timeout(RESPONSE_TIMEOUT, self.client_without_retries.request::<Overview>(request)).await;
            let timed_out =
                |_| format!("Tidegate does not answer; look for WebhookUnreachable Events in {system}");
            whole = answer.map_err(timed_out)?.map_err(|error| explain_error(error, system))?;
            apps.append(&mut whole.apps);
        }
        apps.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Ok(Overview { apps, ..whole })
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
