//! The leader's view of the gateways: which exist, which are reporting, and what they last reported.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::Status;
use tidegate_proto::{EndpointId, Load, PoolId, PoolReport, RouteId};

use crate::engine::{Dependency, View};
use crate::model::{Applied, GatewayId, PeerReport};
use crate::object::conditions::{ConditionState, INGRESS_READY, is_current};
use crate::time::elapsed;

/// A gateway reports every second. After this long it is silent, and its load is unknown.
pub(crate) const SILENT_AFTER: Duration = Duration::from_secs(3);
/// The last report of a gateway that is not silent may be this much out of date.
pub(crate) const REPORT_AGE: Duration = Duration::from_secs(2);
/// A gateway that is unready and has not reported for this long is presumed dead.
pub(super) const DEAD_AFTER: Duration = Duration::from_secs(30);
/// For this long after a gateway has started, the back end's list of gateways may still be stale about it.
const LISTING_TIMEOUT: Duration = Duration::from_secs(10);

/// Every gateway that the leader knows of, by the back end's list or by its reports.
#[derive(Debug, Default)]
pub(crate) struct GatewayReplicas {
    pub(super) replicas: BTreeMap<GatewayId, Replica>,
    /// Since when every gateway has reported without a gap.
    gapless_since: Option<Timestamp>,
    /// Set if the only gateway is in this process, where a late report never means that one was lost.
    lossless: bool,
}

/// The gateways that have reported but are not listed yet, each with the time of its last report. A scaler carries
/// them over from one term to its next.
#[derive(Debug, Default)]
pub(crate) struct Unlisted(Vec<(GatewayId, Timestamp)>);

#[derive(Debug)]
pub(super) struct Replica {
    /// Whether it is ready. `None` if the back end does not list it, as when its first report arrives before the
    /// watch event.
    pub ready: Option<bool>,
    /// When it last reported or, if it never has, when we learned of it.
    pub last_report_at: Timestamp,
    /// The same, counting only the once-a-second reports that carry load.
    pub last_sample_at: Timestamp,
    pub liveness: Liveness,
    pub peer_report: PeerReport,
    /// Our clock minus the gateway's, in seconds.
    pub clock_offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Liveness {
    Live,
    Silent,
    Dead,
}

/// The requests that a pool has now, summed over the gateways that are reporting.
///
/// A *passive* request is one that matches a no-wake rule, and is thus no reason to run an instance.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    /// The held requests, without passive ones.
    pub held: u32,
    /// The running requests on each instance. Passive ones are included, because a drain must wait for them too.
    pub running: BTreeMap<EndpointId, u32>,
    pub passive_held: u32,
    passive_running: u32,
    /// How many of the held and running requests are TCP connections.
    pub connections: u32,
    /// How long the oldest slow passive request has run, or zero if there is none.
    pub oldest_passive: Duration,
}

impl Demand {
    /// The held and running requests, without passive ones.
    pub fn total(&self) -> u32 {
        let running = self.running.values().fold(0_u32, |sum, running| sum.saturating_add(*running));
        self.held.saturating_add(running.saturating_sub(self.passive_running))
    }
}

/// One gateway's load on one pool, in one second of our clock.
pub(crate) type Sample = (i64, Load);

impl GatewayReplicas {
    /// The gateways that have reported recently although the back end does not list them.
    pub fn unlisted(&self) -> Unlisted {
        let unlisted = self.replicas.iter().filter(|(_, gateway)| gateway.ready.is_none());
        Unlisted(unlisted.map(|(id, gateway)| (id.clone(), gateway.last_report_at)).collect())
    }

    /// The gateways at the start of a term. Those in `unlisted` that reported recently are waited for like listed
    /// ones.
    pub fn new(
        members: &BTreeMap<GatewayId, bool>,
        unlisted: &Unlisted,
        lossless: bool,
        now: Timestamp,
    ) -> Self {
        let recent =
            unlisted.0.iter().filter(|(_, last_report_at)| elapsed(*last_report_at, now) < LISTING_TIMEOUT);
        let replicas = recent.map(|(id, _)| (id.clone(), Replica::new(now))).collect();
        let mut gateways = Self { replicas, lossless, ..Self::default() };
        gateways.set_members(members, now);
        gateways
    }

    pub fn ids(&self) -> impl Iterator<Item = &GatewayId> {
        self.replicas.keys()
    }

    /// Applies the back end's list of gateways. A gateway that leaves the list has exited, unless it has just
    /// started: then the list is probably reporting the exit of its previous process.
    pub fn set_members(&mut self, members: &BTreeMap<GatewayId, bool>, now: Timestamp) {
        self.replicas.retain(|id, gateway| {
            let was_listed = gateway.ready.is_some();
            !was_listed || members.contains_key(id) || gateway.has_just_started()
        });
        for gateway in self.replicas.values_mut() {
            gateway.ready = None;
        }
        for (id, ready) in members {
            self.replicas.entry(id.clone()).or_insert_with(|| Replica::new(now)).ready = Some(*ready);
        }
    }

    /// Updates each gateway's liveness, and forgets unlisted ones that have gone silent. Returns whether anything
    /// changed.
    pub fn review(&mut self, now: Timestamp) -> bool {
        let mut changed = false;
        self.replicas.retain(|_, gateway| {
            let liveness = match elapsed(gateway.last_report_at, now) {
                quiet if quiet >= DEAD_AFTER && gateway.ready != Some(true) => Liveness::Dead,
                quiet if quiet >= SILENT_AFTER => Liveness::Silent,
                _ => Liveness::Live,
            };
            changed |= gateway.liveness != liveness;
            gateway.liveness = liveness;
            let awaited = if gateway.has_just_started() { LISTING_TIMEOUT } else { SILENT_AFTER };
            let stays = gateway.ready.is_some() || elapsed(gateway.last_report_at, now) < awaited;
            changed |= !stays;
            stays
        });
        let gapless = self
            .alive()
            .all(|gateway| gateway.has_reported() && elapsed(gateway.last_sample_at, now) < SILENT_AFTER);
        let since = gapless.then(|| self.gapless_since.unwrap_or(now));
        changed |= self.gapless_since != since;
        self.gapless_since = since;
        changed
    }

    /// Records a report. Returns the dependencies that it invalidates, and the load samples that it carries.
    pub fn on_report(
        &mut self,
        id: &GatewayId,
        peer_report: PeerReport,
        now: Timestamp,
    ) -> (Vec<Dependency>, Vec<(PoolId, Sample)>) {
        let mut dependencies = Vec::new();
        if !self.replicas.contains_key(id) {
            dependencies.push(Dependency::Gateways);
        }
        let gateway = self.replicas.entry(id.clone()).or_insert_with(|| Replica::new(now));
        let old = std::mem::replace(&mut gateway.peer_report, peer_report);
        gateway.last_report_at = now;
        let PeerReport { report, applied, .. } = &gateway.peer_report;

        // A lost sample is never sent again. So a new connection or a skipped second counts as a gap, however short.
        let next = old.report.clock.as_secs() + u64::from(report.second.is_some());
        if old.connection != gateway.peer_report.connection || report.clock.as_secs() > next {
            self.gapless_since = None;
            dependencies.push(Dependency::Gateways);
        }
        let mut samples = Vec::new();
        if let Some(second) = report.second.map(|second| second as i64) {
            // The offset changes only when it is off by more than a second. Jitter could otherwise put two
            // consecutive samples into the same bucket.
            if (now.as_second() - second.saturating_add(gateway.clock_offset)).abs() > 1 {
                gateway.clock_offset = now.as_second() - second;
            }
            gateway.last_sample_at = now;
            let second = second + gateway.clock_offset;
            samples.extend(report.pools.iter().map(|(pool, report)| (pool.clone(), (second, report.load))));
        }
        let changed =
            |pool: &&PoolId| old.report.pools.get(pool) != report.pools.get(pool) || report.second.is_some();
        dependencies.extend(
            old.report.pools.keys().chain(report.pools.keys()).filter(changed).cloned().map(Dependency::Load),
        );
        if old.applied != *applied {
            dependencies.push(Dependency::Acknowledgements);
        }
        (dependencies, samples)
    }

    /// The second of our clock that a gateway's last report covers, if that was a regular one.
    pub fn reported_second(&self, id: &GatewayId) -> Option<i64> {
        let gateway = self.replicas.get(id)?;
        Some((gateway.peer_report.report.second? as i64).saturating_add(gateway.clock_offset))
    }

    pub fn demand(&self, view: &View, pool: &PoolId) -> Demand {
        view.depend_on(Dependency::Load(pool.clone()));
        view.depend_on(Dependency::Gateways);
        let mut demand = Demand::default();
        let reporting = self.replicas.values().filter(|gateway| gateway.liveness == Liveness::Live);
        for report in reporting.filter_map(|gateway| gateway.report(pool)) {
            demand.held = demand.held.saturating_add(report.held.saturating_sub(report.passive_held));
            demand.passive_held = demand.passive_held.saturating_add(report.passive_held);
            demand.passive_running = demand.passive_running.saturating_add(report.passive_running);
            demand.connections = demand.connections.saturating_add(report.connections);
            demand.oldest_passive = demand.oldest_passive.max(report.oldest_passive);
            for (endpoint, running) in &report.running {
                *demand.running.entry(endpoint.clone()).or_default() += running;
            }
        }
        demand
    }

    /// How many gateways are alive, and how many of those are silent.
    pub fn count_alive_and_silent(&self) -> (u32, u32) {
        (
            self.alive().count() as u32,
            self.alive().filter(|gateway| gateway.liveness == Liveness::Silent).count() as u32,
        )
    }

    /// Since when no gateway has missed a report; `None` while one is missing.
    pub fn gapless_since(&self, view: &View) -> Option<Timestamp> {
        view.depend_on(Dependency::Gateways);
        self.gapless_since
    }

    /// Whether every request since `time` has been reported, or is about to be.
    pub fn has_all_load_since(&self, view: &View, time: Timestamp) -> bool {
        self.gapless_since(view).is_some_and(|since| self.lossless || since <= time)
    }

    /// Whether every gateway has acknowledged this version of a Route or DomainMapping, or `IngressReady` already
    /// says so.
    pub fn serves(&self, view: &View, route: &RouteId, meta: &ObjectMeta, status: Option<&Status>) -> bool {
        is_current(meta, status)
            && (ConditionState::stored(status, INGRESS_READY).is_ok()
                || self.has_applied(view, route, meta.resource_version.as_ref()))
    }

    /// Whether there is a gateway, and every one has acknowledged this version of a route.
    pub fn has_applied(&self, view: &View, route: &RouteId, version: Option<&String>) -> bool {
        self.all_applied(view, |applied| applied.routed.get(route) == version)
            && self.alive().next().is_some()
    }

    /// Whether every gateway has seen this drain mark, and has no request left on the instance.
    pub fn has_drained(&self, view: &View, pool: &PoolId, endpoint: &EndpointId, mark: Timestamp) -> bool {
        view.depend_on(Dependency::Load(pool.clone()));
        let idle = |gateway: &Replica| {
            gateway.report(pool).is_none_or(|report| !report.running.contains_key(endpoint))
        };
        self.all_applied(view, |applied| applied.draining.get(endpoint) == Some(&mark))
            && self.alive().all(idle)
    }

    fn all_applied(&self, view: &View, has: impl Fn(&Applied) -> bool) -> bool {
        view.depend_on(Dependency::Acknowledgements);
        view.depend_on(Dependency::Gateways);
        self.alive().all(|gateway| has(&gateway.peer_report.applied))
    }

    fn alive(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.values().filter(|gateway| gateway.liveness != Liveness::Dead)
    }
}

impl Replica {
    pub fn new(now: Timestamp) -> Self {
        let peer_report = PeerReport::default();
        Self {
            ready: None,
            last_report_at: now,
            last_sample_at: now,
            liveness: Liveness::Live,
            peer_report,
            clock_offset: 0,
        }
    }

    pub fn has_reported(&self) -> bool {
        self.peer_report.connection != 0
    }

    /// Whether the gateway had only just started when it last reported.
    pub fn has_just_started(&self) -> bool {
        self.has_reported() && self.peer_report.report.clock < LISTING_TIMEOUT
    }

    pub fn report(&self, pool: &PoolId) -> Option<&PoolReport> {
        self.peer_report.report.pools.get(pool)
    }
}
