//! A Revision's Deployment and pods. This file holds what the tests share.

mod cold_start;
mod crashes;
mod deployment;
mod digests;
mod failures;
mod injection;
mod kserve;
mod retries;

use crate::harness::{App, Namespace, Reply, eventually, pod_of};

const SERVICE: &str = "ksvc/app";
const REVISION: &str = "revision/app-00001";
const DEPLOYMENT: &str = "deployment/app-00001-deployment";

async fn wait_replicas(namespace: &Namespace, count: u32) {
    namespace.wait_replicas(DEPLOYMENT, count).await;
}

async fn wait_serving(namespace: &Namespace, count: u32) {
    namespace.wait_for(REVISION, |revision| revision["status"]["actualReplicas"] == count).await;
}

async fn wait_recovery(namespace: &Namespace) -> Reply {
    eventually("an answer from the app", async || {
        Some(namespace.get("app", "/").await).filter(|reply| reply.status == 200)
    })
    .await
}
