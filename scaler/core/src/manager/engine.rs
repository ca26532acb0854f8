//! The state machine that drivers run: it keeps the world, and runs the reconcilers when they are due.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::gateway::{GrpcMatch, HttpMatch};
use tidegate_api::{Key, Kind, Object, Source};
use tidegate_proto::Update;

use super::config::Config;
use super::events;
use super::leader::LeaderState;
use crate::engine::{Dependency, Expectations, Reconciler, Store, Task, View, WorkQueue};
use crate::existing;
use crate::gateway_api::gateway::differs_only_in_status;
use crate::indexer::indexes_for;
use crate::model::{Action, Event, GatewayId, Message, Observation, PeerReport, SlotGrant, Write};
use crate::overview::{Overview, Query};
use crate::replicas::{QuorumChange, Unlisted};
use crate::revision::ColdStart;
use crate::time::elapsed;
use crate::translate::Translator;

/// How soon a reconciler that panicked is tried again.
const RETRY_AFTER_PANIC: Duration = Duration::from_secs(10);

/// How long a gateway's first table waits for the certificates and passwords that it needs.
const SOURCES_TIMEOUT: Duration = Duration::from_secs(5);

/// How many Ingresses and Gateway API objects one step reconciles. The rest are left to the next steps, so that a wake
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
    pub notices: Vec<Event>,
    /// For the log: faults in what the settings refer to.
    pub complaints: Vec<String>,
    /// For this scaler's gateway.
    pub update: Option<Update>,
    /// For the leader, in order, if that is another scaler.
    pub bulletins: Vec<PeerReport>,
    /// For other scalers.
    pub directives: Vec<(GatewayId, SlotGrant)>,
    /// The cold starts that have ended, each with its Revision.
    pub cold_starts: Vec<(Key, ColdStart)>,
    /// Objects whose reconciler panicked, which is a bug. All others were reconciled as usual.
    pub panicked: Vec<Key>,
}

/// One scaler's decisions. The time handed to it must never go back.
#[derive(Debug)]
pub struct Engine {
    config: Config,
    store: Store,
    /// When everything that existed at start-up had been observed.
    synced: Option<Timestamp>,
    members: BTreeMap<GatewayId, bool>,
    unlisted: Unlisted,
    leads_until: Option<Timestamp>,
    /// The quorum in the Lease, as this scaler last wrote it.
    quorum: BTreeSet<GatewayId>,
    leader: Option<LeaderState>,
    translator: Translator,
    queue: WorkQueue,
    /// Since when every step has left tasks over.
    backlog_since: Option<Timestamp>,
    expectations: Expectations,
    output: Output,
}

impl Engine {
    /// An engine that knows nothing yet.
    pub fn new(config: Config) -> Self {
        let mut store = Store::new(indexes_for);
        store.internal_service.clone_from(&config.internal_service);
        Self {
            config,
            store,
            synced: None,
            members: BTreeMap::new(),
            unlisted: Unlisted::default(),
            leads_until: None,
            quorum: BTreeSet::new(),
            leader: None,
            translator: Translator::default(),
            queue: WorkQueue::default(),
            backlog_since: None,
            expectations: Expectations::default(),
            output: Output::default(),
        }
    }

    /// Takes in a change from the back end.
    pub fn observe(&mut self, observation: Observation, now: Timestamp) {
        // A lead that has run out ends before it can be renewed: another may have led in between.
        self.update_leadership(now);
        match observation {
            Observation::Settings(settings) if settings == self.store.settings => {}
            Observation::Settings(settings) => {
                self.store.settings = settings;
                self.enqueue_everything();
            }
            Observation::Object(object) => self.put_object(object.kind(), object.key(), Some(object)),
            Observation::ObjectGone(kind, key) => self.put_object(kind, key, None),
            Observation::Workload(key, workload) => {
                match workload {
                    Some(workload) => self.store.workloads.insert(key.clone(), workload),
                    None => self.store.workloads.remove(&key),
                };
                self.queue.add_object(Kind::Revision, &key);
                self.queue.invalidate([Dependency::Workload(key)]);
            }
            Observation::ImagePulled(pod) => {
                self.leader.iter_mut().for_each(|leader| leader.image_pulled(&pod, now))
            }
            Observation::Page(key, page) => {
                match self.translator.put_page(&key, page) {
                    Some(outcome) => self.store.pages.insert(key.clone(), outcome),
                    None => self.store.pages.remove(&key),
                };
                self.queue.invalidate([Dependency::Page(key)]);
            }
            Observation::Material(source, data) => {
                if let Some(known) =
                    self.store.sources.get_mut(&source).filter(|known| known.as_ref() != Some(&data))
                {
                    *known = Some(data);
                    self.queue.invalidate([Dependency::Source(source)]);
                }
            }
            Observation::GatewayApiVersion(version) => {
                self.store.gateway_api_version = Some(version);
                self.queue.invalidate([Dependency::GatewayApiVersion]);
            }
            Observation::Gateways(members) => {
                self.members = members;
                if let Some(leader) = &mut self.leader {
                    leader.set_gateways(&self.members, &mut self.queue, now);
                }
            }
            Observation::Leading(until) => self.leads_until = until,
            Observation::Quorum(quorum) => {
                if let Some(leader) = &mut self.leader {
                    leader.record_quorum(&quorum);
                }
                self.quorum = quorum;
            }
            Observation::Synced => _ = self.synced.get_or_insert(now),
            Observation::Outcome(id, outcome) => {
                self.output.notices.extend(self.expectations.on_outcome(id, outcome, &self.store, now));
            }
        }
    }

    /// Takes in a message from the gateway or another scaler.
    pub fn receive(&mut self, message: Message, now: Timestamp) {
        self.update_leadership(now);
        match (message, &mut self.leader) {
            (Message::GatewayConnected, _) => self.translator.restart(now),
            (Message::Report(report), leader) => {
                let (dependencies, peer_report) = self.translator.on_report(report);
                self.queue.invalidate(dependencies);
                match (peer_report, leader) {
                    (Some(peer_report), Some(leader)) => {
                        leader.on_report(&self.config.gateway, peer_report, &mut self.queue, now)
                    }
                    (peer_report, _) => self.output.bulletins.extend(peer_report),
                }
            }
            (Message::Bulletin(from, peer_report), Some(leader)) => {
                leader.on_report(&from, peer_report, &mut self.queue, now)
            }
            (Message::Directive(slot_grant), None) => {
                self.queue.invalidate(self.translator.on_grant(slot_grant))
            }
            // Sent before the lead changed hands.
            (Message::Bulletin(..), None) | (Message::Directive(_), Some(_)) => {}
        }
    }

    /// Makes the decisions that are due, or the most urgent if there are many. Call it after taking anything in, at [`Self::next_step`],
    /// and at least once a second.
    pub fn step(&mut self, now: Timestamp) -> Output {
        if let Some(synced) = self.synced {
            self.update_leadership(now);
            self.expectations
                .remove_finished(&self.store, now)
                .into_iter()
                .for_each(|task| self.queue.add(task));
            let is_overdue = self.backlog_since.is_some_and(|since| elapsed(since, now) >= MAX_BACKLOG_AGE);
            let mut bulk_tasks = if is_overdue { usize::MAX } else { BULK_TASKS_PER_STEP };
            self.run_due_tasks(now, &mut bulk_tasks);
            self.send_grants(now);
            self.run_due_tasks(now, &mut bulk_tasks);
            let left_over = self.queue.peek(now);
            self.backlog_since = left_over.map(|_| self.backlog_since.unwrap_or(now));
            self.output
                .cold_starts
                .extend(self.leader.iter_mut().flat_map(|leader| leader.cold_starts.drain(..)));
            self.update_sources();
            let lacks_sources = self.store.sources.values().any(Option::is_none);
            if left_over.is_some_and(|reconciler| reconciler <= Reconciler::TranslateSettings) {
                self.output.update = self.translator.flush_pools(&self.store.settings);
            } else if !(self.translator.is_restarting()
                && lacks_sources
                && elapsed(synced, now) < SOURCES_TIMEOUT)
            {
                self.output.update = self.translator.flush(&self.store.settings);
            }
            self.output.notices.iter_mut().for_each(|event| existing::redirect_event(event, &self.store));
        }
        std::mem::take(&mut self.output)
    }

    /// When something next falls due by the passing of time alone. That is in the past if tasks are left over.
    pub fn next_step(&self) -> Option<Timestamp> {
        [self.backlog_since, self.queue.next_timer(), self.expectations.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether it acts as the leader.
    pub fn is_leading(&self) -> bool {
        self.leader.as_ref().is_some_and(LeaderState::holds_lease)
    }

    /// Whether it still grants slots although its Lease has run out, as while the API server is away.
    pub fn is_interim_leader(&self) -> bool {
        self.leader.is_some() && !self.is_leading()
    }

    /// What the next renewal of the Lease is to change about the quorum in it.
    pub fn quorum_change(&self) -> Option<&QuorumChange> {
        self.leader.as_ref()?.quorum_change()
    }

    /// What every app is doing, and why. Only the leader knows.
    pub fn overview(&self, query: &Query, now: Timestamp) -> Option<Overview> {
        self.leader
            .as_ref()
            .filter(|leader| leader.holds_lease())
            .map(|leader| leader.overview(&self.store, query, now))
    }

    fn put_object(&mut self, kind: Kind, key: Key, object: Option<Object>) {
        if kind == Kind::KubeService {
            let (key, virtual_revision) =
                (tidegate_api::scaled::stand_in(&key), object.as_ref().and_then(existing::virtual_revision));
            if virtual_revision.is_some() || self.store.get(Kind::Revision, &key).is_some() {
                self.put_object(Kind::Revision, key, virtual_revision);
            }
        }
        let concerns_others = match (self.store.get(kind, &key), &object) {
            (Some(Object::Gateway(old)), Some(Object::Gateway(new))) => !differs_only_in_status(old, new),
            _ => true,
        };
        let indexes = self.store.set(kind, &key, object);
        self.queue.add_object(kind, &key);
        if concerns_others {
            self.queue.invalidate(
                indexes.into_iter().map(Dependency::Indexed).chain([Dependency::Object(kind, key)]),
            );
        }
    }

    fn update_sources(&mut self) {
        if !self.queue.sources().eq(self.store.sources.keys()) {
            let known = &mut self.store.sources;
            *known =
                self.queue.sources().map(|source| (source.clone(), known.remove(source).flatten())).collect();
            self.output.sources = Some(known.keys().cloned().collect());
        }
    }

    fn enqueue_everything(&mut self) {
        self.queue.add((Reconciler::TranslateSettings, Key::default()));
        self.store.keys().for_each(|(kind, key)| self.queue.add_object(kind, key));
    }

    fn update_leadership(&mut self, now: Timestamp) {
        let leads = self.synced.is_some() && self.leads_until.is_some_and(|until| now < until);
        if leads != self.is_leading() {
            if let Some(ended) = &self.leader {
                self.unlisted = ended.unlisted();
            }
            self.leader = if leads {
                Some(LeaderState::new(&self.config, &self.members, &self.unlisted, &self.quorum, now))
            } else {
                self.leader
                    .take()
                    .zip(self.leads_until)
                    .and_then(|(leader, expiry)| leader.into_interim(expiry))
            };
            self.enqueue_everything();
        }
        if let Some(leader) = &mut self.leader {
            leader.review(&mut self.queue, now);
            if self.leads_until.is_none() || leader.is_interim_over(now) {
                self.unlisted = leader.unlisted();
                self.leader = None;
            }
        }
    }

    fn send_grants(&mut self, now: Timestamp) {
        for (to, slot_grant) in self.leader.iter_mut().flat_map(|leader| leader.due_grants(now)) {
            if to == self.config.gateway {
                self.queue.invalidate(self.translator.on_grant(slot_grant));
            } else {
                self.output.directives.push((to, slot_grant));
            }
        }
    }

    /// Stops at the first bulk task for which `bulk_tasks` has no room.
    fn run_due_tasks(&mut self, now: Timestamp, bulk_tasks: &mut usize) {
        while let Some(reconciler) = self.queue.peek(now)
            && (*bulk_tasks > 0 || !reconciler.is_bulk())
            && let Some(task) = self.queue.pop()
        {
            let compiled_bytes = self.run(task, now);
            if reconciler.is_bulk() {
                *bulk_tasks = bulk_tasks.saturating_sub(1 + compiled_bytes / BYTES_PER_TASK);
            }
        }
    }

    /// Returns how many bytes of rules the task has compiled.
    fn run(&mut self, task: Task, now: Timestamp) -> usize {
        let leads = self.is_leading();
        let Self { config, store, leader, translator, output, .. } = self;
        let (reconciler, key) = &task;
        let view = View::new(store, now);
        let result = catch_unwind(AssertUnwindSafe(|| -> Vec<Action> {
            match (reconciler, leader) {
                (Reconciler::TranslatePool, _) => translator.translate_pool(&view, key),
                (Reconciler::TranslateRoute, _) => translator.translate_route(&view, key),
                (Reconciler::TranslateMapping, _) => translator.translate_mapping(&view, key),
                (Reconciler::TranslateService, _) => translator.translate_service(&view, key),
                (Reconciler::TranslateIngress, _) => translator.translate_ingress(&view, key),
                (Reconciler::TranslateGateway, _) => translator.translate_gateway(&view, key),
                (Reconciler::TranslateHttpRoute, _) => {
                    translator.translate_gateway_route::<HttpMatch>(&view, key)
                }
                (Reconciler::TranslateGrpcRoute, _) => {
                    translator.translate_gateway_route::<GrpcMatch>(&view, key)
                }
                (Reconciler::TranslateSettings, _) => {
                    translator.translate_settings(&view, &mut output.complaints)
                }
                (Reconciler::Wake, _) if !leads => {
                    return Vec::from_iter(translator.wake_from_zero(&view, key));
                }
                (_, Some(leader)) => {
                    return leader.reconcile(*reconciler, &view, key, config, &mut output.notices);
                }
                (_, None) => {}
            }
            Vec::new()
        }));
        let actions = result.unwrap_or_else(|_| {
            output.panicked.push(key.clone());
            view.has_elapsed(now, RETRY_AFTER_PANIC);
            Vec::new()
        });
        output.writes.extend(
            self.expectations.start_writes(&task, actions, |action| events::on_success(action, store)),
        );

        let compiled_bytes = view.compiled_bytes.get();
        let (dependencies, requeue_at) = view.finish();
        if reconciler.kind().is_none_or(|kind| store.get(kind, key).is_some()) {
            self.queue.subscribe(task, dependencies, requeue_at);
        }
        compiled_bytes
    }
}
