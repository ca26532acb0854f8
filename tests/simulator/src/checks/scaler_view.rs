//! What a scaler could have known when it made a decision.
//!
//! The design does not promise anything about a gateway or a pod that the scaler had no way to see, so the checks
//! need this to tell a bug from a known limit. It is recorded from the messages that were delivered, before any
//! saboteur changes them, and never read from the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidegate_api::Key;
use tidegate_proto::EndpointId;

use crate::{Replica, World, secs};

/// A gateway that is unready and has not reported for this long is presumed dead.
const DEAD_AFTER: Duration = secs(30);
/// A longer pause between two reports is a silence.
pub(super) const SILENT_AFTER: Duration = secs(3);

#[derive(Clone, Debug, Default)]
pub(crate) struct ScalerView {
    /// The gateways that had reported to it or that its watch listed, except those that it could presume dead.
    pub(super) gateways: BTreeSet<Replica>,
    /// The pods that it had seen and that were not being deleted, and whether each was ready.
    pub(super) pods: BTreeMap<EndpointId, bool>,
    /// For a scale write: the budget that it had seen for that Revision, and every Revision's count.
    pub(super) budget: Option<u64>,
    pub(super) counts: BTreeMap<Key, u32>,
    /// For a scale write: every pod that it had seen, terminating ones included.
    pub(super) known_pods: BTreeSet<EndpointId>,
    /// For a scale write: the limit of the busy check that it had to make, if any.
    pub(super) busy_limit: Option<Duration>,
}

/// When one scaler received reports from each gateway.
#[derive(Default)]
pub(crate) struct Heartbeats(BTreeMap<Replica, Heartbeat>);

#[derive(Clone, Copy)]
pub(super) struct Heartbeat {
    pub last: Duration,
    /// When its last silence ended.
    pub since: Duration,
    /// The start time of the gateway process that sent the last report.
    gateway_started: Option<Duration>,
}

impl Heartbeats {
    pub fn record(&mut self, from: Replica, gateway_started: Option<Duration>, now: Duration) {
        let heartbeat = self.0.entry(from).or_insert(Heartbeat {
            last: now,
            since: Duration::ZERO,
            gateway_started: None,
        });
        if now > heartbeat.last + SILENT_AFTER {
            heartbeat.since = now;
        }
        heartbeat.last = now;
        heartbeat.gateway_started = gateway_started;
    }

    pub(super) fn get(&self, gateway: Replica) -> Option<Heartbeat> {
        self.0.get(&gateway).copied()
    }
}

impl World {
    /// Records what the checks need to know after a scaler's step.
    pub(crate) fn record_step(&mut self, replica: Replica) {
        let Some(scaler) = self.scalers.get_mut(&replica) else { return };
        if !scaler.engine.is_leading() {
            return scaler.heartbeats.0.clear();
        }
        // A gateway that has never reported counts as silent from the moment that the leader learns of it.
        for member in scaler.cache.members.keys() {
            scaler.heartbeats.0.entry(*member).or_insert(Heartbeat {
                last: self.now,
                since: Duration::ZERO,
                gateway_started: None,
            });
        }
        for gateway in self.gateways.keys() {
            if !self.is_awaited(replica, *gateway) {
                let running = self.cluster.pods.values().flat_map(|pod| &pod.running);
                self.checks.excused.extend(running.filter(|id| self.requests[**id].gateway == *gateway));
            }
        }
    }

    pub(super) fn scaler_view(&self, replica: Replica) -> ScalerView {
        let cache = &self.scalers[&replica].cache;
        ScalerView {
            gateways: (0..self.cluster.replicas_created)
                .filter(|gateway| self.is_awaited(replica, *gateway))
                .collect(),
            pods: cache
                .pods
                .values()
                .filter(|pod| !pod.deleting)
                .map(|pod| (pod.id.clone(), pod.ready))
                .collect(),
            ..ScalerView::default()
        }
    }

    /// Whether the scaler must wait for this gateway before it scales down or grants the gateway's slots again.
    fn is_awaited(&self, scaler: Replica, gateway: Replica) -> bool {
        let scaler = &self.scalers[&scaler];
        let started = self.gateways.get(&gateway).map(|gateway| gateway.started);
        let has_reported = || {
            started.is_some()
                && scaler
                    .heartbeats
                    .get(gateway)
                    .is_some_and(|heartbeat| heartbeat.gateway_started == started)
        };
        let recent =
            || scaler.heartbeats.get(gateway).is_none_or(|heartbeat| self.now < heartbeat.last + DEAD_AFTER);
        match scaler.cache.members.get(&gateway) {
            Some(ready) => *ready || recent(),
            None => has_reported() && recent(),
        }
    }
}
