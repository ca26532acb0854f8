//! The state machine that drivers run: it keeps the world, and runs the planners when they are due.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::gateway::{GrpcMatch, HttpMatch};
use tidegate_api::{Key, Kind, Object, Source};
use tidegate_proto::Update;

use super::config::Config;
use super::events;
use super::leader::Lead;
use crate::engine::{Agenda, Lanes, Planner, Task, Topic, View, World};
use crate::existing;
use crate::gateway_api::gateway::differs_only_in_status;
use crate::indexer::links_of;
use crate::model::{Action, Bulletin, Directive, GatewayId, Message, Notice, Observation, Write};
use crate::overview::{Overview, Query};
use crate::replicas::{QuorumChange, Unlisted};
use crate::revision::ColdStart;
use crate::time::elapsed;
use crate::translate::Feed;

/// How soon a planner that panicked is tried again.
const RETRY_AFTER_PANIC: Duration = Duration::from_secs(10);

/// How long a gateway's first table waits for the certificates and passwords that it needs.
const SOURCES_TAKE: Duration = Duration::from_secs(5);

/// How many Ingresses and Gateway API objects one step plans. The rest are left to the next steps, so that a wake
/// can come in between.
pub(super) const BULK_TASKS_PER_STEP: usize = 16;
/// A large object counts as one more task for each so many bytes of its rules.
const BYTES_PER_TASK: usize = 16 << 10;
/// After this long with tasks left over, a step runs them all, so that endless changes starve none.
pub(super) const MAX_BACKLOG_AGE: Duration = Duration::from_secs(10);

/// What a driver is to do after a step.
#[derive(Debug, Default)]
pub struct Output {
    /// For the back end.
    pub writes: Vec<Write>,
    /// The sources that the back end is to observe from now on, if they have changed.
    pub sources: Option<BTreeSet<Source>>,
    /// For the objects' owners.
    pub notices: Vec<Notice>,
    /// For the log: faults in what the settings refer to.
    pub complaints: Vec<String>,
    /// For this scaler's gateway.
    pub update: Option<Update>,
    /// For the leader, in order, if that is another scaler.
    pub bulletins: Vec<Bulletin>,
    /// For other scalers.
    pub directives: Vec<(GatewayId, Directive)>,
    /// The cold starts that have ended, each with its Revision.
    pub cold_starts: Vec<(Key, ColdStart)>,
    /// Objects whose planner panicked, which is a bug. All others were planned as usual.
    pub panicked: Vec<Key>,
}

/// One scaler's decisions. The time handed to it must never go back.
#[derive(Debug)]
pub struct Engine {
    config: Config,
    world: World,
    /// When everything that existed at start-up had been observed.
    synced: Option<Timestamp>,
    gateways: BTreeMap<GatewayId, bool>,
    unlisted: Unlisted,
    leads_until: Option<Timestamp>,
    /// The quorum in the Lease, as this scaler last wrote it.
    quorum: BTreeSet<GatewayId>,
    lead: Option<Lead>,
    feed: Feed,
    agenda: Agenda,
    /// Since when every step has left tasks over.
    backlog_since: Option<Timestamp>,
    lanes: Lanes,
    output: Output,
}

impl Engine {
    /// An engine that knows nothing yet.
    pub fn new(config: Config) -> Self {
        let mut world = World::new(links_of);
        world.home.clone_from(&config.internal_service);
        Self {
            config,
            world,
            synced: None,
            gateways: BTreeMap::new(),
            unlisted: Unlisted::default(),
            leads_until: None,
            quorum: BTreeSet::new(),
            lead: None,
            feed: Feed::default(),
            agenda: Agenda::default(),
            backlog_since: None,
            lanes: Lanes::default(),
            output: Output::default(),
        }
    }

    /// Takes in a change from the back end.
    pub fn observe(&mut self, observation: Observation, now: Timestamp) {
        // A lead that has run out ends before it can be renewed: another may have led in between.
        self.review_lead(now);
        match observation {
            Observation::Settings(settings) if settings == self.world.settings => {}
            Observation::Settings(settings) => {
                self.world.settings = settings;
                self.plan_everything();
            }
            Observation::Object(object) => self.store(object.kind(), object.key(), Some(object)),
            Observation::ObjectGone(kind, key) => self.store(kind, key, None),
            Observation::Workload(key, workload) => {
                match workload {
                    Some(workload) => self.world.workloads.insert(key.clone(), workload),
                    None => self.world.workloads.remove(&key),
                };
                self.agenda.add_object(Kind::Revision, &key);
                self.agenda.touch([Topic::Workload(key)]);
            }
            Observation::ImagePulled(pod) => self.lead.iter_mut().for_each(|it| it.image_pulled(&pod, now)),
            Observation::Page(key, page) => {
                match self.feed.put_page(&key, page) {
                    Some(outcome) => self.world.pages.insert(key.clone(), outcome),
                    None => self.world.pages.remove(&key),
                };
                self.agenda.touch([Topic::Page(key)]);
            }
            Observation::Material(source, material) => {
                if let Some(known) =
                    self.world.materials.get_mut(&source).filter(|it| it.as_ref() != Some(&material))
                {
                    *known = Some(material);
                    self.agenda.touch([Topic::Material(source)]);
                }
            }
            Observation::GatewayApiVersion(version) => {
                self.world.gateway_api_version = Some(version);
                self.agenda.touch([Topic::GatewayApiVersion]);
            }
            Observation::Gateways(gateways) => {
                self.gateways = gateways;
                if let Some(lead) = &mut self.lead {
                    lead.set_gateways(&self.gateways, &mut self.agenda, now);
                }
            }
            Observation::Leading(until) => self.leads_until = until,
            Observation::Quorum(quorum) => {
                if let Some(lead) = &mut self.lead {
                    lead.record_quorum(&quorum);
                }
                self.quorum = quorum;
            }
            Observation::Synced => _ = self.synced.get_or_insert(now),
            Observation::Outcome(id, outcome) => {
                self.output.notices.extend(self.lanes.answer(id, outcome, &self.world, now));
            }
        }
    }

    /// Takes in a message from the gateway or another scaler.
    pub fn receive(&mut self, message: Message, now: Timestamp) {
        self.review_lead(now);
        match (message, &mut self.lead) {
            (Message::GatewayConnected, _) => self.feed.restart(now),
            (Message::Report(report), lead) => {
                let (topics, bulletin) = self.feed.hear(report);
                self.agenda.touch(topics);
                match (bulletin, lead) {
                    (Some(bulletin), Some(lead)) => {
                        lead.hear(&self.config.gateway, bulletin, &mut self.agenda, now)
                    }
                    (bulletin, _) => self.output.bulletins.extend(bulletin),
                }
            }
            (Message::Bulletin(from, bulletin), Some(lead)) => {
                lead.hear(&from, bulletin, &mut self.agenda, now)
            }
            (Message::Directive(directive), None) => self.agenda.touch(self.feed.obey(directive)),
            // Sent before the lead changed hands.
            (Message::Bulletin(..), None) | (Message::Directive(_), Some(_)) => {}
        }
    }

    /// Makes the decisions that are due, or the most urgent if there are many. Call it after taking anything in, at [`Self::next_step`],
    /// and at least once a second.
    pub fn step(&mut self, now: Timestamp) -> Output {
        if let Some(synced) = self.synced {
            self.review_lead(now);
            self.lanes.reopen(&self.world, now).into_iter().for_each(|task| self.agenda.add(task));
            let is_overdue = self.backlog_since.is_some_and(|since| elapsed(since, now) >= MAX_BACKLOG_AGE);
            let mut bulk_tasks = if is_overdue { usize::MAX } else { BULK_TASKS_PER_STEP };
            self.run_due_tasks(now, &mut bulk_tasks);
            self.send_directives(now);
            self.run_due_tasks(now, &mut bulk_tasks);
            let left_over = self.agenda.peek(now);
            self.backlog_since = left_over.map(|_| self.backlog_since.unwrap_or(now));
            self.output.cold_starts.extend(self.lead.iter_mut().flat_map(|it| it.cold_starts.drain(..)));
            self.review_sources();
            let lacks_sources = self.world.materials.values().any(Option::is_none);
            if left_over.is_some_and(|planner| planner <= Planner::FeedSettings) {
                self.output.update = self.feed.flush_pools(&self.world.settings);
            } else if !(self.feed.is_restarting() && lacks_sources && elapsed(synced, now) < SOURCES_TAKE) {
                self.output.update = self.feed.flush(&self.world.settings);
            }
            self.output.notices.iter_mut().for_each(|notice| existing::readdress(notice, &self.world));
        }
        std::mem::take(&mut self.output)
    }

    /// When something next falls due by the passing of time alone. That is in the past if tasks are left over.
    pub fn next_step(&self) -> Option<Timestamp> {
        [self.backlog_since, self.agenda.next_alarm(), self.lanes.next_deadline()].into_iter().flatten().min()
    }

    /// Whether it acts as the leader.
    pub fn is_leading(&self) -> bool {
        self.lead.as_ref().is_some_and(Lead::holds_lease)
    }

    /// Whether it still grants slots although its Lease has run out, as while the API server is away.
    pub fn is_interim_leader(&self) -> bool {
        self.lead.is_some() && !self.is_leading()
    }

    /// What the next renewal of the Lease is to change about the quorum in it.
    pub fn quorum_change(&self) -> Option<&QuorumChange> {
        self.lead.as_ref()?.quorum_change()
    }

    /// What every app is doing, and why. Only the leader knows.
    pub fn overview(&self, query: &Query, now: Timestamp) -> Option<Overview> {
        self.lead
            .as_ref()
            .filter(|lead| lead.holds_lease())
            .map(|lead| lead.overview(&self.world, query, now))
    }

    fn store(&mut self, kind: Kind, key: Key, object: Option<Object>) {
        if kind == Kind::KubeService {
            let (key, stand_in) =
                (tidegate_api::scaled::stand_in(&key), object.as_ref().and_then(existing::stand_in));
            if stand_in.is_some() || self.world.get(Kind::Revision, &key).is_some() {
                self.store(Kind::Revision, key, stand_in);
            }
        }
        let concerns_others = match (self.world.get(kind, &key), &object) {
            (Some(Object::Gateway(old)), Some(Object::Gateway(new))) => !differs_only_in_status(old, new),
            _ => true,
        };
        let links = self.world.set(kind, &key, object);
        self.agenda.add_object(kind, &key);
        if concerns_others {
            self.agenda.touch(links.into_iter().map(Topic::Linked).chain([Topic::Object(kind, key)]));
        }
    }

    fn review_sources(&mut self) {
        if !self.agenda.sources().eq(self.world.materials.keys()) {
            let known = &mut self.world.materials;
            *known = self
                .agenda
                .sources()
                .map(|source| (source.clone(), known.remove(source).flatten()))
                .collect();
            self.output.sources = Some(known.keys().cloned().collect());
        }
    }

    fn plan_everything(&mut self) {
        self.agenda.add((Planner::FeedSettings, Key::default()));
        self.world.keys().for_each(|(kind, key)| self.agenda.add_object(kind, key));
    }

    fn review_lead(&mut self, now: Timestamp) {
        let leads = self.synced.is_some() && self.leads_until.is_some_and(|until| now < until);
        if leads != self.is_leading() {
            if let Some(ended) = &self.lead {
                self.unlisted = ended.unlisted();
            }
            self.lead = if leads {
                Some(Lead::new(&self.config, &self.gateways, &self.unlisted, &self.quorum, now))
            } else {
                self.lead.take().zip(self.leads_until).and_then(|(lead, expiry)| lead.into_interim(expiry))
            };
            self.plan_everything();
        }
        if let Some(lead) = &mut self.lead {
            lead.review(&mut self.agenda, now);
            if self.leads_until.is_none() || lead.is_interim_over(now) {
                self.unlisted = lead.unlisted();
                self.lead = None;
            }
        }
    }

    fn send_directives(&mut self, now: Timestamp) {
        for (to, directive) in self.lead.iter_mut().flat_map(|lead| lead.directives(now)) {
            if to == self.config.gateway {
                self.agenda.touch(self.feed.obey(directive));
            } else {
                self.output.directives.push((to, directive));
            }
        }
    }

    /// Stops at the first bulk task for which `bulk_tasks` has no room.
    fn run_due_tasks(&mut self, now: Timestamp, bulk_tasks: &mut usize) {
        while let Some(planner) = self.agenda.peek(now)
            && (*bulk_tasks > 0 || !planner.is_bulk())
            && let Some(task) = self.agenda.pop()
        {
            let compiled_bytes = self.run(task, now);
            if planner.is_bulk() {
                *bulk_tasks = bulk_tasks.saturating_sub(1 + compiled_bytes / BYTES_PER_TASK);
            }
        }
    }

    /// Returns how many bytes of rules the task has compiled.
    fn run(&mut self, task: Task, now: Timestamp) -> usize {
        let leads = self.is_leading();
        let Self { config, world, lead, feed, output, .. } = self;
        let (planner, key) = &task;
        let view = View::new(world, now);
        let planned = catch_unwind(AssertUnwindSafe(|| -> Vec<Action> {
            match (planner, lead) {
                (Planner::FeedPool, _) => feed.plan_pool(&view, key),
                (Planner::FeedRoute, _) => feed.plan_route(&view, key),
                (Planner::FeedMapping, _) => feed.plan_mapping(&view, key),
                (Planner::FeedService, _) => feed.plan_service(&view, key),
                (Planner::FeedIngress, _) => feed.plan_ingress(&view, key),
                (Planner::FeedGateway, _) => feed.plan_gateway(&view, key),
                (Planner::FeedHttpRoute, _) => feed.plan_gateway_route::<HttpMatch>(&view, key),
                (Planner::FeedGrpcRoute, _) => feed.plan_gateway_route::<GrpcMatch>(&view, key),
                (Planner::FeedSettings, _) => feed.plan_settings(&view, &mut output.complaints),
                (Planner::Wake, _) if !leads => return Vec::from_iter(feed.plan_wake(&view, key)),
                (_, Some(lead)) => return lead.plan(*planner, &view, key, config, &mut output.notices),
                (_, None) => {}
            }
            Vec::new()
        }));
        let actions = planned.unwrap_or_else(|_| {
            output.panicked.push(key.clone());
            view.has_waited(now, RETRY_AFTER_PANIC);
            Vec::new()
        });
        output.writes.extend(self.lanes.admit(&task, actions, |action| events::of_success(action, world)));

        let compiled_bytes = view.compiled_bytes.get();
        let (topics, alarm) = view.finish();
        if planner.kind().is_none_or(|kind| world.get(kind, key).is_some()) {
            self.agenda.wait(task, topics, alarm);
        }
        compiled_bytes
    }
}
