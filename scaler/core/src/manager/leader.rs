//! The state that a scaler keeps only while it leads, and the dispatch to the reconcilers that only the leader runs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tidegate_api::gateway::{GrpcMatch, HttpMatch, TcpMatch, TlsMatch};
use tidegate_api::{Key, Revision};
use tidegate_proto::{EndpointId, PoolId, Route, RouteId};

use super::config::Config;
use super::{claim_release, warnings};
use crate::apps::lookup;
use crate::capacity::CapacityGroups;
use crate::engine::{Dependency, Reconciler, Store, Task, View, WorkQueue};
use crate::gateway_api;
use crate::gateway_api::route_status;
use crate::knative::{configuration, domain_mapping, retention, route, service};
use crate::model::{Action, BusyAnswer, BusyRequest, Event, GatewayId, PeerReport, SlotGrant, pool_id};
use crate::overview::{self, DayHistory, Leader, LeaderData, Overview, Query, RecentRequests, RouteData};
use crate::replicas::{GatewayReplicas, Interim, Ledger, Quorum, QuorumChange, Unlisted};
use crate::revision::{self, Activity, ColdStart};
use crate::{existing, ingress, plugins};

#[derive(Debug)]
pub(super) struct LeaderState {
    gateways: GatewayReplicas,
    ledger: Ledger,
    quorum: Quorum,
    /// Set once the Lease has expired. From then on this scaler only grants slots.
    interim: Option<Interim>,
    activities: BTreeMap<PoolId, Box<Activity>>,
    groups: CapacityGroups,
    requests: RecentRequests,
    history: DayHistory,
    /// Whether `history` has what earlier leaders recorded.
    is_history_restored: bool,
    /// The warnings from each task's last run, so that the same Event is not emitted again.
    warned: BTreeMap<Task, Vec<String>>,
    since: Timestamp,
    /// The cold starts that have ended since the last step, each with its Revision.
    pub cold_starts: Vec<(Key, ColdStart)>,
    /// The busy checks that have fallen due since the last step.
    pub busy_requests: Vec<BusyRequest>,
}

impl LeaderState {
    pub fn new(
        config: &Config,
        members: &BTreeMap<GatewayId, bool>,
        unlisted: &Unlisted,
        quorum: &BTreeSet<GatewayId>,
        now: Timestamp,
    ) -> Self {
        let gateways = GatewayReplicas::new(members, unlisted, config.alone, now);
        Self {
            ledger: Ledger::new(gateways.ids(), now),
            gateways,
            quorum: Quorum::new(&config.gateway, quorum, now),
            interim: None,
            activities: BTreeMap::new(),
            groups: CapacityGroups::new(config.alone),
            requests: RecentRequests::default(),
            history: DayHistory::new(now),
            is_history_restored: false,
            since: now,
            cold_starts: Vec::new(),
            busy_requests: Vec::new(),
            warned: BTreeMap::new(),
        }
    }

    pub fn unlisted(&self) -> Unlisted {
        self.gateways.unlisted()
    }

    pub fn holds_lease(&self) -> bool {
        self.interim.is_none()
    }

    /// Continues as the interim leader after the Lease expired at `expiry`, or returns `None` if that is not safe.
    pub fn into_interim(self, expiry: Timestamp) -> Option<Self> {
        let interim = self.quorum.begin_interim(&self.gateways, expiry)?;
        // The Revision reconciler does not run in an interim, so samples would pile up if the activities were kept.
        Some(Self { interim: Some(interim), activities: BTreeMap::new(), ..self })
    }

    pub fn is_interim_over(&self, now: Timestamp) -> bool {
        self.interim.as_ref().is_some_and(|interim| interim.is_over(&self.gateways, now))
    }

    pub fn record_quorum(&mut self, quorum: &BTreeSet<GatewayId>) {
        self.quorum.record(quorum);
    }

    pub fn quorum_change(&self) -> Option<&QuorumChange> {
        self.quorum.change()
    }

    pub fn set_gateways(
        &mut self,
        members: &BTreeMap<GatewayId, bool>,
        queue: &mut WorkQueue,
        now: Timestamp,
    ) {
        self.gateways.set_members(members, now);
        self.ledger.review(&self.gateways, self.quorum.earlier_interim_ends(), now);
        queue.invalidate([Dependency::Gateways]);
    }

    /// Applies the passing of time to the gateways' liveness, the quorum and the ledger.
    pub fn review(&mut self, queue: &mut WorkQueue, now: Timestamp) {
        let mut changed = self.gateways.review(now);
        changed |= self.quorum.review(&self.gateways, now);
        changed |= self.ledger.review(&self.gateways, self.quorum.earlier_interim_ends(), now);
        if changed {
            queue.invalidate([Dependency::Gateways]);
        }
    }

    pub fn on_report(
        &mut self,
        from: &GatewayId,
        mut peer_report: PeerReport,
        queue: &mut WorkQueue,
        now: Timestamp,
    ) {
        if self.interim.as_ref().is_some_and(|interim| interim.ignores(from, &peer_report)) {
            return;
        }
        if self.ledger.on_report(from, &peer_report, self.interim.as_ref(), now) {
            queue.invalidate([Dependency::Gateways]);
        }
        for (pool, report) in &peer_report.report.pools {
            if let Some(activity) = self.activities.get_mut(pool) {
                activity.history.on_report(report, peer_report.report.clock, now);
            }
        }
        let traffic = std::mem::take(&mut peer_report.report.traffic);
        let (dependencies, samples) = self.gateways.on_report(from, peer_report, now);
        if let Some(second) = self.gateways.reported_second(from) {
            self.requests.record(second, traffic, now);
        }
        queue.invalidate(dependencies);
        for (pool, sample) in samples {
            if let Some(activity) = self.activities.get_mut(&pool) {
                activity.history.traffic.record_load(sample.0, &sample.1, now);
                activity.samples.push(sample);
            }
        }
    }

    pub fn image_pulled(&mut self, instance: &EndpointId, now: Timestamp) {
        for activity in self.activities.values_mut() {
            activity.history.image_pulled(instance, now);
        }
    }

    pub fn on_busy_answer(&mut self, request: &BusyRequest, answer: BusyAnswer) {
        if let Some(activity) = self.activities.get_mut(&pool_id(&request.revision)) {
            activity.busy.on_answer(request, answer);
        }
    }

    pub fn on_fenced(&mut self, revision: &Key, queue: &mut WorkQueue) {
        self.groups.on_fenced(revision);
        self.enqueue_due(queue);
    }

    /// Queues the tasks that other tasks have made due.
    pub fn enqueue_due(&mut self, queue: &mut WorkQueue) {
        for task in self.groups.due.drain(..) {
            queue.add(task);
        }
    }

    pub fn restore_history(&mut self, stored: DayHistory, now: Timestamp) {
        if !std::mem::replace(&mut self.is_history_restored, true) {
            self.history.restore(stored, now);
        }
    }

    /// It is `None` until it has been restored, since storing it would erase the earlier leaders' part.
    pub fn history(&self) -> Option<&DayHistory> {
        self.is_history_restored.then_some(&self.history)
    }

    pub fn route_data(&self) -> RouteData<'_> {
        RouteData { requests: &self.requests, warnings: &self.warned }
    }

    pub fn overview(
        &self,
        store: &Store,
        routes: &BTreeMap<RouteId, Route>,
        query: &Query,
        now: Timestamp,
    ) -> Overview {
        let (gateways, silent_gateways) = self.gateways.count_alive_and_silent();
        let Self { activities, requests, history, warned: warnings, .. } = self;
        let live = LeaderData { gateways: &self.gateways, activities, requests, history, routes, warnings };
        let leader =
            Some(Leader { since: self.since, history_since: history.since(now), gateways, silent_gateways });
        Overview {
            at: now,
            leader,
            apps: overview::apps(store, Some(live), query, now),
            warnings: Vec::new(),
        }
    }

    pub fn due_grants(&mut self, now: Timestamp) -> Vec<(GatewayId, SlotGrant)> {
        self.ledger.due_grants(now)
    }

    pub fn reconcile(
        &mut self,
        reconciler: Reconciler,
        view: &View,
        key: &Key,
        config: &Config,
        events: &mut Vec<Event>,
    ) -> Vec<Action> {
        if !self.holds_lease() && reconciler != Reconciler::Slots {
            return Vec::new();
        }
        let mut warnings =
            reconciler.warns_about().map_or_else(Vec::new, |kind| warnings::warnings(view, kind, key));
        let actions = match reconciler {
            Reconciler::Service => service::reconcile(view, key),
            Reconciler::Configuration => configuration::reconcile(view, key),
            Reconciler::Retention => retention::reconcile(view, key, &self.gateways),
            Reconciler::Route => route::reconcile(
                view,
                key,
                &self.gateways,
                &self.activities,
                config.internal_service.as_ref(),
            ),
            Reconciler::Mapping => domain_mapping::reconcile(view, key, &self.gateways),
            Reconciler::Claim => claim_release::release_unused(view, key),
            Reconciler::KubeService => {
                let (mut actions, own) = existing::reconcile(view, key);
                if let Some(deletion) = gateway_api::address::release_unused(view, key) {
                    actions.push(deletion);
                }
                warnings.extend(own);
                actions
            }
            Reconciler::Ingress => {
                let (actions, own) = ingress::reconcile(view, key);
                warnings.extend(own);
                actions
            }
            Reconciler::GatewayClass => Vec::from_iter(gateway_api::class::reconcile(view, key)),
            Reconciler::Gateway => gateway_api::gateway::reconcile(view, key),
            Reconciler::ListenerSet => Vec::from_iter(gateway_api::listener_set::reconcile(view, key)),
            Reconciler::HttpRoute => route_status::reconcile::<HttpMatch>(view, key, &self.gateways),
            Reconciler::GrpcRoute => route_status::reconcile::<GrpcMatch>(view, key, &self.gateways),
            Reconciler::TcpRoute => route_status::reconcile::<TcpMatch>(view, key, &self.gateways),
            Reconciler::TlsRoute => route_status::reconcile::<TlsMatch>(view, key, &self.gateways),
            Reconciler::BackendTls => Vec::from_iter(gateway_api::backend_tls::reconcile(view, key)),
            Reconciler::Plugin => Vec::from_iter(plugins::reconcile(view, key)),
            Reconciler::Revision => {
                existing::redirect_writes(view, key, self.reconcile_revision(view, key, events))
            }
            Reconciler::CapacityGroup => {
                self.groups.reconcile(view, &key.name);
                Vec::new()
            }
            Reconciler::Slots => {
                let (interim, earlier_interim_ends) =
                    (self.interim.as_ref(), self.quorum.earlier_interim_ends());
                self.ledger.reconcile(view, key, &self.gateways, interim, earlier_interim_ends);
                Vec::new()
            }
            // The rest do not depend on leading, and `Engine::run` dispatches them itself.
            _ => Vec::new(),
        };
        self.warn((reconciler, key.clone()), warnings, events);
        actions
    }

    /// Emits the warnings that the task's previous run did not have.
    pub fn warn(&mut self, task: Task, warnings: Vec<Event>, events: &mut Vec<Event>) {
        let before = self.warned.remove(&task).unwrap_or_default();
        if !warnings.is_empty() {
            self.warned.insert(task, warnings.iter().map(|warning| warning.message.clone()).collect());
        }
        events.extend(warnings.into_iter().filter(|warning| !before.contains(&warning.message)));
    }

    fn reconcile_revision(&mut self, view: &View, key: &Key, events: &mut Vec<Event>) -> Vec<Action> {
        let pool = pool_id(key);
        let Some(revision) = view.get::<Revision>(key).filter(|_| view.workload(key).is_some()) else {
            if self.activities.remove(&pool).is_some_and(|activity| activity.history.is_saving()) {
                self.history.stop_saving(key, view.now);
            }
            let activity = &mut Activity::default();
            return revision::reconcile(view, key, &self.gateways, &mut self.groups, activity, events);
        };
        let activity = self.activities.entry(pool).or_default();
        let was_saving = activity.history.is_saving();
        let actions = revision::reconcile(view, key, &self.gateways, &mut self.groups, activity, events);
        let app = || Key::new(&key.namespace, lookup::app_name(revision));
        match (was_saving, activity.history.is_saving()) {
            (false, true) => self.history.fall_asleep(&app(), &key.name, view.now),
            (true, false) => self.history.stop_saving(key, view.now),
            _ => {}
        }
        for start in activity.history.finished.drain(..) {
            self.history.add_cold_start(&app(), &key.name, &start, view.now);
            self.cold_starts.push((key.clone(), start));
        }
        self.busy_requests.append(&mut activity.busy.requests);
        actions
    }
}
