//! What had reached a scaler, which marks the limits of what the design promises.
//!
//! It is taken from the deliveries themselves: never from the engine, and ahead of any saboteur.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidegate_api::Key;
use tidegate_proto::EndpointId;

use crate::{Replica, World, secs};

/// A gateway that is unready and has not been heard for this long is taken for dead.
const LOST_AFTER: Duration = secs(30);
/// A longer pause between two reports is a silence.
pub(super) const SILENT_AFTER: Duration = secs(3);

#[derive(Clone, Debug, Default)]
pub(crate) struct Knowledge {
    /// The gateways that it had heard or its watch had listed, less those that it was free to take for dead.
    pub(super) gateways: BTreeSet<Replica>,
    /// The pods that it had seen and that were not being deleted, and whether each was ready.
    pub(super) pods: BTreeMap<EndpointId, bool>,
    /// For a scale write: the budget that it had seen for that Revision, and every Revision's count.
    pub(super) budget: Option<u64>,
    pub(super) counts: BTreeMap<Key, u32>,
}

/// When one scaler has heard from each gateway.
#[derive(Default)]
pub(crate) struct Hearing(BTreeMap<Replica, Heard>);

#[derive(Clone, Copy)]
pub(super) struct Heard {
    pub last: Duration,
    /// When its last silence ended.
    pub since: Duration,
    /// When the gateway that was last heard had started.
    speaker: Option<Duration>,
}

impl Hearing {
    pub fn hear(&mut self, from: Replica, speaker: Option<Duration>, now: Duration) {
        let heard = self.0.entry(from).or_insert(Heard { last: now, since: Duration::ZERO, speaker: None });
        if now > heard.last + SILENT_AFTER {
            heard.since = now;
        }
        (heard.last, heard.speaker) = (now, speaker);
    }

    pub(super) fn of(&self, gateway: Replica) -> Option<Heard> {
        self.0.get(&gateway).copied()
    }
}

impl World {
    /// Keeps the books that the checks need, after a scaler's step.
    pub(crate) fn note_step(&mut self, replica: Replica) {
        let Some(scaler) = self.scalers.get_mut(&replica) else { return };
        if !scaler.engine.is_leading() {
            return scaler.hearing.0.clear();
        }
        // The clock of a gateway that has never been heard starts when the leader learns of it.
        for member in scaler.cache.members.keys() {
            scaler.hearing.0.entry(*member).or_insert(Heard {
                last: self.now,
                since: Duration::ZERO,
                speaker: None,
            });
        }
        for gateway in self.gateways.keys() {
            if !self.counts(replica, *gateway) {
                let running = self.cluster.pods.values().flat_map(|pod| &pod.running);
                self.checks.written_off.extend(running.filter(|id| self.requests[**id].gateway == *gateway));
            }
        }
    }

    pub(super) fn knowledge_of(&self, replica: Replica) -> Knowledge {
        let cache = &self.scalers[&replica].cache;
        Knowledge {
            gateways: (0..self.cluster.replicas_made).filter(|it| self.counts(replica, *it)).collect(),
            pods: cache.pods.values().filter(|it| !it.deleting).map(|it| (it.id.clone(), it.ready)).collect(),
            ..Knowledge::default()
        }
    }

    fn counts(&self, scaler: Replica, gateway: Replica) -> bool {
        let scaler = &self.scalers[&scaler];
        let started = self.gateways.get(&gateway).map(|it| it.started);
        let has_spoken =
            || started.is_some() && scaler.hearing.of(gateway).is_some_and(|it| it.speaker == started);
        let recent = || scaler.hearing.of(gateway).is_none_or(|heard| self.now < heard.last + LOST_AFTER);
        match scaler.cache.members.get(&gateway) {
            Some(ready) => *ready || recent(),
            None => has_spoken() && recent(),
        }
    }
}
