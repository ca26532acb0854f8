//! Keeps granting slots while the API server is unreachable, so that Revisions with a concurrency limit keep serving.
//!
//! A leader whose Lease expires stops writing, but goes on granting slots as the *interim leader*. It cannot tell
//! whether the API server is down for everyone, or whether another scaler has taken the Lease. Two rules keep two
//! scalers from granting the same slot:
//!
//! - The Lease names a *quorum* of gateways. An interim leader's grants expire at most one TTL after the last moment
//!   at which every member still followed it.
//! - The next leader therefore knows that the interim is over if it is a member itself, or once a member has reported
//!   to it. Until then it reclaims no slot from a silent gateway. It also leaves the quorum unchanged, so that its
//!   own successor waits too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::gateways::{GatewayReplicas, Liveness};
use crate::model::{GatewayId, PeerReport};
use crate::time::{after, elapsed};

/// The longest that an interim lasts. This bounds the wait of a new leader that can reach no member of the quorum.
const MAX_INTERIM: Duration = Duration::from_secs(12 * 60);

/// A change to the quorum that the Lease names, for the next renewal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuorumChange {
    /// The change applies only to a Lease that names this quorum.
    pub from: BTreeSet<GatewayId>,
    /// The quorum to write.
    pub to: BTreeSet<GatewayId>,
}

/// What a leader knows of the quorum in the Lease.
#[derive(Debug)]
pub(crate) struct Quorum {
    own: GatewayId,
    /// The quorum as of the last renewal that the API server answered.
    recorded: BTreeSet<GatewayId>,
    /// The pending change, which a renewal whose answer was lost may already have written. Only one is pending at a
    /// time, so the Lease names either its quorum or `recorded`.
    change: Option<QuorumChange>,
    /// No earlier leader renews a grant after this time.
    earlier_interim_ends: Timestamp,
}

/// The time in which a leader grants slots although its Lease has run out.
#[derive(Debug)]
pub(crate) struct Interim {
    /// When the Lease ran out.
    pub began: Timestamp,
    /// The gateways that were alive then, each with the ID of its connection to its scaler.
    connections: BTreeMap<GatewayId, u64>,
}

impl Quorum {
    /// At the start of a term, with the quorum that the Lease was found to name.
    pub fn new(own: &GatewayId, recorded: &BTreeSet<GatewayId>, now: Timestamp) -> Self {
        let earlier_interim_ends = if recorded.contains(own) { now } else { after(now, MAX_INTERIM) };
        Self { own: own.clone(), recorded: recorded.clone(), change: None, earlier_interim_ends }
    }

    pub fn earlier_interim_ends(&self) -> Timestamp {
        self.earlier_interim_ends
    }

    pub fn change(&self) -> Option<&QuorumChange> {
        self.change.as_ref()
    }

    /// Records the quorum that a renewal has written.
    pub fn record(&mut self, recorded: &BTreeSet<GatewayId>) {
        if self.recorded != *recorded {
            self.recorded.clone_from(recorded);
            self.change = None;
        }
    }

    /// Proposes a new quorum when the set of live gateways has changed. Returns whether an earlier leader's interim
    /// has just been found to be over.
    pub fn review(&mut self, gateways: &GatewayReplicas, now: Timestamp) -> bool {
        if now < self.earlier_interim_ends {
            let mut members = self.recorded.iter().filter_map(|id| gateways.replicas.get(id)).peekable();
            let have_all_exited = members.peek().is_none();
            let is_over = have_all_exited || members.any(|member| member.has_reported());
            if is_over {
                self.earlier_interim_ends = now;
            }
            return is_over;
        }
        if self.change.is_none() {
            let alive = gateways.connections().map(|(id, _)| id);
            let wanted: BTreeSet<&GatewayId> = alive.chain([&self.own]).collect();
            if !wanted.iter().copied().eq(&self.recorded) {
                let to = wanted.into_iter().cloned().collect();
                self.change = Some(QuorumChange { from: self.recorded.clone(), to });
            }
        }
        false
    }

    /// Begins an interim after the Lease expired at `began`. Returns `None` if a gateway that the Lease may name is
    /// gone.
    pub fn begin_interim(&self, gateways: &GatewayReplicas, began: Timestamp) -> Option<Interim> {
        let connections: BTreeMap<_, _> =
            gateways.connections().map(|(id, connection)| (id.clone(), connection)).collect();
        let mut named = self.recorded.iter().chain(self.change.iter().flat_map(|change| &change.to));
        let is_whole = self.recorded.contains(&self.own) && named.all(|id| connections.contains_key(id));
        // A new leader would assume that an unlisted gateway has exited, and would grant its slots again.
        let are_all_listed = gateways.replicas.values().all(|gateway| gateway.ready.is_some());
        (is_whole && are_all_listed).then_some(Interim { began, connections })
    }
}

impl Interim {
    /// The gateways that must all follow the interim leader.
    pub fn members(&self) -> impl Iterator<Item = &GatewayId> {
        self.connections.keys()
    }

    /// Whether to ignore a report from a gateway that started during the interim. Such a gateway gets no slots. It
    /// need not end the interim, provided that its scaler would respect the quorum if it took the Lease.
    pub fn ignores(&self, from: &GatewayId, peer_report: &PeerReport) -> bool {
        peer_report.heeds_quorum && !self.connections.contains_key(from)
    }

    /// Whether the interim must end, because it has lasted too long or the gateways have changed. Even a restart ends
    /// it: a new leader would see that as an exit, and reclaim the gateway's slots at once.
    pub fn is_over(&self, gateways: &GatewayReplicas, now: Timestamp) -> bool {
        let connections = self.connections.iter().map(|(id, connection)| (id, *connection));
        elapsed(self.began, now) >= MAX_INTERIM || !gateways.connections().eq(connections)
    }
}

impl GatewayReplicas {
    /// Each gateway that is not presumed dead, with the ID of its connection to its scaler.
    fn connections(&self) -> impl Iterator<Item = (&GatewayId, u64)> {
        let alive = self.replicas.iter().filter(|(_, gateway)| gateway.liveness != Liveness::Dead);
        alive.map(|(id, gateway)| (id, gateway.peer_report.connection))
    }
}
