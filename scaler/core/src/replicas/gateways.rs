//! The gateways as the leader knows them: who is there, who is heard, and what they have reported.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::Status;
use tidegate_proto::{EndpointId, Load, PoolId, PoolReport, RouteId};

use crate::engine::{Topic, View};
use crate::model::{Applied, Bulletin, GatewayId};
use crate::object::conditions::{INGRESS_READY, Verdict, is_current};
use crate::time::elapsed;

/// A gateway reports every second. After this long it is silent, and its load is unknown.
pub(crate) const SILENT_AFTER: Duration = Duration::from_secs(3);
/// A gateway that has not been heard for this long, and is not ready either, is taken for dead.
pub(super) const LOST_AFTER: Duration = Duration::from_secs(30);
/// For this long after a gateway has started, the back end's list may still tell of the time before.
const LISTING_TAKES: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Fleet {
    pub(super) gateways: BTreeMap<GatewayId, Gateway>,
    /// Since when every gateway has reported without a gap.
    unbroken_since: Option<Timestamp>,
    /// Its one gateway is in this process, so a report that is late has lost nothing.
    lossless: bool,
}

/// What a scaler keeps of the fleet from one of its terms to the next: who, and when last heard.
#[derive(Debug, Default)]
pub(crate) struct Unlisted(Vec<(GatewayId, Timestamp)>);

#[derive(Debug)]
pub(super) struct Gateway {
    /// `None` if the back end does not list it, as when its first bulletin outruns the watch.
    pub ready: Option<bool>,
    /// When it was last heard or, if never, first known.
    pub heard: Timestamp,
    /// Likewise, for reports that carry load.
    pub sampled: Timestamp,
    pub hearing: Hearing,
    pub bulletin: Bulletin,
    /// Added to the seconds of its clock, it gives ours.
    pub clock_offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hearing {
    Clear,
    Silent,
    Lost,
}

/// The requests that a pool has now, over all gateways that are heard.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    /// Without the passive requests, which are no reason to have an instance.
    pub held: u32,
    /// With them, since a drain must wait for them too.
    pub running: BTreeMap<EndpointId, u32>,
    pub passive_held: u32,
    passive_running: u32,
}

impl Demand {
    pub fn total(&self) -> u32 {
        let running = self.running.values().fold(0_u32, |sum, running| sum.saturating_add(*running));
        self.held.saturating_add(running.saturating_sub(self.passive_running))
    }
}

/// One gateway's load on one pool, in one second of our clock.
pub(crate) type Sample = (i64, Load);

impl Fleet {
    /// The gateways that have been heard lately, although the back end does not list them.
    pub fn unlisted(&self) -> Unlisted {
        let unlisted = self.gateways.iter().filter(|(_, gateway)| gateway.ready.is_none());
        Unlisted(unlisted.map(|(id, gateway)| (id.clone(), gateway.heard)).collect())
    }

    /// The fleet at the start of a term. Those that only our last term knew of are awaited like the listed.
    pub fn new(
        members: &BTreeMap<GatewayId, bool>,
        unlisted: &Unlisted,
        lossless: bool,
        now: Timestamp,
    ) -> Self {
        let recent = unlisted.0.iter().filter(|(_, heard)| elapsed(*heard, now) < LISTING_TAKES);
        let gateways = recent.map(|(id, _)| (id.clone(), Gateway::new(now))).collect();
        let mut fleet = Self { gateways, lossless, ..Self::default() };
        fleet.set_members(members, now);
        fleet
    }

    pub fn ids(&self) -> impl Iterator<Item = &GatewayId> {
        self.gateways.keys()
    }

    /// Follows the back end's list of gateways. One that leaves it has exited, unless it has just restarted.
    pub fn set_members(&mut self, members: &BTreeMap<GatewayId, bool>, now: Timestamp) {
        self.gateways.retain(|id, gateway| {
            gateway.ready.take().is_none() || members.contains_key(id) || gateway.is_new()
        });
        for (id, ready) in members {
            self.gateways.entry(id.clone()).or_insert_with(|| Gateway::new(now)).ready = Some(*ready);
        }
    }

    /// Notes who has fallen silent or come back, and says whether that changes anything.
    pub fn review(&mut self, now: Timestamp) -> bool {
        let mut changed = false;
        self.gateways.retain(|_, gateway| {
            let hearing = match elapsed(gateway.heard, now) {
                quiet if quiet >= LOST_AFTER && gateway.ready != Some(true) => Hearing::Lost,
                quiet if quiet >= SILENT_AFTER => Hearing::Silent,
                _ => Hearing::Clear,
            };
            changed |= std::mem::replace(&mut gateway.hearing, hearing) != hearing;
            let awaited = if gateway.is_new() { LISTING_TAKES } else { SILENT_AFTER };
            let stays = gateway.ready.is_some() || elapsed(gateway.heard, now) < awaited;
            changed |= !stays;
            stays
        });
        let unbroken = self.alive().all(|it| it.has_spoken() && elapsed(it.sampled, now) < SILENT_AFTER);
        let since = unbroken.then(|| self.unbroken_since.unwrap_or(now));
        changed | (std::mem::replace(&mut self.unbroken_since, since) != since)
    }

    /// Takes in a bulletin. Returns what it changes, and the load that it carries.
    pub fn hear(
        &mut self,
        id: &GatewayId,
        bulletin: Bulletin,
        now: Timestamp,
    ) -> (Vec<Topic>, Vec<(PoolId, Sample)>) {
        let mut topics = Vec::from_iter((!self.gateways.contains_key(id)).then_some(Topic::Fleet));
        let gateway = self.gateways.entry(id.clone()).or_insert_with(|| Gateway::new(now));
        let old = std::mem::replace(&mut gateway.bulletin, bulletin);
        gateway.heard = now;
        let Bulletin { report, applied, .. } = &gateway.bulletin;

        // Load is not reported again, so a new connection or a skipped second is a silence, however short.
        let next = old.report.clock.as_secs() + u64::from(report.second.is_some());
        if old.link != gateway.bulletin.link || report.clock.as_secs() > next {
            self.unbroken_since = None;
            topics.push(Topic::Fleet);
        }
        let mut samples = Vec::new();
        if let Some(second) = report.second.map(|second| second as i64) {
            // A steady offset puts each second into a bucket of its own, however reports jitter.
            if (now.as_second() - second.saturating_add(gateway.clock_offset)).abs() > 1 {
                gateway.clock_offset = now.as_second() - second;
            }
            gateway.sampled = now;
            let second = second + gateway.clock_offset;
            samples.extend(report.pools.iter().map(|(pool, report)| (pool.clone(), (second, report.load))));
        }
        let changed =
            |pool: &&PoolId| old.report.pools.get(pool) != report.pools.get(pool) || report.second.is_some();
        topics.extend(
            old.report.pools.keys().chain(report.pools.keys()).filter(changed).cloned().map(Topic::Load),
        );
        topics.extend((old.applied != *applied).then_some(Topic::Acknowledgements));
        (topics, samples)
    }

    pub fn demand(&self, view: &View, pool: &PoolId) -> Demand {
        view.watch(Topic::Load(pool.clone()));
        view.watch(Topic::Fleet);
        let mut demand = Demand::default();
        let heard = self.gateways.values().filter(|gateway| gateway.hearing == Hearing::Clear);
        for report in heard.filter_map(|gateway| gateway.report(pool)) {
            demand.held = demand.held.saturating_add(report.held.saturating_sub(report.passive_held));
            demand.passive_held = demand.passive_held.saturating_add(report.passive_held);
            demand.passive_running = demand.passive_running.saturating_add(report.passive_running);
            for (endpoint, running) in &report.running {
                *demand.running.entry(endpoint.clone()).or_default() += running;
            }
        }
        demand
    }

    /// How many gateways are alive, and how many of those are silent.
    pub fn census(&self) -> (u32, u32) {
        (self.alive().count() as u32, self.alive().filter(|it| it.hearing == Hearing::Silent).count() as u32)
    }

    /// Since when no gateway has missed a report; `None` while one is missing.
    pub fn unbroken_since(&self, view: &View) -> Option<Timestamp> {
        view.watch(Topic::Fleet);
        self.unbroken_since
    }

    /// Whether every request since `time` has been reported, or is about to be.
    pub fn has_all_load_since(&self, view: &View, time: Timestamp) -> bool {
        self.unbroken_since(view).is_some_and(|since| self.lossless || since <= time)
    }

    /// Whether every gateway serves this version of a Route or DomainMapping, or was found to before.
    pub fn serves(&self, view: &View, route: &RouteId, meta: &ObjectMeta, status: Option<&Status>) -> bool {
        let acknowledged = || {
            let version = meta.resource_version.as_ref();
            self.all_applied(view, |applied| applied.routed.get(route) == version)
                && self.alive().next().is_some()
        };
        is_current(meta, status) && (Verdict::stored(status, INGRESS_READY).is_ok() || acknowledged())
    }

    /// Whether every gateway has seen this drain mark, and has no request left on the instance.
    pub fn has_drained(&self, view: &View, pool: &PoolId, endpoint: &EndpointId, mark: Timestamp) -> bool {
        view.watch(Topic::Load(pool.clone()));
        let idle =
            |gateway: &Gateway| gateway.report(pool).is_none_or(|it| !it.running.contains_key(endpoint));
        self.all_applied(view, |applied| applied.draining.get(endpoint) == Some(&mark))
            && self.alive().all(idle)
    }

    fn all_applied(&self, view: &View, has: impl Fn(&Applied) -> bool) -> bool {
        view.watch(Topic::Acknowledgements);
        view.watch(Topic::Fleet);
        self.alive().all(|gateway| has(&gateway.bulletin.applied))
    }

    fn alive(&self) -> impl Iterator<Item = &Gateway> {
        self.gateways.values().filter(|gateway| gateway.hearing != Hearing::Lost)
    }
}

impl Gateway {
    pub fn new(now: Timestamp) -> Self {
        let bulletin = Bulletin::default();
        Self { ready: None, heard: now, sampled: now, hearing: Hearing::Clear, bulletin, clock_offset: 0 }
    }

    pub fn has_spoken(&self) -> bool {
        self.bulletin.link != 0
    }

    /// Whether it had only just started when it was last heard.
    pub fn is_new(&self) -> bool {
        self.has_spoken() && self.bulletin.report.clock < LISTING_TAKES
    }

    pub fn report(&self, pool: &PoolId) -> Option<&PoolReport> {
        self.bulletin.report.pools.get(pool)
    }
}
