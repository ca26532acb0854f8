//! The leader's record of how many slots of each instance each gateway may be using.
//!
//! The sum must never exceed `containerConcurrency`, although messages can be late or lost. So a slot counts as taken
//! from the moment that it is granted. It is free again only when its gateway has acknowledged the recall and
//! reported the slot idle, or when the grant has expired and any request on it must have timed out.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Limits, Revision};
use tidegate_proto::{EndpointId, PoolId};

use super::allocation::{Allocation, allocate, recall_excess};
use super::gateways::{DEAD_AFTER, GatewayReplicas, Liveness, Replica};
use super::quorum::Interim;
use crate::engine::{Dependency, View};
use crate::model::{
    Expiry, GatewayId, Grants, Instance, PeerReport, PoolGrant, Serial, SlotGrant, Slots, pool_id,
};
use crate::time::elapsed;

/// How long a grant lasts without renewal. A gateway that is cut off thus stops admitting requests well before it is
/// presumed dead.
const GRANT_TTL: Duration = Duration::from_secs(20);
/// Grants are renewed when they are this old.
const RENEW_AFTER: Duration = Duration::from_secs(5);
/// How long a pool's slots stay frozen for one gateway's acknowledgement before the others go on without it.
const ACK_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Ledger {
    /// When this leader's term began.
    term: Timestamp,
    accounts: BTreeMap<GatewayId, Account>,
    /// The slots that gateways have declared from earlier terms. While some gateway has not declared its own, it may
    /// hold any slot except these.
    inherited: Slots,
    last_serial: u64,
}

#[derive(Debug, Default)]
struct Account {
    /// The gateway existed when this term began, and has not yet reported which slots it holds.
    undeclared: bool,
    sync_state: SyncState,
    grants: Grants,
    unacknowledged: BTreeMap<PoolId, PendingChange>,
    /// The serial number of the last grant that was sent.
    sent: u64,
    /// Whether another grant must be sent.
    due: bool,
    /// The number of the oldest slot grant that it has not acknowledged, and when that was sent.
    awaited: Option<(u64, Timestamp)>,
    /// The latest time at which its scaler is known to have followed this leader. This is when an acknowledged grant
    /// was sent, not when the acknowledgement arrived, because that may have been delayed for any length of time.
    followed_at: Option<Timestamp>,
}

/// Whether the ledger knows which slots a gateway holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum SyncState {
    /// It does not, and has not asked yet.
    #[default]
    Unknown,
    /// It has asked, in a grant whose serial number is above this one.
    Requested(u64),
    /// It does, so the gateway can be granted slots.
    Synced,
}

/// A change to a gateway's slots in one pool that the gateway has not acknowledged yet.
#[derive(Debug)]
struct PendingChange {
    /// The change is in every slot grant numbered above this.
    after: u64,
    at: Timestamp,
    /// The slots from before the change, which the gateway may use until it acknowledges.
    before: Slots,
}

impl Ledger {
    pub fn new<'a>(gateways: impl Iterator<Item = &'a GatewayId>, now: Timestamp) -> Self {
        // Asking at once, instead of after each gateway's next report, shortens a change of leader by up to a second.
        let asked = || Account {
            undeclared: true,
            sync_state: SyncState::Requested(0),
            due: true,
            ..Account::default()
        };
        let accounts = gateways.map(|id| (id.clone(), asked()));
        Self { term: now, accounts: accounts.collect(), inherited: Slots::new(), last_serial: 0 }
    }

    /// Records what a gateway has acknowledged, and renews its grants. Returns whether that changes which gateways
    /// can be granted slots.
    pub fn on_report(
        &mut self,
        id: &GatewayId,
        peer_report: &PeerReport,
        interim: Option<&Interim>,
        now: Timestamp,
    ) -> bool {
        let ttl = interim.map_or(Some(GRANT_TTL), |interim| self.interim_ttl(interim, now));
        let account = self.accounts.entry(id.clone()).or_default();
        let applied = peer_report
            .applied
            .slot_grant
            .filter(|serial| serial.term == self.term)
            .map(|serial| serial.number);
        let before = account.sync_state;
        match (before, applied) {
            (SyncState::Synced, Some(number)) => {
                account.unacknowledged.retain(|_, change| change.after >= number)
            }
            (SyncState::Requested(after), Some(number)) if number > after => {
                account.adopt_reported_grants(peer_report, &mut self.inherited);
            }
            (SyncState::Requested(_), _) => {}
            _ => {
                account.sync_state = SyncState::Requested(self.last_serial);
                account.due = true;
            }
        }
        if let Some((number, sent_at)) = account.awaited
            && applied >= Some(number)
        {
            account.awaited = None;
            account.followed_at = peer_report.heeds_quorum.then_some(sent_at);
        }
        // A grant that is still unacknowledged at the next once-a-second report may have been lost, so it is sent
        // again. An interim leader answers every such report, because it needs fresh acknowledgements to renew
        // grants.
        account.due |=
            peer_report.report.second.is_some() && (applied != Some(account.sent) || interim.is_some());

        if let Some(ttl) = ttl {
            account.renew(Expiry {
                connection: peer_report.connection,
                clock: peer_report.report.clock.saturating_add(ttl),
            });
        }
        (before == SyncState::Synced) != (account.sync_state == SyncState::Synced)
    }

    /// Closes the accounts of gateways that have exited or are presumed dead. Returns whether there were any.
    pub fn review(
        &mut self,
        gateways: &GatewayReplicas,
        earlier_interim_ends: Timestamp,
        now: Timestamp,
    ) -> bool {
        let open = self.accounts.len();
        self.accounts.retain(|id, account| {
            gateways.replicas.get(id).is_some_and(|gateway| {
                let last_renewal = account.last_renewal(gateway, earlier_interim_ends);
                gateway.liveness != Liveness::Dead || elapsed(last_renewal, now) < DEAD_AFTER
            })
        });
        self.accounts.len() < open
    }

    /// Numbers and returns the grants that must be sent now.
    pub fn due_grants(&mut self, now: Timestamp) -> Vec<(GatewayId, SlotGrant)> {
        let mut due = Vec::new();
        for (id, account) in self.accounts.iter_mut().filter(|(_, account)| account.due) {
            self.last_serial += 1;
            account.sent = self.last_serial;
            account.due = false;
            account.awaited.get_or_insert((self.last_serial, now));
            let serial = Serial { term: self.term, number: self.last_serial };
            let grants = (account.sync_state == SyncState::Synced).then(|| account.grants.clone());
            due.push((id.clone(), SlotGrant { serial, grants }));
        }
        due
    }

    /// Moves the slots of one Revision towards the gateways that need them.
    pub fn reconcile(
        &mut self,
        view: &View,
        key: &Key,
        gateways: &GatewayReplicas,
        interim: Option<&Interim>,
        earlier_interim_ends: Timestamp,
    ) {
        let pool = pool_id(key);
        let limits = view.get::<Revision>(key).map(|revision| Limits::resolve(revision, view.settings()));
        let Some((limit, timeout)) =
            limits.and_then(|limits| Some((limits.container_concurrency?, limits.timeout)))
        else {
            return self.forget(&pool);
        };
        let instances: Vec<&Instance> =
            view.workload(key).into_iter().flat_map(|workload| workload.all_instances()).collect();
        if !instances.iter().any(|instance| instance.is_live()) {
            return self.forget(&pool);
        }
        let mut usable: Vec<_> =
            instances.iter().filter(|instance| instance.is_usable() && instance.draining.is_none()).collect();
        if let Some(interim) = interim {
            // If another scaler has taken the Lease, it treats instances created in its term as having no slots
            // granted. So an interim leader must not grant any on instances that were created after its Lease
            // expired.
            usable.retain(|instance| instance.created <= interim.began);
        }
        let demand = gateways.demand(view, &pool);
        let contended = (demand.held > 0 || demand.passive_held > 0) && self.accounts.len() > 1;

        // Count the slots of each instance that any gateway may be using.
        let mut booked = vec![0_u32; usable.len()];
        let mut undeclared = false;
        let mut in_sync = Vec::new();
        for (id, account) in &mut self.accounts {
            let Some(gateway) = gateways.replicas.get(id) else { continue };
            // A silent gateway may still be running requests. Its slots are reclaimed only after its grants have
            // expired and the last request that it could have admitted has timed out.
            let last_renewal = account.last_renewal(gateway, earlier_interim_ends);
            if gateway.liveness != Liveness::Live
                && view.has_elapsed(last_renewal, GRANT_TTL.saturating_add(timeout))
            {
                account.reclaim(&pool);
                continue;
            }
            if let Some(change) = account.unacknowledged.get(&pool) {
                view.depend_on(Dependency::Acknowledgements);
                if !view.has_elapsed(change.at, ACK_TIMEOUT) {
                    return;
                }
            }
            let taken: Vec<u32> =
                usable.iter().map(|instance| account.taken(gateway, &pool, &instance.id)).collect();
            for (booked, taken) in booked.iter_mut().zip(&taken) {
                *booked = booked.saturating_add(*taken);
            }
            undeclared |= account.undeclared;
            if account.is_in_sync(gateway, &pool) {
                in_sync.push((account, allocation(gateway, &pool, &usable, taken, view.now)));
            }
        }
        let mut free: Vec<u32> = booked.iter().map(|booked| limit.saturating_sub(*booked)).collect();
        // A gateway that has not declared its slots may hold some from an earlier leader, so only those that others
        // have declared are safe to grant. That does not apply to an instance which was created in this term.
        for (free, instance) in
            free.iter_mut().zip(&usable).filter(|(_, instance)| undeclared && instance.created <= self.term)
        {
            *free = free.saturating_sub(limit.saturating_sub(count(&self.inherited, &instance.id)));
        }

        let (accounts, mut allocations): (Vec<_>, Vec<_>) = in_sync.into_iter().unzip();
        let before: Vec<Vec<u32>> = allocations.iter().map(|allocation| allocation.slots.clone()).collect();
        allocate(&mut allocations, free);
        // An instance can be overbooked: a gateway that was never listed may appear with slots that have since been
        // granted to others.
        for (instance, booked) in booked.into_iter().enumerate().filter(|(_, booked)| *booked > limit) {
            recall_excess(&mut allocations, instance, booked - limit);
            // A late report can show requests on slots that were reclaimed meanwhile. They must not turn into a
            // grant, since the gateway that has those slots now may be using them until it sees the recall.
            for (account, allocation) in accounts.iter().zip(&mut allocations) {
                allocation.slots[instance] =
                    allocation.slots[instance].min(account.granted(&pool, &usable[instance].id));
            }
        }
        let by_id = |counts: Vec<u32>| usable.iter().map(|instance| instance.id.clone()).zip(counts);
        for ((account, allocation), before) in accounts.into_iter().zip(allocations).zip(before) {
            let old = account.grants.pools.get(&pool).cloned().unwrap_or_default();
            // The slots on an unready or draining instance are left as they are. Nobody uses them meanwhile.
            let mut slots = old.slots.clone();
            slots.extend(by_id(allocation.slots));
            slots.retain(|id, count| {
                *count > 0 && instances.iter().any(|instance| instance.id == *id && instance.is_live())
            });
            if slots != old.slots {
                let before = old.slots.clone().into_iter().chain(by_id(before)).collect();
                account
                    .unacknowledged
                    .insert(pool.clone(), PendingChange { after: self.last_serial, at: view.now, before });
                view.depend_on(Dependency::Acknowledgements);
                view.requeue_after(ACK_TIMEOUT);
            }
            let grant = PoolGrant { slots, contended };
            account.due |= grant != old;
            account.grants.pools.insert(pool.clone(), grant);
        }
    }

    /// How long a grant that an interim leader makes now may last, or `None` if it may make none.
    ///
    /// A member of the quorum may have moved to a new leader at any time after its `followed_at`. That leader assumes
    /// that all of our grants expire within `GRANT_TTL` of the move, so the earliest `followed_at` bounds them.
    fn interim_ttl(&self, interim: &Interim, now: Timestamp) -> Option<Duration> {
        let mut all_followed_at = now;
        for member in interim.members() {
            all_followed_at = all_followed_at.min(self.accounts.get(member)?.followed_at?);
        }
        GRANT_TTL.checked_sub(elapsed(all_followed_at, now))
    }

    fn forget(&mut self, pool: &PoolId) {
        for account in self.accounts.values_mut() {
            account.due |= account.grants.pools.remove(pool).is_some();
            account.unacknowledged.remove(pool);
        }
    }
}

impl Account {
    /// Accepts the slots that the gateway reports as its grants. Expired ones are dropped, because another gateway
    /// may have been given them.
    fn adopt_reported_grants(&mut self, peer_report: &PeerReport, inherited: &mut Slots) {
        let grants = &peer_report.applied.grants;
        let valid = peer_report.report.clock < grants.expiry.on_connection(peer_report.connection);
        self.grants.pools = if valid { grants.pools.clone() } else { BTreeMap::new() };
        if std::mem::take(&mut self.undeclared) {
            for (endpoint, slots) in self.grants.pools.values().flat_map(|grant| &grant.slots) {
                *inherited.entry(endpoint.clone()).or_default() += slots;
            }
        }
        self.unacknowledged.clear();
        self.sync_state = SyncState::Synced;
        self.due = true;
    }

    fn renew(&mut self, expiry: Expiry) {
        if self.grants.expiry.on_connection(expiry.connection).saturating_add(RENEW_AFTER) <= expiry.clock {
            self.grants.expiry = expiry;
            self.due = true;
        }
    }

    /// The last time at which any leader can have renewed the grants of a silent gateway.
    fn last_renewal(&self, gateway: &Replica, earlier_interim_ends: Timestamp) -> Timestamp {
        if self.undeclared {
            gateway.last_report_at.max(earlier_interim_ends)
        } else {
            gateway.last_report_at
        }
    }

    fn reclaim(&mut self, pool: &PoolId) {
        self.grants.pools.remove(pool);
        self.unacknowledged.remove(pool);
    }

    fn is_in_sync(&self, gateway: &Replica, pool: &PoolId) -> bool {
        gateway.liveness == Liveness::Live
            && self.sync_state == SyncState::Synced
            && !self.unacknowledged.contains_key(pool)
    }

    fn granted(&self, pool: &PoolId, endpoint: &EndpointId) -> u32 {
        self.grants.pools.get(pool).map_or(0, |grant| count(&grant.slots, endpoint))
    }

    /// The most requests that the gateway can have on an instance before its next report.
    fn taken(&self, gateway: &Replica, pool: &PoolId, endpoint: &EndpointId) -> u32 {
        let granted = self.grants.pools.get(pool).map(|grant| &grant.slots);
        let earlier = self.unacknowledged.get(pool).map(|change| &change.before);
        let running = gateway.report(pool).map(|report| &report.running);
        [granted, earlier, running]
            .into_iter()
            .flatten()
            .map(|slots| count(slots, endpoint))
            .max()
            .unwrap_or(0)
    }
}

fn allocation(
    gateway: &Replica,
    pool: &PoolId,
    usable: &[&&Instance],
    slots: Vec<u32>,
    now: Timestamp,
) -> Allocation {
    let report = gateway.report(pool).cloned().unwrap_or_default();
    Allocation {
        slots,
        running: usable.iter().map(|instance| count(&report.running, &instance.id)).collect(),
        held: report.held,
        waited: report.oldest_held.saturating_add(elapsed(gateway.last_report_at, now)),
    }
}

fn count(slots: &Slots, endpoint: &EndpointId) -> u32 {
    slots.get(endpoint).copied().unwrap_or(0)
}
