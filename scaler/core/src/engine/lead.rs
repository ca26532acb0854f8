//! What a scaler knows and does only while it leads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidegate_api::gateway::{GrpcMatch, HttpMatch};
use tidegate_api::{Key, Revision};
use tidegate_proto::PoolId;

use super::Config;
use super::agenda::{Agenda, Planner, Task};
use crate::feed::pool_id;
use crate::fleet::{Fleet, Ledger, Unlisted};
use crate::objects::{configuration, mapping, retention, route, service};
use crate::revision::{self, Activity};
use crate::view::{Topic, View};
use crate::{Action, Bulletin, Directive, GatewayId, Notice, claims, gateways, ingress, scaled};

#[derive(Debug)]
pub(super) struct Lead {
    fleet: Fleet,
    ledger: Ledger,
    activities: BTreeMap<PoolId, Activity>,
    /// The warnings that each planner gave last time, which are not given again.
    warned: BTreeMap<Task, Vec<String>>,
}

impl Lead {
    pub fn new(
        config: &Config,
        gateways: &BTreeMap<GatewayId, bool>,
        unlisted: &Unlisted,
        now: Timestamp,
    ) -> Self {
        let fleet = Fleet::new(gateways, unlisted, config.alone, now);
        Self {
            ledger: Ledger::new(fleet.ids(), now),
            fleet,
            activities: BTreeMap::new(),
            warned: BTreeMap::new(),
        }
    }

    pub fn unlisted(&self) -> Unlisted {
        self.fleet.unlisted()
    }

    pub fn set_gateways(
        &mut self,
        gateways: &BTreeMap<GatewayId, bool>,
        agenda: &mut Agenda,
        now: Timestamp,
    ) {
        self.fleet.set_members(gateways, now);
        self.ledger.review(&self.fleet);
        agenda.touch([Topic::Fleet]);
    }

    pub fn review(&mut self, agenda: &mut Agenda, now: Timestamp) {
        if self.fleet.review(now) {
            self.ledger.review(&self.fleet);
            agenda.touch([Topic::Fleet]);
        }
    }

    pub fn hear(&mut self, from: &GatewayId, bulletin: Bulletin, agenda: &mut Agenda, now: Timestamp) {
        agenda.touch(self.ledger.hear(from, &bulletin).then_some(Topic::Fleet));
        let (topics, samples) = self.fleet.hear(from, bulletin, now);
        agenda.touch(topics);
        for (pool, sample) in samples {
            if let Some(activity) = self.activities.get_mut(&pool) {
                activity.samples.push(sample);
            }
        }
    }

    pub fn directives(&mut self) -> Vec<(GatewayId, Directive)> {
        self.ledger.directives()
    }

    pub fn plan(
        &mut self,
        planner: Planner,
        view: &View,
        key: &Key,
        config: &Config,
        notices: &mut Vec<Notice>,
    ) -> Vec<Action> {
        match planner {
            Planner::Service => service::plan(view, key),
            Planner::Configuration => configuration::plan(view, key),
            Planner::Retention => retention::plan(view, key, &self.fleet),
            Planner::Route => {
                route::plan(view, key, &self.fleet, &self.activities, config.internal_service.as_ref())
            }
            Planner::Mapping => mapping::plan(view, key, &self.fleet),
            Planner::Claim => claims::plan_release(view, key),
            Planner::KubeService => {
                let (mut actions, warnings) = scaled::plan(view, key);
                actions.extend(gateways::address::plan_release(view, key));
                self.warn((planner, key.clone()), warnings, notices);
                actions
            }
            Planner::Ingress => {
                let (actions, warnings) = ingress::plan(view, key);
                self.warn((planner, key.clone()), warnings, notices);
                actions
            }
            Planner::GatewayClass => Vec::from_iter(gateways::class::plan(view, key)),
            Planner::Gateway => gateways::gateway::plan(view, key),
            Planner::HttpRoute => Vec::from_iter(gateways::route::plan::<HttpMatch>(view, key)),
            Planner::GrpcRoute => Vec::from_iter(gateways::route::plan::<GrpcMatch>(view, key)),
            Planner::BackendTls => Vec::from_iter(gateways::backend_tls::plan(view, key)),
            Planner::Revision => scaled::translate(view, key, self.plan_revision(view, key, notices)),
            Planner::Slots => {
                self.ledger.plan(view, key, &self.fleet);
                Vec::new()
            }
            // Every scaler runs the others.
            _ => Vec::new(),
        }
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
        revision::plan(view, key, &self.fleet, self.activities.entry(pool).or_default(), notices)
    }
}
