//! What a scaler knows and does only while it leads, or is the interim leader after its Lease has run out.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tidegate_api::gateway::{GrpcMatch, HttpMatch};
use tidegate_api::{Key, Revision};
use tidegate_proto::{EndpointId, PoolId};

use super::config::Config;
use super::{claim_release, warnings};
use crate::engine::{Agenda, Planner, Task, Topic, View, World};
use crate::gateway_api;
use crate::knative::{configuration, domain_mapping, retention, route, service};
use crate::model::{Action, Bulletin, Directive, GatewayId, Notice, pool_id};
use crate::overview::{self, Leader, Live, Overview, Query};
use crate::replicas::{Fleet, Interim, Ledger, Quorum, QuorumChange, Unlisted};
use crate::revision::{self, Activity, ColdStart};
use crate::{existing, ingress};

#[derive(Debug)]
pub(super) struct Lead {
    fleet: Fleet,
    ledger: Ledger,
    quorum: Quorum,
    /// Set once the Lease has run out. From then on it only grants slots.
    interim: Option<Interim>,
    activities: BTreeMap<PoolId, Activity>,
    /// The warnings that each planner gave last time, which are not given again.
    warned: BTreeMap<Task, Vec<String>>,
    since: Timestamp,
    /// Those that have ended since the last step, each with its Revision.
    pub cold_starts: Vec<(Key, ColdStart)>,
}

impl Lead {
    pub fn new(
        config: &Config,
        gateways: &BTreeMap<GatewayId, bool>,
        unlisted: &Unlisted,
        quorum: &BTreeSet<GatewayId>,
        now: Timestamp,
    ) -> Self {
        let fleet = Fleet::new(gateways, unlisted, config.alone, now);
        Self {
            ledger: Ledger::new(fleet.ids(), now),
            fleet,
            quorum: Quorum::new(&config.gateway, quorum, now),
            interim: None,
            activities: BTreeMap::new(),
            since: now,
            cold_starts: Vec::new(),
            warned: BTreeMap::new(),
        }
    }

    pub fn unlisted(&self) -> Unlisted {
        self.fleet.unlisted()
    }

    pub fn holds_lease(&self) -> bool {
        self.interim.is_none()
    }

    /// Goes on as the interim leader after a Lease that ran out at `expiry`, if that is safe.
    pub fn into_interim(self, expiry: Timestamp) -> Option<Self> {
        let interim = self.quorum.begin_interim(&self.fleet, expiry)?;
        // No planner takes samples out of the activities in an interim, so they would grow without bound.
        Some(Self { interim: Some(interim), activities: BTreeMap::new(), ..self })
    }

    pub fn is_interim_over(&self, now: Timestamp) -> bool {
        self.interim.as_ref().is_some_and(|interim| interim.is_over(&self.fleet, now))
    }

    pub fn record_quorum(&mut self, quorum: &BTreeSet<GatewayId>) {
        self.quorum.record(quorum);
    }

    pub fn quorum_change(&self) -> Option<&QuorumChange> {
        self.quorum.change()
    }

    pub fn set_gateways(
        &mut self,
        gateways: &BTreeMap<GatewayId, bool>,
        agenda: &mut Agenda,
        now: Timestamp,
    ) {
        self.fleet.set_members(gateways, now);
        self.ledger.review(&self.fleet, self.quorum.earlier_interim_ends(), now);
        agenda.touch([Topic::Fleet]);
    }

    pub fn review(&mut self, agenda: &mut Agenda, now: Timestamp) {
        let mut changed = self.fleet.review(now);
        changed |= self.quorum.review(&self.fleet, now);
        changed |= self.ledger.review(&self.fleet, self.quorum.earlier_interim_ends(), now);
        if changed {
            agenda.touch([Topic::Fleet]);
        }
    }

    pub fn hear(&mut self, from: &GatewayId, bulletin: Bulletin, agenda: &mut Agenda, now: Timestamp) {
        if self.interim.as_ref().is_some_and(|interim| interim.ignores(from, &bulletin)) {
            return;
        }
        agenda.touch(self.ledger.hear(from, &bulletin, self.interim.as_ref(), now).then_some(Topic::Fleet));
        for (pool, report) in &bulletin.report.pools {
            if let Some(activity) = self.activities.get_mut(pool) {
                activity.diary.hear(report, bulletin.report.clock, now);
            }
        }
        let (topics, samples) = self.fleet.hear(from, bulletin, now);
        agenda.touch(topics);
        for (pool, sample) in samples {
            if let Some(activity) = self.activities.get_mut(&pool) {
                activity.diary.traffic.count(sample.0, &sample.1, now);
                activity.samples.push(sample);
            }
        }
    }

    pub fn image_pulled(&mut self, instance: &EndpointId, now: Timestamp) {
        self.activities.values_mut().for_each(|activity| activity.diary.image_pulled(instance, now));
    }

    pub fn overview(&self, world: &World, query: &Query, now: Timestamp) -> Overview {
        let (gateways, silent_gateways) = self.fleet.census();
        let live = Live { fleet: &self.fleet, activities: &self.activities };
        let leader = Some(Leader { since: self.since, gateways, silent_gateways });
        Overview {
            at: now,
            leader,
            apps: overview::apps(world, Some(live), query, now),
            warnings: Vec::new(),
        }
    }

    pub fn directives(&mut self, now: Timestamp) -> Vec<(GatewayId, Directive)> {
        self.ledger.directives(now)
    }

    pub fn plan(
        &mut self,
        planner: Planner,
        view: &View,
        key: &Key,
        config: &Config,
        notices: &mut Vec<Notice>,
    ) -> Vec<Action> {
        if !self.holds_lease() && planner != Planner::Slots {
            return Vec::new();
        }
        let mut warnings =
            planner.reports_on().map_or_else(Vec::new, |kind| warnings::warnings(view, kind, key));
        let actions = match planner {
            Planner::Service => service::plan(view, key),
            Planner::Configuration => configuration::plan(view, key),
            Planner::Retention => retention::plan(view, key, &self.fleet),
            Planner::Route => {
                route::plan(view, key, &self.fleet, &self.activities, config.internal_service.as_ref())
            }
            Planner::Mapping => domain_mapping::plan(view, key, &self.fleet),
            Planner::Claim => claim_release::plan_release(view, key),
            Planner::KubeService => {
                let (mut actions, own) = existing::plan(view, key);
                actions.extend(gateway_api::address::plan_release(view, key));
                warnings.extend(own);
                actions
            }
            Planner::Ingress => {
                let (actions, own) = ingress::plan(view, key);
                warnings.extend(own);
                actions
            }
            Planner::GatewayClass => Vec::from_iter(gateway_api::class::plan(view, key)),
            Planner::Gateway => gateway_api::gateway::plan(view, key),
            Planner::HttpRoute => Vec::from_iter(gateway_api::route::plan::<HttpMatch>(view, key)),
            Planner::GrpcRoute => Vec::from_iter(gateway_api::route::plan::<GrpcMatch>(view, key)),
            Planner::BackendTls => Vec::from_iter(gateway_api::backend_tls::plan(view, key)),
            Planner::Revision => existing::translate(view, key, self.plan_revision(view, key, notices)),
            Planner::Slots => {
                let (interim, earlier_interim_ends) =
                    (self.interim.as_ref(), self.quorum.earlier_interim_ends());
                self.ledger.plan(view, key, &self.fleet, interim, earlier_interim_ends);
                Vec::new()
            }
            // Every scaler runs the others.
            _ => Vec::new(),
        };
        self.warn((planner, key.clone()), warnings, notices);
        actions
    }

    fn warn(&mut self, task: Task, warnings: Vec<Notice>, notices: &mut Vec<Notice>) {
        let before = self.warned.remove(&task).unwrap_or_default();
        if !warnings.is_empty() {
            self.warned.insert(task, warnings.iter().map(|it| it.message.clone()).collect());
        }
        notices.extend(warnings.into_iter().filter(|it| !before.contains(&it.message)));
    }

    fn plan_revision(&mut self, view: &View, key: &Key, notices: &mut Vec<Notice>) -> Vec<Action> {
        let pool = pool_id(key);
        if view.get::<Revision>(key).is_none() || view.workload(key).is_none() {
            self.activities.remove(&pool);
            return revision::plan(view, key, &self.fleet, &mut Activity::default(), notices);
        }
        let activity = self.activities.entry(pool).or_default();
        let actions = revision::plan(view, key, &self.fleet, activity, notices);
        self.cold_starts.extend(activity.diary.finished.drain(..).map(|start| (key.clone(), start)));
        actions
    }
}
