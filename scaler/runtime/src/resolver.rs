//! Keeps the names of ExternalName Services resolved.

use std::collections::BTreeSet;
use std::time::Duration;

use tidegate_api::{SecretData, Source};
use tidegate_core::Observation;
use tokio::net::lookup_host;
use tokio::time::sleep;

use crate::{KeyedTasks, Observer};

/// The system's resolver does not tell a record's TTL.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Resolver {
    observer: Observer,
    /// In a pod, a name that is not absolute would be tried in the search domains, where a tenant's Service could
    /// answer for it.
    suffix: &'static str,
    lookups: KeyedTasks<String>,
}

impl Resolver {
    pub fn new(observer: Observer, is_in_cluster: bool) -> Self {
        Self { observer, suffix: if is_in_cluster { "." } else { "" }, lookups: KeyedTasks::default() }
    }

    /// Takes the names out of `sources`, and from now on resolves those and no others.
    pub fn take_names(&mut self, sources: &mut BTreeSet<Source>) {
        let names: BTreeSet<_> = sources
            .extract_if(.., |source| matches!(source, Source::Dns(_)))
            .map(|source| source.name())
            .collect();
        self.lookups.set(names, |name| {
            keep_resolved(self.observer.clone(), format!("{name}{}", self.suffix), Source::Dns(name))
        });
    }
}

/// A lookup that fails keeps the last addresses, so an outage of the DNS is not one of the app.
async fn keep_resolved(observer: Observer, name: String, source: Source) {
    let mut addresses = None;
    loop {
        match lookup_host((name.as_str(), 0)).await {
            Ok(found) => {
                addresses = Some(found.map(|address| (address.ip().to_string(), String::new())).collect())
            }
            Err(error) => tracing::debug!(name, %error, "cannot resolve an ExternalName"),
        }
        observer.observe(Observation::Material(source.clone(), SecretData::new(addresses.clone())));
        sleep(REFRESH_INTERVAL).await;
    }
}
