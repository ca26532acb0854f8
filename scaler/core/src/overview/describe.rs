//! Builds the description of each app from the store and, on the leader, from its live data.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{CLOSED, Key, Kind, KubeService, Object, Revision, Route, STOPPED, Service, Status, keys};
use tidegate_proto::{PoolId, RouteId, Target};

use super::last_day::DayHistory;
use super::sleep::ASLEEP;
use super::traffic::RecentRequests;
use super::types::{App, AppKind, AppRevision, Overview, Query, Reason, State};
use super::{address, faults, revision};
use crate::apps::lookup;
use crate::apps::wake_with::{self, DEPENDENCIES_READY};
use crate::engine::{Index, Reconciler, Store, Task, View};
use crate::indexer::indexes_for;
use crate::knative::route_rules::Splits;
use crate::model::{pool_id, revision_of};
use crate::object::conditions::{
    ACCESS_READY, CERTIFICATE_READY, ConditionState, HasStatus, PAGES_READY, READY,
};
use crate::object::metadata::controller;
use crate::recent_counts::RecentCounts;
use crate::replicas::GatewayReplicas;
use crate::revision::Activity;
use crate::routing::blocked::ROUTE_BLOCKED;
use crate::{existing, rollout};

/// What only the leader knows.
#[derive(Clone, Copy)]
pub(crate) struct LeaderData<'a> {
    pub gateways: &'a GatewayReplicas,
    pub activities: &'a BTreeMap<PoolId, Box<Activity>>,
    pub requests: &'a RecentRequests,
    pub history: &'a DayHistory,
    /// As they are sent to its gateway.
    pub routes: &'a BTreeMap<RouteId, tidegate_proto::Route>,
    /// The warnings of each task's last run.
    pub warnings: &'a BTreeMap<Task, Vec<String>>,
}

impl Overview {
    /// An overview from stored objects alone. It has states, splits and pods, but no request figures.
    pub fn from_objects(objects: impl IntoIterator<Item = Object>, now: Timestamp) -> Self {
        let mut store = Store::new(indexes_for);
        for object in objects
            .into_iter()
            .flat_map(|object| [existing::virtual_revision(&object), Some(object)])
            .flatten()
        {
            store.set(object.kind(), &object.key(), Some(object));
        }
        Self { at: now, apps: apps(&store, None, &Query::default(), now), ..Self::default() }
    }
}

impl AppKind {
    /// The kind of app that an object is, if it is one.
    pub fn from_meta(kind: Kind, meta: &ObjectMeta) -> Option<Self> {
        match kind {
            Kind::Service => Some(Self::Service),
            Kind::Route if controller(meta, Kind::Service).is_none() => Some(Self::Route),
            Kind::KubeService => keys::annotation(meta, keys::SCALE_TARGET).map(|_| Self::KubernetesService),
            _ => None,
        }
    }
}

pub(crate) fn apps(store: &Store, live: Option<LeaderData>, query: &Query, now: Timestamp) -> Vec<App> {
    let apps = store.keys().filter_map(|(kind, key)| {
        let meta = store.get(kind, key)?.meta();
        let (kind, uid) = (AppKind::from_meta(kind, meta)?, meta.uid.clone().unwrap_or_default());
        query.uids.as_ref().is_none_or(|uids| uids.contains(&uid)).then(|| {
            let Key { namespace, name } = key.clone();
            let app = App { kind, namespace, name, uid, ..App::default() };
            let mut describer = Describer { view: View::new(store, now), live, key, app, counts: Vec::new() };
            if kind == AppKind::KubernetesService {
                describer.describe_scaled();
            } else {
                describer.describe();
            }
            describer.finish()
        })
    });
    let mut apps: Vec<_> = apps.collect();
    apps.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    apps
}

struct Describer<'a> {
    view: View<'a>,
    live: Option<LeaderData<'a>>,
    key: &'a Key,
    app: App,
    /// The parts of the app's requests.
    counts: Vec<&'a RecentCounts>,
}

impl<'a> Describer<'a> {
    fn finish(mut self) -> App {
        let Some(live) = self.live else { return self.app };
        self.counts.extend(live.requests.refusals(self.key, ""));
        (self.app.requests, self.app.errors) = RecentCounts::sum(self.counts, self.view.now);
        if self.app.kind != AppKind::Route {
            self.app.last_day = live.history.totals(self.key, None, self.view.now);
        }
        self.app
    }

    fn describe(&mut self) {
        let route = self.view.get::<Route>(self.key);
        let service = self.view.get::<Service>(self.key).filter(|_| self.app.kind == AppKind::Service);
        if let Some(route) = route {
            self.add_route(route);
        }
        if let Some(service) = service {
            self.add_own_revisions(service);
        }
        let status = service.map_or_else(|| route?.common(), |service| service.common());
        let rollouts = route.map(|route| rollout::explain(&self.view, route)).unwrap_or_default();
        self.app.state = self.state(status, !rollouts.is_empty());
        if let Some(status) = status {
            self.add_conditions(status);
        }
        self.add_blocking_faults(status);
        self.app.reasons.extend(rollouts.into_iter().map(|text| Reason::new("Rollout", text)));
        if let Some(text) = route.and_then(|route| rollout::explain_rollback(route)) {
            self.app.reasons.push(Reason::new("RolledBackByHand", text));
        }
    }

    fn describe_scaled(&mut self) {
        let Some(service) = self.view.get::<KubeService>(self.key) else { return };
        let virtual_revision = self.view.get::<Revision>(&scaled::virtual_revision(self.key));
        let Some((virtual_revision, target)) = virtual_revision.zip(ScaleTarget::current(service)) else {
            let text =
                format!("Its {} is not like deployment/NAME or RESOURCE.GROUP/NAME.", keys::SCALE_TARGET);
            self.app.state = State::Failing;
            return self.app.reasons.push(Reason::new("InvalidSpec", text));
        };
        let public = self.live.and_then(|live| address::public(&self.view, live.routes, self.key));
        self.app.cluster_local = public.is_none();
        self.app.url = public.or_else(|| address::inside(&self.view, service));
        let workload =
            AppRevision { name: target.to_string(), percent: 100, ..self.explain(virtual_revision) };
        self.app.revisions.push(workload);
        self.app.state = self.state(virtual_revision.common(), false);
        if let Some(status) = virtual_revision.common() {
            self.add_conditions(status);
        }
        self.add_blocking_faults(None);
    }

    fn add_route(&mut self, route: &Route) {
        let Some(status) = &route.status else { return };
        self.app.url.clone_from(&status.url);
        self.app.cluster_local = status.address.as_ref().is_some_and(|inside| inside.url == status.url);
        for target in &status.traffic {
            let named =
                target.revision_name.as_ref().and_then(|name| self.view.sibling::<Revision>(self.key, name));
            let Some(revision) = named else { continue };
            let listed = self.list(revision);
            listed.percent += target.percent.unwrap_or(0).clamp(0, 100) as u32;
            if let Some(tag) = &target.tag {
                listed.tags.push(tag.clone());
            }
        }
        let served = Splits::new(&self.view, route).map(|splits| splits.served()).unwrap_or_default();
        if !served.is_empty() {
            self.set_shares(&served);
        }
    }

    /// Replaces the configured shares, which differ from those that are served while a Revision or the app is stopped.
    fn set_shares(&mut self, served: &[Target]) {
        for listed in &mut self.app.revisions {
            listed.percent = 0;
        }
        let total: u32 = served.iter().map(|target| target.weight).sum();
        let (mut weight_so_far, mut percent_so_far) = (0, 0);
        for Target { pool, weight } in served {
            // Rounding the running total makes the shares add up to 100.
            weight_so_far += weight;
            let percent = (weight_so_far * 100 + total / 2) / total.max(1) - percent_so_far;
            percent_so_far += percent;
            if let Some(revision) = revision_of(pool).and_then(|key| self.view.get::<Revision>(&key)) {
                self.list(revision).percent = percent;
            }
        }
    }

    /// A Revision's entry in the app, which is added if it has none yet.
    fn list(&mut self, revision: &Revision) -> &mut AppRevision {
        let index = self.position(revision).unwrap_or(self.app.revisions.len());
        if index == self.app.revisions.len() {
            let explained = self.explain(revision);
            self.app.revisions.push(explained);
        }
        &mut self.app.revisions[index]
    }

    /// Adds the Revisions that the Route does not name, if they have pods or are the newest. The others only add to
    /// the requests and the saved pod time.
    fn add_own_revisions(&mut self, service: &Service) {
        let newest = service.status.as_ref().and_then(|status| status.latest_created_revision_name.as_ref());
        for revision in self.view.by_index::<Revision>(Index::RevisionsByConfiguration(self.key.clone())) {
            let key = Key::from_meta(&revision.metadata);
            let has_pods = revision
                .status
                .as_ref()
                .is_some_and(|status| status.actual_replicas.max(status.desired_replicas) > Some(0));
            if has_pods || newest == Some(&key.name) || self.position(revision).is_some() {
                self.list(revision);
            } else if let Some((_, activity)) = self.leader_data_for(&key) {
                self.counts.extend(self.counts_of(revision));
                self.app.saved_pod_seconds += activity.history.saved(self.view.now).as_secs_f64();
            }
        }
        for revision in &mut self.app.revisions {
            revision.newest = newest == Some(&revision.name);
        }
    }

    fn add_conditions(&mut self, status: &Status) {
        let mut reasons: Vec<Reason> = Vec::new();
        for condition in &status.conditions {
            let state = ConditionState::from(condition);
            let text = match (condition.type_.as_str(), condition.reason.as_str()) {
                (STOPPED, CLOSED) => format!("It is outside its opening hours. {}", state.message),
                (STOPPED, _) => "It was stopped by hand, and stays so until `tidegate resume`.".into(),
                (READY, _) if state.is_failed() || self.app.revisions.is_empty() => state.message,
                (CERTIFICATE_READY | DEPENDENCIES_READY | PAGES_READY, _) if state.is_failed() => {
                    state.message
                }
                (DEPENDENCIES_READY, _) if wake_with::has_stopped_dependency(&state) => state.message,
                _ => continue,
            };
            // A Service's condition repeats the failure of its Revision, which is already shown under that Revision.
            let repeats = |reason: &Reason| !reason.text.is_empty() && text.ends_with(&reason.text);
            let of_revisions = self.app.revisions.iter().flat_map(|revision| &revision.reasons);
            if !text.is_empty() && !of_revisions.chain(&reasons).any(repeats) {
                let is_manual = condition.type_ == STOPPED && condition.reason != CLOSED;
                reasons.push(Reason::new(if is_manual { STOPPED } else { &condition.reason }, text));
            }
        }
        self.app.reasons = reasons;
    }

    /// An app whose route is blocked is failing, however well its pods are.
    fn add_blocking_faults(&mut self, status: Option<&Status>) {
        let mut causes = BTreeSet::new();
        if let Some(live) = self.live {
            causes.extend(faults::blocking(&self.view, self.key));
            // The default plugins are added as a route is translated.
            let translation = (Reconciler::TranslateRoute, self.key.clone());
            causes.extend(live.warnings.get(&translation).cloned().unwrap_or_default());
        } else if let access = ConditionState::stored(status, ACCESS_READY)
            && access.is_failed()
        {
            causes.insert(access.message);
        }
        if causes.is_empty() {
            return;
        }
        if !matches!(self.app.state, State::Stopped | State::Closed) {
            self.app.state = State::Failing;
        }
        for revision in &mut self.app.revisions {
            revision.reasons.retain(|reason| reason.kind != ASLEEP);
        }
        self.app.reasons.extend(causes.into_iter().map(|cause| Reason::new(ROUTE_BLOCKED, cause)));
    }

    fn state(&self, status: Option<&Status>, rolls_out: bool) -> State {
        let of_revisions = self
            .app
            .revisions
            .iter()
            .filter(|revision| revision.percent > 0 || revision.state != State::Failing);
        match status.and_then(|status| status.condition(STOPPED)) {
            Some(stopped) if stopped.reason == CLOSED => State::Closed,
            Some(_) => State::Stopped,
            None if ConditionState::stored(status, READY).is_failed() => State::Failing,
            None if rolls_out => State::RollingOut,
            None => of_revisions.map(|revision| revision.state).min().unwrap_or(State::Starting),
        }
    }

    fn explain(&mut self, revision: &Revision) -> AppRevision {
        let (key, now) = (Key::from_meta(&revision.metadata), self.view.now);
        let mut explained = revision::explain(&self.view, revision, self.leader_data_for(&key));
        self.app.saved_pod_seconds += explained.saved_pod_seconds;
        let Some(live) = self.live else { return explained };

        let counts = self.counts_of(revision);
        self.counts.extend(&counts);
        let owner = Key::new(&key.namespace, lookup::app_name(revision));
        // A Kubernetes Service has only this workload, so all its refusals are the workload's.
        let of_workload =
            live.requests.refusals(&owner, "").filter(|_| scaled::owning_service(&key).is_some());
        (explained.requests, explained.errors) =
            RecentCounts::sum(counts.into_iter().chain(of_workload), now);
        explained.cold_start =
            explained.cold_start.or_else(|| live.history.last_start(&owner, &key.name).cloned());
        if self.app.kind == AppKind::Route {
            let own = live.history.totals(&owner, Some(&key.name), now);
            self.app.last_day.saved_pod_seconds += own.saved_pod_seconds;
            self.app.last_day.cold_starts = self.app.last_day.cold_starts.saturating_add(own.cold_starts);
        }
        explained
    }

    /// The requests that have come to a Revision's queue, and those that the gateways refused for it.
    fn counts_of(&self, revision: &Revision) -> Vec<&'a RecentCounts> {
        let key = Key::from_meta(&revision.metadata);
        let queued = self.leader_data_for(&key).map(|(_, activity)| &activity.history.traffic.counts);
        let owner = Key::new(&key.namespace, lookup::app_name(revision));
        queued
            .into_iter()
            .chain(self.live.and_then(|live| live.requests.refusals(&owner, &key.name)))
            .collect()
    }

    fn leader_data_for(&self, revision: &Key) -> Option<(&'a GatewayReplicas, &'a Activity)> {
        self.live.and_then(|live| Some((live.gateways, live.activities.get(&pool_id(revision))?.as_ref())))
    }

    fn position(&self, revision: &Revision) -> Option<usize> {
        self.app.revisions.iter().position(|listed| Some(&listed.name) == revision.metadata.name.as_ref())
    }
}
