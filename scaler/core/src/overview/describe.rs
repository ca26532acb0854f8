//! Builds the description of each app from the store and, on the leader, from its live data.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{CLOSED, Key, Kind, KubeService, Object, Revision, Route, STOPPED, Service, Status, keys};
use tidegate_proto::PoolId;

use super::types::{App, AppKind, AppRevision, Overview, Query, Reason, State};
use super::{address, revision};
use crate::apps::wake_with::{self, DEPENDENCIES_READY};
use crate::engine::{Index, Store, View};
use crate::indexer::indexes_for;
use crate::model::pool_id;
use crate::object::conditions::{ConditionState, HasStatus, PAGES_READY, READY};
use crate::object::metadata::controller;
use crate::replicas::GatewayReplicas;
use crate::revision::Activity;
use crate::{existing, rollout};

/// What only the leader knows.
#[derive(Clone, Copy)]
pub(crate) struct LeaderData<'a> {
    pub gateways: &'a GatewayReplicas,
    pub activities: &'a BTreeMap<PoolId, Box<Activity>>,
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
            let describer = Describer { view: View::new(store, now), live, key, app };
            if kind == AppKind::KubernetesService {
                describer.describe_scaled()
            } else {
                describer.describe()
            }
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
}

impl Describer<'_> {
    fn describe(mut self) -> App {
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
        self.app.reasons.extend(rollouts.into_iter().map(|text| Reason::new("Rollout", text)));
        if let Some(text) = route.and_then(|route| rollout::explain_rollback(route)) {
            self.app.reasons.push(Reason::new("RolledBackByHand", text));
        }
        self.app
    }

    fn describe_scaled(mut self) -> App {
        let Some(service) = self.view.get::<KubeService>(self.key) else { return self.app };
        let virtual_revision = self.view.get::<Revision>(&scaled::virtual_revision(self.key));
        let Some((virtual_revision, target)) = virtual_revision.zip(ScaleTarget::current(service)) else {
            let text =
                format!("Its {} is not like deployment/NAME or RESOURCE.GROUP/NAME.", keys::SCALE_TARGET);
            return App {
                state: State::Failing,
                reasons: vec![Reason::new("InvalidSpec", text)],
                ..self.app
            };
        };
        let public = address::public(&self.view, self.key);
        self.app.cluster_local = public.is_none();
        self.app.url = public.or_else(|| address::inside(&self.view, service));
        let workload =
            AppRevision { name: target.to_string(), percent: 100, ..self.explain(virtual_revision) };
        self.app.revisions.push(workload);
        self.app.state = self.state(virtual_revision.common(), false);
        if let Some(status) = virtual_revision.common() {
            self.add_conditions(status);
        }
        self.app
    }

    fn add_route(&mut self, route: &Route) {
        let Some(status) = &route.status else { return };
        self.app.url.clone_from(&status.url);
        self.app.cluster_local = status.address.as_ref().is_some_and(|inside| inside.url == status.url);
        for target in &status.traffic {
            let named =
                target.revision_name.as_ref().and_then(|name| self.view.sibling::<Revision>(self.key, name));
            let Some(revision) = named else { continue };
            let index = self.position(revision).unwrap_or(self.app.revisions.len());
            if index == self.app.revisions.len() {
                let explained = self.explain(revision);
                self.app.revisions.push(explained);
            }
            let listed = &mut self.app.revisions[index];
            listed.percent += target.percent.unwrap_or(0).clamp(0, 100) as u32;
            if let Some(tag) = &target.tag {
                listed.tags.push(tag.clone());
            }
        }
    }

    /// Adds the Revisions that the Route does not name, if they have pods or are the newest. The others only add to
    /// the saved pod time.
    fn add_own_revisions(&mut self, service: &Service) {
        let newest = service.status.as_ref().and_then(|status| status.latest_created_revision_name.as_ref());
        for revision in self.view.by_index::<Revision>(Index::RevisionsByConfiguration(self.key.clone())) {
            let key = Key::from_meta(&revision.metadata);
            let has_pods = revision
                .status
                .as_ref()
                .is_some_and(|status| status.actual_replicas.max(status.desired_replicas) > Some(0));
            if self.position(revision).is_some() {
                continue;
            } else if has_pods || newest == Some(&key.name) {
                let explained = self.explain(revision);
                self.app.revisions.push(explained);
            } else if let Some((_, activity)) = self.leader_data_for(&key) {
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
                (DEPENDENCIES_READY | PAGES_READY, _) if state.is_failed() => state.message,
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
        let explained = revision::explain(
            &self.view,
            revision,
            self.leader_data_for(&Key::from_meta(&revision.metadata)),
        );
        self.app.saved_pod_seconds += explained.saved_pod_seconds;
        explained
    }

    fn leader_data_for(&self, revision: &Key) -> Option<(&GatewayReplicas, &Activity)> {
        self.live.and_then(|live| Some((live.gateways, live.activities.get(&pool_id(revision))?.as_ref())))
    }

    fn position(&self, revision: &Revision) -> Option<usize> {
        self.app.revisions.iter().position(|listed| Some(&listed.name) == revision.metadata.name.as_ref())
    }
}
