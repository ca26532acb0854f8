//! Watches a scale target that is neither a Deployment nor a StatefulSet.
//!
//! Its resource may be missing or forbidden, which its owner has to be told. An informer would only log that, so
//! this has a loop of its own.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kube::api::{ApiResource, DynamicObject, ListParams, WatchParams};
use kube::{Api, Client};
use tidegate_api::scaled::ScaleTarget;
use tokio::time::sleep;

use super::target::{Target, Unusable};
use crate::informer::{WATCH_TIMEOUT_SECONDS, trim_managed_fields};
use crate::scalable;

const RETRY_DELAY: Duration = Duration::from_secs(3);
/// Bounds the reads that a controller causes which keeps writing its object's status.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(100);

/// Reports each state of the target. It never returns.
pub(super) async fn watch(
    client: Client,
    namespace: String,
    named: ScaleTarget,
    report: impl Fn(Result<Target, Unusable>),
) {
    // Through an outage of the API server, the last state that was read stays in force.
    let mut has_been_read = false;
    loop {
        let on_read = |state| {
            has_been_read = true;
            report(state);
        };
        match follow(&client, &namespace, &named, on_read).await {
            Ok(()) => report(Err(no_such_resource())),
            Err(kube::Error::Api(status)) if status.code == 404 => report(Err(Unusable::not_found())),
            Err(kube::Error::Api(status)) if status.code == 403 => report(Err(forbidden())),
            Err(error) if has_been_read => tracing::debug!(%error, "cannot read {named} in {namespace}"),
            Err(error) => report(Err(unreadable(&error))),
        }
        sleep(RETRY_DELAY).await;
    }
}

/// Reads the target after each change, until a call fails. Returns `Ok` only if the cluster lacks its resource.
async fn follow(
    client: &Client,
    namespace: &str,
    named: &ScaleTarget,
    mut on_read: impl FnMut(Result<Target, Unusable>),
) -> kube::Result<()> {
    let Some(resource) = scalable::discover(client, named).await? else { return Ok(()) };
    let api = Api::namespaced_with(client.clone(), namespace, &resource);
    loop {
        read_until_changed(&api, &resource, &named.name, &mut on_read).await?;
        sleep(MIN_READ_INTERVAL).await;
    }
}

/// Reads the object and its scale, and then waits until the object changes or the watch times out.
async fn read_until_changed(
    api: &Api<DynamicObject>,
    resource: &ApiResource,
    name: &str,
    on_read: impl FnOnce(Result<Target, Unusable>),
) -> kube::Result<()> {
    let only = format!("metadata.name={name}");
    let mut list = api.list(&ListParams::default().fields(&only)).await?;
    let state = match list.items.pop() {
        Some(mut object) => {
            trim_managed_fields(&mut object.metadata);
            Ok(Target::from_scale(resource.clone(), &object, api.get_scale(name).await?))
        }
        None => Err(Unusable::not_found()),
    };
    let params = WatchParams::default().fields(&only).timeout(WATCH_TIMEOUT_SECONDS).disable_bookmarks();
    let mut changes = api.watch(&params, &list.metadata.resource_version.unwrap_or_default()).await?.boxed();
    on_read(state);
    changes.try_next().await.map(drop)
}

fn no_such_resource() -> Unusable {
    Unusable::misnamed(
        "TargetNotFound",
        "is of no resource that the cluster has in namespaces and with /scale",
    )
}

fn forbidden() -> Unusable {
    let fix = "Add its resource to the chart's scaleTargets.".into();
    Unusable { reason: "TargetForbidden", cause: "is of a resource that Tidegate may not read".into(), fix }
}

fn unreadable(error: &kube::Error) -> Unusable {
    let fix = "It is tried again every few seconds.".into();
    Unusable { reason: "TargetUnavailable", cause: format!("cannot be read ({error})"), fix }
}
