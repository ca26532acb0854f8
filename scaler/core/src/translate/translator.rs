//! The gateway's desired configuration, and the numbered updates that bring the gateway to it.
//!
//! The translator also remembers what each update contained. When the gateway reports the last update that it has
//! applied, the translator can thus tell the leader which routes, drain marks and slots are in effect.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use tidegate_api::{Key, Object, Settings};
use tidegate_builtin::SharedSpecs;
use tidegate_proto::{
    EndpointId, GatewaySettings, Page, PageId, Pool, PoolId, Report, Route, RouteId, Update,
};

use crate::engine::{Dependency, View};
use crate::model::{Applied, Event, PeerReport, SlotGrant};
use crate::plugins;
use crate::routing::blocked::ROUTE_BLOCKED;

/// How many unacknowledged updates are remembered, so that a gateway which never answers cannot use up memory.
const MAX_UNACKNOWLEDGED: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Translator {
    routes: BTreeMap<RouteId, Route>,
    specs: SharedSpecs,
    pools: BTreeMap<PoolId, Pool>,
    pub(super) pages: BTreeMap<PageId, Page>,
    /// What the gateway will acknowledge once it has applied every change so far.
    pub(super) applied: Applied,
    /// The value of `applied` for each update that a report can still refer to, by the update's version.
    sent: VecDeque<(u64, Applied)>,
    /// The changes since the last update.
    pub(super) next: Update,
    settings: Option<GatewaySettings>,
    /// Identifies the current connection to the gateway. It is 0 until the first.
    connection: u64,
    /// The pools for which the gateway holds requests.
    pub(super) holding: BTreeSet<PoolId>,
    /// The pools that had a request in the last second that the gateway reported.
    pub(super) recently_requested: BTreeSet<PoolId>,
    /// The instances of each pool that are in `applied.draining`.
    pub(super) marked: BTreeMap<PoolId, Vec<EndpointId>>,
    /// The pools of each Kubernetes Service that has any.
    pub(super) ports: BTreeMap<Key, Vec<PoolId>>,
    pub(super) gateway_addresses: Vec<IpAddr>,
    /// For each namespace, the hosts that get certificates from ACME.
    pub acme_hosts: Arc<BTreeMap<String, BTreeSet<String>>>,
    /// The faults that the current task has found. The engine takes them when the task ends.
    pub warnings: Vec<Event>,
    /// How many of the default plugins are missing or invalid.
    pub unusable_default_plugins: usize,
}

impl Translator {
    /// Starts a new connection to the gateway, whose next update carries the whole configuration.
    pub fn restart(&mut self, now: Timestamp) {
        self.connection = (self.connection + 1).max(now.as_microsecond().unsigned_abs());
        self.sent.clear();
        self.settings = None;
        self.next.complete = true;
        self.next.routes = self.routes.iter().map(|(id, route)| (id.clone(), Some(route.clone()))).collect();
        self.next.pools = self.pools.iter().map(|(id, pool)| (id.clone(), Some(pool.clone()))).collect();
        self.next.pages = self.pages.iter().map(|(id, page)| (id.clone(), Some(page.clone()))).collect();
    }

    pub fn routes(&self) -> &BTreeMap<RouteId, Route> {
        &self.routes
    }

    /// Whether the next update is the whole state.
    pub fn is_restarting(&self) -> bool {
        self.next.complete
    }

    /// Handles a report from the gateway. Returns the dependencies that it invalidates, and the report for the
    /// leader.
    pub fn on_report(&mut self, report: Report) -> (Vec<Dependency>, Option<PeerReport>) {
        let holding = report
            .pools
            .iter()
            .filter(|(_, pool)| pool.held > pool.passive_held)
            .map(|(id, _)| id.clone())
            .collect();
        let mut dependencies: Vec<_> =
            self.holding.symmetric_difference(&holding).cloned().map(Dependency::LocalPool).collect();
        self.holding = holding;
        if report.second.is_some() {
            let recently_requested = report.pools.iter().filter(|(_, pool)| pool.load.arrivals > 0);
            let recently_requested = recently_requested.map(|(id, _)| id.clone()).collect();
            dependencies.extend(
                self.recently_requested
                    .symmetric_difference(&recently_requested)
                    .cloned()
                    .map(Dependency::LocalPool),
            );
            self.recently_requested = recently_requested;
        }

        self.sent.retain(|(version, _)| *version >= report.applied);
        let applied = self.sent.front().filter(|(version, _)| *version == report.applied);
        (dependencies, applied.map(|(_, applied)| PeerReport::new(report, self.connection, applied.clone())))
    }

    /// Applies a grant from the leader, and returns the dependencies that it invalidates.
    pub fn on_grant(&mut self, slot_grant: SlotGrant) -> Vec<Dependency> {
        self.applied.slot_grant = Some(slot_grant.serial);
        let Some(grants) = slot_grant.grants else { return Vec::new() };
        let old = std::mem::replace(&mut self.applied.grants, grants).pools;
        let new = &self.applied.grants.pools;
        old.keys()
            .chain(new.keys())
            .filter(|id| old.get(id) != new.get(id))
            .cloned()
            .map(Dependency::LocalPool)
            .collect()
    }

    /// The next update, or `None` if no gateway is connected or there is nothing new to send or to have acknowledged.
    pub fn flush(&mut self, settings: &Settings) -> Option<Update> {
        let settings = Some(GatewaySettings {
            max_held_total: settings.holding.max_held_total,
            access_log: settings.logging.enable_request_log,
            edge: settings.edge.clone(),
            tracing: settings.logging.tracing(),
            gateway_addresses: self.gateway_addresses.clone(),
        });
        let settled = self.next.routes.is_empty()
            && self.next.pools.is_empty()
            && self.next.pages.is_empty()
            && self.settings == settings
            && self.sent.back().is_some_and(|(_, applied)| *applied == self.applied);
        if self.connection == 0 || settled {
            return None;
        }
        let version = self.next.version + 1;
        let changes = std::mem::replace(&mut self.next, Update { version, ..Update::default() });
        self.sent.push_back((version, self.applied.clone()));
        if self.sent.len() > MAX_UNACKNOWLEDGED {
            self.sent.pop_front();
        }
        let settings_changed = self.settings != settings;
        self.settings.clone_from(&settings);
        let slots_until = Some(self.applied.grants.expiry.on_connection(self.connection));
        Some(Update { version, settings: settings.filter(|_| settings_changed), slots_until, ..changes })
    }

    /// Like [`Self::flush`], while some routes are still waiting to be translated.
    ///
    /// Routes must change together, so they are held back. So are pages and the removal of pools, which an old route
    /// may still use. Other changes to pools go out at once, because a held request may be waiting for a new
    /// instance.
    pub fn flush_pools(&mut self, settings: &Settings) -> Option<Update> {
        let (_, last_applied) = self.sent.back().filter(|_| !self.is_restarting())?;
        let routed = std::mem::replace(&mut self.applied.routed, last_applied.routed.clone());
        let (routes, pages) = (std::mem::take(&mut self.next.routes), std::mem::take(&mut self.next.pages));
        let removed_pools = self.next.pools.extract_if(.., |_, pool| pool.is_none()).collect();
        let update = self.flush(settings);
        self.applied.routed = routed;
        self.next.routes = routes;
        self.next.pages = pages;
        self.next.pools = removed_pools;
        update
    }

    /// Completes the filters of a route that was compiled from `owner`, and sets the route. Returns `false` if the
    /// previous route has to keep serving for now.
    pub(super) fn complete_route(&mut self, view: &View, id: RouteId, owner: Object, route: Route) -> bool {
        let completed = plugins::complete(view, &owner.key().namespace, route);
        for warning in completed.warnings {
            self.warnings.push(Event::warning(owner.clone(), ROUTE_BLOCKED, warning));
        }
        if !completed.is_pending {
            self.put_route(id, Some(completed.route));
        }
        !completed.is_pending
    }

    /// Removes a route, or sets one that has no rules. One with rules goes through [`Self::complete_route`].
    pub(super) fn put_route(&mut self, id: RouteId, mut route: Option<Route>) {
        for rule in route.iter_mut().flat_map(|route| &mut route.hosts).flat_map(|host| &mut host.rules) {
            self.specs.share(rule);
        }
        put(&mut self.routes, &mut self.next.routes, id, route);
    }

    pub(super) fn put_pool(&mut self, id: PoolId, pool: Option<Pool>) {
        put(&mut self.pools, &mut self.next.pools, id, pool);
    }
}

/// Sets or removes an entry of `table`, and records that in `changes` unless it changes nothing.
pub(super) fn put<K: Ord + Clone, V: PartialEq + Clone>(
    table: &mut BTreeMap<K, V>,
    changes: &mut BTreeMap<K, Option<V>>,
    id: K,
    value: Option<V>,
) {
    if table.get(&id) == value.as_ref() {
        return;
    }
    match &value {
        Some(value) => table.insert(id.clone(), value.clone()),
        None => table.remove(&id),
    };
    changes.insert(id, value);
}
