//! The leader's account of which gateway may be using how many slots of each instance.
//!
//! A slot counts as taken from the moment that it is granted until its gateway has acknowledged the
//! recall and reported the slot idle, or until the gateway can no longer be using it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Limits, Revision};
use tidegate_proto::{EndpointId, PoolId};

use super::allocation::{Claim, allocate, recall_excess};
use super::gateways::{Fleet, Gateway, Hearing, LOST_AFTER};
use super::quorum::Interim;
use crate::engine::{Topic, View};
use crate::model::{Bulletin, Directive, Expiry, GatewayId, Grant, Grants, Instance, Serial, Slots, pool_id};
use crate::time::elapsed;

/// A gateway that is cut off stops admitting within this time, well before it can count as lost.
const GRANTS_LAST: Duration = Duration::from_secs(20);
/// Grants are renewed when they are this old.
const RENEW_AFTER: Duration = Duration::from_secs(5);
/// How long a pool stands still for one gateway's acknowledgement before the others go on without it.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Ledger {
    term: Timestamp,
    accounts: BTreeMap<GatewayId, Account>,
    /// The slots that gateways brought from earlier terms. While one of them has not said what it
    /// brought, only these are known not to be its.
    inherited: Slots,
    directives: u64,
}

#[derive(Debug, Default)]
struct Account {
    /// It was there when this term began, and has not said what it has.
    undeclared: bool,
    standing: Standing,
    grants: Grants,
    unacknowledged: BTreeMap<PoolId, Change>,
    /// The number of the last directive sent, and whether another is due.
    sent: u64,
    due: bool,
    /// The number of the oldest directive that it has not acknowledged, and when that was sent.
    awaited: Option<(u64, Timestamp)>,
    /// Its scaler followed this leader at this time or later. It is when an acknowledged directive was sent, and not
    /// when the acknowledgement arrived, since that may have been delayed for any time.
    followed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Standing {
    /// What it has is not known, or no longer.
    #[default]
    Unknown,
    /// It has been asked, by a directive numbered above this.
    Asked(u64),
    Known,
}

#[derive(Debug)]
struct Change {
    /// The change is in every directive numbered above this.
    after: u64,
    at: Timestamp,
    /// What the gateway may be using until it acknowledges.
    before: Slots,
}

impl Ledger {
    pub fn new<'a>(gateways: impl Iterator<Item = &'a GatewayId>, now: Timestamp) -> Self {
        // Asking at once, and not on their next report, makes a handover shorter by up to a second.
        let asked =
            || Account { undeclared: true, standing: Standing::Asked(0), due: true, ..Account::default() };
        let accounts = gateways.map(|id| (id.clone(), asked()));
        Self { term: now, accounts: accounts.collect(), inherited: Slots::new(), directives: 0 }
    }

    /// Books what a gateway has acknowledged, and says whether that changes who can be given slots.
    pub fn hear(
        &mut self,
        id: &GatewayId,
        bulletin: &Bulletin,
        interim: Option<&Interim>,
        now: Timestamp,
    ) -> bool {
        let grants_last = interim.map_or(Some(GRANTS_LAST), |interim| self.interim_grants_last(interim, now));
        let account = self.accounts.entry(id.clone()).or_default();
        let applied = bulletin.applied.directive.filter(|it| it.term == self.term).map(|it| it.number);
        let before = account.standing;
        match (before, applied) {
            (Standing::Known, Some(number)) => {
                account.unacknowledged.retain(|_, change| change.after >= number)
            }
            (Standing::Asked(after), Some(number)) if number > after => {
                account.declare(bulletin, &mut self.inherited);
            }
            (Standing::Asked(_), _) => {}
            _ => {
                account.standing = Standing::Asked(self.directives);
                account.due = true;
            }
        }
        if let Some((number, sent_at)) = account.awaited
            && applied >= Some(number)
        {
            account.awaited = None;
            account.followed_at = bulletin.heeds_quorum.then_some(sent_at);
        }
        // What has not been acknowledged by the next regular report may have been lost on the way. An interim leader
        // answers every regular report, since its grants depend on fresh acknowledgements.
        account.due |=
            bulletin.report.second.is_some() && (applied != Some(account.sent) || interim.is_some());

        if let Some(grants_last) = grants_last {
            account.renew(Expiry {
                link: bulletin.link,
                clock: bulletin.report.clock.saturating_add(grants_last),
            });
        }
        (before == Standing::Known) != (account.standing == Standing::Known)
    }

    /// Closes the accounts of gateways that have exited or are lost, and says whether there were any.
    pub fn review(&mut self, fleet: &Fleet, earlier_interim_ends: Timestamp, now: Timestamp) -> bool {
        let open = self.accounts.len();
        self.accounts.retain(|id, account| {
            fleet.gateways.get(id).is_some_and(|gateway| {
                let last_renewal = account.last_renewal(gateway, earlier_interim_ends);
                gateway.hearing != Hearing::Lost || elapsed(last_renewal, now) < LOST_AFTER
            })
        });
        self.accounts.len() < open
    }

    /// The directives that are due.
    pub fn directives(&mut self, now: Timestamp) -> Vec<(GatewayId, Directive)> {
        let due = self.accounts.iter_mut().filter(|(_, account)| account.due);
        due.map(|(id, account)| {
            self.directives += 1;
            (account.sent, account.due) = (self.directives, false);
            account.awaited.get_or_insert((self.directives, now));
            let grants = (account.standing == Standing::Known).then(|| account.grants.clone());
            (id.clone(), Directive { serial: Serial { term: self.term, number: self.directives }, grants })
        })
        .collect()
    }

    /// Moves the slots of one Revision towards the gateways that need them.
    pub fn plan(
        &mut self,
        view: &View,
        key: &Key,
        fleet: &Fleet,
        interim: Option<&Interim>,
        earlier_interim_ends: Timestamp,
    ) {
        let pool = pool_id(key);
        let limits = view.get::<Revision>(key).map(|revision| Limits::resolve(revision, view.settings()));
        let Some((limit, timeout)) = limits.and_then(|it| Some((it.container_concurrency?, it.timeout)))
        else {
            return self.forget(&pool);
        };
        let instances: Vec<&Instance> =
            view.workload(key).into_iter().flat_map(|it| it.all_instances()).collect();
        if !instances.iter().any(|instance| instance.is_live()) {
            return self.forget(&pool);
        }
        let mut usable: Vec<_> =
            instances.iter().filter(|it| it.is_usable() && it.draining.is_none()).collect();
        if let Some(interim) = interim {
            // Another leader grants the slots of instances that were made in its term without asking anyone.
            usable.retain(|instance| instance.created <= interim.began);
        }
        let demand = fleet.demand(view, &pool);
        let contended = (demand.held > 0 || demand.passive_held > 0) && self.accounts.len() > 1;

        let mut booked = vec![0_u32; usable.len()];
        let mut undeclared = false;
        let mut listening = Vec::new();
        for (id, account) in &mut self.accounts {
            let Some(gateway) = fleet.gateways.get(id) else { continue };
            // A gateway that is ready is alive, so its last requests are waited out too.
            let last_renewal = account.last_renewal(gateway, earlier_interim_ends);
            if gateway.hearing != Hearing::Clear
                && view.has_waited(last_renewal, GRANTS_LAST.saturating_add(timeout))
            {
                account.write_off(&pool);
                continue;
            }
            if let Some(change) = account.unacknowledged.get(&pool) {
                view.watch(Topic::Acknowledgements);
                if !view.has_waited(change.at, PATIENCE) {
                    return;
                }
            }
            let taken: Vec<u32> = usable.iter().map(|it| account.taken(gateway, &pool, &it.id)).collect();
            booked.iter_mut().zip(&taken).for_each(|(booked, taken)| *booked = booked.saturating_add(*taken));
            undeclared |= account.undeclared;
            if account.is_listening(gateway, &pool) {
                listening.push((account, claim(gateway, &pool, &usable, taken, view.now)));
            }
        }
        let mut free: Vec<u32> = booked.iter().map(|booked| limit.saturating_sub(*booked)).collect();
        // No earlier leader can have granted slots of an instance that was made in this term.
        for (free, instance) in
            free.iter_mut().zip(&usable).filter(|(_, it)| undeclared && it.created <= self.term)
        {
            *free = free.saturating_sub(limit.saturating_sub(count(&self.inherited, &instance.id)));
        }

        let (accounts, mut claims): (Vec<_>, Vec<_>) = listening.into_iter().unzip();
        let before: Vec<Vec<u32>> = claims.iter().map(|claim| claim.slots.clone()).collect();
        allocate(&mut claims, free);
        // A gateway that nobody had listed can turn up with slots that have been granted again since.
        for (instance, booked) in booked.into_iter().enumerate().filter(|(_, booked)| *booked > limit) {
            recall_excess(&mut claims, instance, booked - limit);
            // A late report can show requests on slots that were reclaimed meanwhile. They must not turn into a
            // grant, since the gateway that has those slots now may be using them until it sees the recall.
            for (account, claim) in accounts.iter().zip(&mut claims) {
                claim.slots[instance] =
                    claim.slots[instance].min(account.granted(&pool, &usable[instance].id));
            }
        }
        let by_id = |counts: Vec<u32>| usable.iter().map(|it| it.id.clone()).zip(counts);
        for ((account, claim), before) in accounts.into_iter().zip(claims).zip(before) {
            let old = account.grants.pools.get(&pool).cloned().unwrap_or_default();
            // An instance that is unready or draining keeps its grants, which nobody uses meanwhile.
            let mut slots = old.slots.clone();
            slots.extend(by_id(claim.slots));
            slots.retain(|id, count| *count > 0 && instances.iter().any(|it| it.id == *id && it.is_live()));
            if slots != old.slots {
                let before = old.slots.clone().into_iter().chain(by_id(before)).collect();
                account
                    .unacknowledged
                    .insert(pool.clone(), Change { after: self.directives, at: view.now, before });
                view.watch(Topic::Acknowledgements);
                view.has_waited(view.now, PATIENCE);
            }
            let grant = Grant { slots, contended };
            account.due |= grant != old;
            account.grants.pools.insert(pool.clone(), grant);
        }
    }

    /// How long a grant that an interim leader makes now may last. A member that has gone over to another leader did
    /// so after its `followed_at`, and that leader counts on all grants lapsing within `GRANTS_LAST`.
    fn interim_grants_last(&self, interim: &Interim, now: Timestamp) -> Option<Duration> {
        let mut all_followed_at = now;
        for member in interim.members() {
            all_followed_at = all_followed_at.min(self.accounts.get(member)?.followed_at?);
        }
        GRANTS_LAST.checked_sub(elapsed(all_followed_at, now))
    }

    fn forget(&mut self, pool: &PoolId) {
        for account in self.accounts.values_mut() {
            account.due |= account.grants.pools.remove(pool).is_some();
            account.unacknowledged.remove(pool);
        }
    }
}

impl Account {
    /// Takes the gateway's word for what it has. Grants that have lapsed may be another's by now.
    fn declare(&mut self, bulletin: &Bulletin, inherited: &mut Slots) {
        let grants = &bulletin.applied.grants;
        let valid = bulletin.report.clock < grants.expiry.on_link(bulletin.link);
        self.grants.pools = if valid { grants.pools.clone() } else { BTreeMap::new() };
        if std::mem::take(&mut self.undeclared) {
            for (endpoint, slots) in self.grants.pools.values().flat_map(|grant| &grant.slots) {
                *inherited.entry(endpoint.clone()).or_default() += slots;
            }
        }
        self.unacknowledged.clear();
        self.standing = Standing::Known;
        self.due = true;
    }

    fn renew(&mut self, expiry: Expiry) {
        if self.grants.expiry.on_link(expiry.link).saturating_add(RENEW_AFTER) <= expiry.clock {
            self.grants.expiry = expiry;
            self.due = true;
        }
    }

    /// The last time at which any leader can have renewed the grants of a silent gateway.
    fn last_renewal(&self, gateway: &Gateway, earlier_interim_ends: Timestamp) -> Timestamp {
        if self.undeclared { gateway.heard.max(earlier_interim_ends) } else { gateway.heard }
    }

    fn write_off(&mut self, pool: &PoolId) {
        self.grants.pools.remove(pool);
        self.unacknowledged.remove(pool);
    }

    fn is_listening(&self, gateway: &Gateway, pool: &PoolId) -> bool {
        gateway.hearing == Hearing::Clear
            && self.standing == Standing::Known
            && !self.unacknowledged.contains_key(pool)
    }

    fn granted(&self, pool: &PoolId, endpoint: &EndpointId) -> u32 {
        self.grants.pools.get(pool).map_or(0, |grant| count(&grant.slots, endpoint))
    }

    /// The most requests that the gateway can have on an instance before we hear from it again.
    fn taken(&self, gateway: &Gateway, pool: &PoolId, endpoint: &EndpointId) -> u32 {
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

fn claim(gateway: &Gateway, pool: &PoolId, usable: &[&&Instance], slots: Vec<u32>, now: Timestamp) -> Claim {
    let report = gateway.report(pool).cloned().unwrap_or_default();
    Claim {
        slots,
        running: usable.iter().map(|instance| count(&report.running, &instance.id)).collect(),
        held: report.held,
        waited: report.oldest_held.saturating_add(elapsed(gateway.heard, now)),
    }
}

fn count(slots: &Slots, endpoint: &EndpointId) -> u32 {
    slots.get(endpoint).copied().unwrap_or(0)
}
