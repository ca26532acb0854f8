//! Keeps the records of ACME as Secrets in Tidegate's own namespace, where no tenant can read a key.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use tidegate_acme::{Entries, Store};
use tidegate_api::SecretData;
use tokio::time::timeout;

const LABEL: &str = "tidegate.dev/acme";
const API_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct SecretStore(pub Api<Secret>);

impl Store for SecretStore {
    async fn list(&self) -> io::Result<BTreeMap<String, Entries>> {
        let secrets = call(self.0.list(&ListParams::default().labels(LABEL))).await?;
        let entries = |secret| SecretData::from_secret(Some(secret)).entries().cloned().unwrap_or_default();
        Ok(secrets.iter().map(|secret| (secret.name_any(), entries(secret))).collect())
    }

    async fn create(&self, name: &str, entries: Entries) -> io::Result<()> {
        call(self.0.create(&PostParams::default(), &secret(name, entries))).await.map(drop)
    }

    async fn replace(&self, name: &str, entries: Entries) -> io::Result<()> {
        call(self.0.replace(name, &PostParams::default(), &secret(name, entries))).await.map(drop)
    }

    async fn delete(&self, name: &str) -> io::Result<()> {
        call(self.0.delete(name, &DeleteParams::default())).await.map(drop)
    }
}

fn secret(name: &str, entries: Entries) -> Secret {
    let labels = Some([(LABEL.into(), "true".into())].into());
    Secret {
        metadata: ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() },
        data: Some(entries.into_iter().map(|(key, value)| (key, ByteString(value.into()))).collect()),
        ..Secret::default()
    }
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> io::Result<T> {
    timeout(API_TIMEOUT, request).await?.map_err(io::Error::other)
}
