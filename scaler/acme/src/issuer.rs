//! The leader's loop, which brings the records in line with the hosts that need certificates.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tidegate_api::acme;
use tidegate_core::CertificateDemand;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::Store;
use crate::client::{self, Client};
use crate::record::Record;
use crate::schedule::{Due, Schedule};

/// How long the other gateways are given to learn of a new host or account before the CA asks one of them.
const PROPAGATION_DELAY: Duration = Duration::from_secs(2);
/// The records are read at least this often, so that one which was deleted is ordered again.
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_CONCURRENT_ORDERS: usize = 8;
/// How often a new certificate is offered to a store that fails. Another order would count against the CA's limits.
const SAVE_ATTEMPTS: u32 = 30;

/// Orders certificates whenever `demand` holds something, which it does on the leader alone. It runs until the sender
/// is dropped.
pub async fn run(store: impl Store, mut demand: watch::Receiver<Option<CertificateDemand>>) {
    let mut leadership = demand.clone();
    while let Ok(Some(current)) = demand.wait_for(Option::is_some).await.map(|current| current.clone()) {
        let pause = tokio::select! {
            outcome = round(&store, &current) => outcome.unwrap_or_else(|error| {
                warn!(%error, "cannot use the records of ACME");
                MAX_PAUSE
            }),
            () = async { drop(leadership.wait_for(Option::is_none).await) } => continue,
        };
        let _ = timeout(pause, demand.changed()).await;
    }
}

/// Places the most urgent orders, and returns how long to wait for the next round.
async fn round(store: &impl Store, demand: &CertificateDemand) -> io::Result<Duration> {
    let Some(directory) = demand.settings.directory.as_deref() else { return Ok(MAX_PAUSE) };
    sleep(PROPAGATION_DELAY).await;
    let stored = store.list().await?;
    let Some(account) = stored.get(acme::ACCOUNT) else {
        store.create(acme::ACCOUNT, client::new_account().map_err(io::Error::other)?).await?;
        return Ok(Duration::ZERO);
    };
    let prefix = acme::record_name("");
    let records: BTreeMap<_, _> = stored
        .iter()
        .filter_map(|(name, entries)| {
            Some((name.strip_prefix(&prefix)?.to_owned(), Record::from_entries(entries)))
        })
        .collect();
    let (now, max_new_hosts_a_week) = (Timestamp::now(), demand.settings.max_hosts_per_namespace);
    let schedule =
        Schedule { records: &records, wanted: &demand.hosts, directory, max_new_hosts_a_week, now };
    let round = Round { store, records: &records, directory };
    for host in schedule.obsolete() {
        store.delete(&acme::record_name(host)).await?;
    }
    let mut admitted = Vec::new();
    for due in schedule.due() {
        match &due.refusal {
            Some(why) => round.note_obstacle(due.host, why).await?,
            None => admitted.push(due),
        }
    }
    if admitted.is_empty() {
        let until_next = schedule.next().map(|next| next.duration_since(now).unsigned_abs());
        return Ok(until_next.unwrap_or(MAX_PAUSE).min(MAX_PAUSE));
    }
    match Client::connect(&demand.settings, directory, account).await {
        Ok(client) => {
            let orders = admitted.iter().take(MAX_CONCURRENT_ORDERS).map(|due| round.order(&client, due));
            join_all(orders).await.into_iter().collect::<io::Result<()>>()?;
            Ok(Duration::ZERO)
        }
        // No order was placed, so the hosts need not back off.
        Err(error) => {
            let why = format!(
                "{}. Check the settings acme-directory and acme-ca-certificates.",
                client::describe(&error)
            );
            warn!("cannot use the ACME account: {why}");
            for due in admitted {
                round.note_obstacle(due.host, &why).await?;
            }
            Ok(MAX_PAUSE)
        }
    }
}

struct Round<'a, S> {
    store: &'a S,
    /// By host, as they were when the round began.
    records: &'a BTreeMap<String, Record>,
    directory: &'a str,
}

impl<S: Store> Round<'_, S> {
    async fn order(&self, client: &Client, &Due { host, namespace, .. }: &Due<'_>) -> io::Result<()> {
        let mut record = self.records.get(host).cloned().unwrap_or_default();
        record.begin_order(namespace, self.directory, Timestamp::now());
        self.save(host, &record).await?;
        match client.order(host).await {
            Ok(certificate) => {
                info!(host, expires = %certificate.expires, "got a certificate");
                record.succeed(certificate, Timestamp::now());
            }
            Err(error) => {
                let why = client::describe(&error);
                warn!(host, "cannot get a certificate: {why}");
                record.fail(&why, client.retry_after());
            }
        }
        let (name, mut attempts) = (acme::record_name(host), 1);
        while let Err(error) = self.store.replace(&name, record.to_entries()).await {
            if attempts == SAVE_ATTEMPTS {
                return Err(error);
            }
            attempts += 1;
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    /// Tells a host's owner why no order is being placed.
    async fn note_obstacle(&self, host: &str, why: &str) -> io::Result<()> {
        let record = self.records.get(host).cloned().unwrap_or_default();
        if record.error.as_deref() == Some(why) {
            return Ok(());
        }
        self.save(host, &Record { error: Some(why.into()), ..record }).await
    }

    async fn save(&self, host: &str, record: &Record) -> io::Result<()> {
        let (name, entries) = (acme::record_name(host), record.to_entries());
        if self.records.contains_key(host) {
            self.store.replace(&name, entries).await
        } else {
            self.store.create(&name, entries).await
        }
    }
}
