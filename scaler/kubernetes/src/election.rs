//! Leader election by Lease.
//!
//! Clocks of different pods are never compared. A leader stops acting [`RENEW_DEADLINE`] after it *sent* its last
//! successful renewal. A candidate takes over [`LEASE_DURATION`], which is longer, after it first *saw* that
//! renewal. So the old leader has stopped before the new one starts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tidegate_core::{GatewayId, Observation, QuorumChange};
use tidegate_scaler::{Clock, Observer, Scaler};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::gateway_pods;

const LEASE: &str = "tidegate";
/// Annotation: a comma-separated list of pods. If the Lease expires because the API server is unreachable, its holder
/// may go on granting slots only while all of these pods still follow it. A new holder keeps the list until its
/// engine asks for a change.
const QUORUM: &str = "tidegate.dev/quorum";
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RENEW_DEADLINE: Duration = Duration::from_secs(8);
const LEASE_DURATION: Duration = Duration::from_secs(12);
/// Followers poll the Lease instead of watching it, because a watch can die unnoticed just when the leader fails.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const API_TIMEOUT: Duration = Duration::from_secs(3);
/// Gives our engine time to learn that it no longer leads, before the Lease is released to another scaler.
const HANDOVER_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct Election {
    api: Api<Lease>,
    pods: Api<Pod>,
    pod: String,
    observer: Observer,
    clock: Clock,
    quorum_change: watch::Receiver<Option<QuorumChange>>,
    /// The Lease as last read or written, and when that version was first seen.
    seen: Option<(Lease, Instant)>,
    leads_until: Option<Instant>,
    /// Whether this scaler leads.
    pub leading: watch::Sender<bool>,
    /// The other pod that holds the Lease.
    pub leader: watch::Sender<Option<String>>,
    /// The gateways that the pod watch has reported to the engine.
    pub watched_gateways: watch::Sender<BTreeSet<GatewayId>>,
    /// Triggers an immediate check of the Lease, for example when the connection to the leader ends.
    pub check_lease: Arc<Notify>,
}

impl Election {
    pub fn new(client: &Client, namespace: &str, pod: &str, observer: &Observer, scaler: &Scaler) -> Self {
        Self {
            api: Api::namespaced(client.clone(), namespace),
            pods: Api::namespaced(client.clone(), namespace),
            pod: pod.into(),
            observer: observer.clone(),
            clock: scaler.clock(),
            quorum_change: scaler.quorum_change(),
            seen: None,
            leads_until: None,
            leading: watch::Sender::new(false),
            leader: watch::Sender::new(None),
            watched_gateways: watch::Sender::default(),
            check_lease: Arc::default(),
        }
    }

    /// Takes part in the election until the future is dropped.
    pub async fn run(&mut self) {
        loop {
            match timeout(API_TIMEOUT, self.run_once()).await {
                Ok(Ok(())) => {}
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot reach the Lease"),
                Err(_) => tracing::warn!("the API server did not answer about the Lease"),
            }
            self.set_leading(self.leads_until.is_some_and(|until| Instant::now() < until));
            let pause = if *self.leading.borrow() { RENEW_INTERVAL } else { POLL_INTERVAL };
            let _ = timeout(pause, self.check_lease.notified()).await;
        }
    }

    /// Gives up the Lease, so that the next leader need not wait for it to run out.
    pub async fn resign(&mut self) {
        self.observer.observe(Observation::Leading(None));
        self.set_leading(false);
        sleep(HANDOVER_DELAY).await;
        let release = async {
            let mut lease = self.api.get(LEASE).await?;
            if holder(&lease) == Some(&self.pod) {
                lease.spec.get_or_insert_default().holder_identity = None;
                // A quorum that does not include this pod was written by an earlier leader. That leader may still be
                // granting slots, so its quorum must stay.
                if quorum(&lease).contains(&GatewayId(self.pod.clone())) {
                    lease.annotations_mut().remove(QUORUM);
                }
                self.api.replace(LEASE, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(API_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("could not give up the Lease; it will run out");
        }
    }

    async fn run_once(&mut self) -> kube::Result<()> {
        let Some(lease) = self.api.get_opt(LEASE).await? else {
            // The holder of a deleted Lease may still be acting as leader. Treat the Lease as still held, and wait
            // the usual time before taking over.
            let (blank, since) = match self.seen.take() {
                Some((old, since)) if old.metadata.uid.is_none() => (old, since),
                old => (blank_lease(old.as_ref().map(|(old, _)| old)), Instant::now()),
            };
            return self.acquire_or_renew(blank, since).await;
        };
        let unchanged = self.seen.take().filter(|(old, _)| old.metadata == lease.metadata);
        self.acquire_or_renew(lease, unchanged.map_or_else(Instant::now, |(_, since)| since)).await
    }

    /// Renews the Lease if we hold it, or acquires it if it is free or has expired.
    async fn acquire_or_renew(&mut self, mut lease: Lease, unchanged_since: Instant) -> kube::Result<()> {
        self.seen = Some((lease.clone(), unchanged_since));
        let other_holder = holder(&lease).filter(|holder| **holder != self.pod).cloned();
        self.set_other_leader(other_holder.clone());
        // We led, but the Lease no longer names us. Even if it is free again, another scaler has led in between and
        // changed the slot grants, so our engine must step down before it can lead again.
        if holder(&lease) != Some(&self.pod) && self.leads_until.is_some() {
            self.leads_until = None;
            self.observer.observe(Observation::Leading(None));
        }
        if other_holder.is_some() && unchanged_since.elapsed() < LEASE_DURATION {
            return Ok(());
        }
        // A leader assumes that a gateway it does not know has exited, and grants that gateway's slots to others.
        // With a stale pod watch that would exceed `containerConcurrency`, so compare the watch with a fresh list
        // before taking over.
        if holder(&lease) != Some(&self.pod) {
            let running = gateway_pods::list(&self.pods).await?;
            if !running.is_subset(&self.watched_gateways.borrow()) {
                tracing::info!("not taking the Lease until the watch of Tidegate's pods has caught up");
                return Ok(());
            }
        }

        if let Some(change) = &*self.quorum_change.borrow()
            && change.from == quorum(&lease)
        {
            let pods = Vec::from_iter(change.to.iter().map(|gateway| gateway.0.as_str()));
            lease.annotations_mut().insert(QUORUM.into(), pods.join(","));
        }

        let (sent, now) = (Instant::now(), self.clock.now());
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.pod) {
            spec.holder_identity = Some(self.pod.clone());
            spec.acquire_time = Some(MicroTime(now));
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(MicroTime(now));
        spec.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
        let written = match lease.metadata.uid {
            Some(_) => self.api.replace(LEASE, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.observer.observe(Observation::Quorum(quorum(&written)));
        self.seen = Some((written, Instant::now()));
        self.leads_until = Some(sent + RENEW_DEADLINE);
        self.set_other_leader(None);
        // Tell the writer before the engine. In the other order, the writer would reject the engine's first writes.
        self.set_leading(true);
        self.observer.observe(Observation::Leading(now.checked_add(RENEW_DEADLINE).ok()));
        Ok(())
    }

    fn set_other_leader(&self, leader: Option<String>) {
        if *self.leader.borrow() != leader {
            self.leader.send_replace(leader);
        }
    }

    fn set_leading(&self, leading: bool) {
        if *self.leading.borrow() != leading {
            self.leading.send_replace(leading);
            tracing::info!("this scaler {}", if leading { "leads" } else { "no longer leads" });
        }
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

fn quorum(lease: &Lease) -> BTreeSet<GatewayId> {
    let pods = lease.annotations().get(QUORUM).into_iter().flat_map(|pods| pods.split_terminator(','));
    pods.map(|pod| GatewayId(pod.into())).collect()
}

/// A Lease to create, with the holder and the quorum of the one that was deleted.
fn blank_lease(deleted: Option<&Lease>) -> Lease {
    let annotations = deleted.and_then(|lease| lease.metadata.annotations.clone());
    Lease {
        metadata: ObjectMeta { name: Some(LEASE.into()), annotations, ..ObjectMeta::default() },
        spec: Some(LeaseSpec { holder_identity: deleted.and_then(holder).cloned(), ..LeaseSpec::default() }),
    }
}
