//! Keeps the authority's certificate in the two webhook configurations that the chart installs.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use crate::certificates::Bundle;
use crate::resync::Resync;

pub(super) const NAME: &str = "tidegate";
const RESYNC_PERIOD: Duration = Duration::from_hours(1);

/// Runs for ever, and signals `done` after its first round.
pub(super) async fn maintain(
    client: Client,
    mut certificates: watch::Receiver<Arc<Bundle>>,
    done: oneshot::Sender<()>,
) {
    let mutating = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let validating = Api::<ValidatingWebhookConfiguration>::all(client);
    let mut resync = Resync::new("the webhook configurations", RESYNC_PERIOD)
        .watching(mutating.clone(), NAME)
        .watching(validating.clone(), NAME);
    let mut done = Some(done);
    loop {
        let round = || async {
            tokio::try_join!(
                patch_ca_bundle(&mutating, &certificates),
                patch_ca_bundle(&validating, &certificates)
            )
        };
        resync.retry(round).await;
        if let Some(done) = done.take() {
            let _ = done.send(());
        }
        tokio::select! {
            () = resync.wait_until_due() => {}
            Ok(()) = certificates.changed() => {}
        }
    }
}

/// Sets `caBundle` in each webhook of the configuration to the current authority.
async fn patch_ca_bundle<K>(api: &Api<K>, certificates: &watch::Receiver<Arc<Bundle>>) -> kube::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + Debug,
{
    let Some(configuration) = api.get_opt(NAME).await? else {
        tracing::warn!("the {} {NAME} is missing; install the chart again", K::kind(&()));
        return Ok(());
    };
    let wanted = json!(ByteString(certificates.borrow().authority_pem.clone().into()));
    let configuration = json!(configuration);
    let stale: Vec<Value> = (configuration["webhooks"].as_array().into_iter().flatten())
        .filter(|webhook| webhook["clientConfig"]["caBundle"] != wanted)
        .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": wanted}}))
        .collect();
    if !stale.is_empty() {
        api.patch(NAME, &PatchParams::default(), &Patch::Strategic(json!({"webhooks": stale}))).await?;
    }
    Ok(())
}
