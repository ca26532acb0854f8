//! The state machine that drivers run. It applies observations to the store, and runs the reconcilers that are due.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::gateway::{GrpcMatch, HttpMatch, TcpMatch, TlsMatch};
use tidegate_api::{Key, Kind, Object, Source};
use tidegate_proto::Update;

use super::config::Config;
use super::events;
use super::leader::LeaderState;
use crate::engine::{Dependency, Expectations, Reconciler, Store, Task, View, WorkQueue};
use crate::existing;
use crate::gateway_api::gateway::differs_only_in_status;
use crate::indexer::{KINDS_WITH_HOSTS, indexes_for};
use crate::model::{
    Action, BusyRequest, CertificateDemand, Event, GatewayId, Message, Observation, PeerReport, SlotGrant,
    Write,
};
use crate::replicas::{QuorumChange, Unlisted};
use crate::revision::ColdStart;
use crate::time::elapsed;
use crate::translate::Translator;

/// How soon a reconciler that panicked is tried again.
const RETRY_AFTER_PANIC: Duration = Duration::from_secs(10);

/// How long a gateway's first table waits for the certificates and passwords that it needs.
const SOURCES_TIMEOUT: Duration = Duration::from_secs(5);

/// How many Ingresses and Gateway API objects one step reconciles. The rest wait for later steps, so that a large
/// change does not delay a wake.
pub(super) const BULK_TASKS_PER_STEP: usize = 16;
/// A large object counts as one more task for every this many bytes of compiled rules.
const BYTES_PER_TASK: usize = 16 << 10;
/// When tasks have been left over for this long, one step runs them all. A steady stream of changes could otherwise
/// starve those with the lowest priority.
pub(super) const MAX_BACKLOG_AGE: Duration = Duration::from_secs(10);

/// What the driver must do after a step.
#[derive(Debug, Default)]
pub struct Output {
    /// The writes for the back end to make.
    pub writes: Vec<Write>,
    /// The instances to ask whether they are busy.
    pub busy_requests: Vec<BusyRequest>,
    /// The Secrets and ConfigMaps that the back end must watch from now on, if that set has changed.
    pub sources: Option<BTreeSet<Source>>,
    /// The Events to emit.
    pub notices: Vec<Event>,
    /// Lines to log, about faults in the certificates that the settings name.
    pub complaints: Vec<String>,
    /// The change of configuration to send to this scaler's gateway.
    pub update: Option<Update>,
    /// The reports to send to the leader, in order. This is empty on the leader itself.
    pub bulletins: Vec<PeerReport>,
    /// The slot grants to send to other scalers.
    pub directives: Vec<(GatewayId, SlotGrant)>,
    /// The cold starts that have ended, each with its Revision.
    pub cold_starts: Vec<(Key, ColdStart)>,
    /// Objects whose reconciler panicked, which is a bug. All others were reconciled as usual.
    pub panicked: Vec<Key>,
}

/// Makes every decision of one scaler. The time that is passed to it must never go backwards.
#[derive(Debug)]
pub struct Engine {
    config: Config,
    pub(super) store: Store,
    /// When everything that existed at start-up had been observed.
    synced: Option<Timestamp>,
    /// The gateways that the back end lists, and whether each is ready.
    members: BTreeMap<GatewayId, bool>,
    unlisted: Unlisted,
    leads_until: Option<Timestamp>,
    /// The quorum in the Lease, as this scaler last wrote it.
    quorum: BTreeSet<GatewayId>,
    /// Set while this scaler is the leader or the interim leader.
    pub(super) leader: Option<LeaderState>,
    pub(super) translator: Translator,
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

    /// Applies a change that the back end has observed.
    pub fn observe(&mut self, observation: Observation, now: Timestamp) {
        // An expired term must end before this observation can renew the Lease, because another scaler may have led
        // in between.
        self.update_leadership(now);
        match observation {
            Observation::Settings(settings) if settings == self.store.settings => {}
            Observation::Settings(settings) => {
                self.store.set_settings(settings);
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
                if let Some(leader) = &mut self.leader {
                    leader.image_pulled(&pod, now);
                }
            }
            Observation::Paging(paging) => {
                let old = std::mem::replace(&mut self.store.paging, paging);
                let new = &self.store.paging;
                let changed = old.keys().chain(new.keys()).filter(|id| old.get(id) != new.get(id));
                self.queue.invalidate(changed.cloned().map(Dependency::Paging));
            }
            Observation::Busy(request, answer) => {
                if let Some(leader) = &mut self.leader {
                    leader.on_busy_answer(&request, answer);
                    self.queue.add((Reconciler::Revision, request.revision));
                }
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
            Observation::Synced => self.synced = self.synced.or(Some(now)),
            Observation::Outcome(id, outcome) => {
                if let (Some(Action::Fence { revision, .. }), Ok(()), Some(leader)) =
                    (self.expectations.action(id), &outcome, &mut self.leader)
                {
                    leader.on_fenced(revision, &mut self.queue);
                }
                self.output.notices.extend(self.expectations.on_outcome(id, outcome, &self.store, now));
            }
        }
    }

    /// Handles a message from this scaler's gateway or from another scaler.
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
                    (Some(peer_report), None) => self.output.bulletins.push(peer_report),
                    (None, _) => {}
                }
            }
            (Message::Bulletin(from, peer_report), Some(leader)) => {
                leader.on_report(&from, peer_report, &mut self.queue, now)
            }
            (Message::Directive(slot_grant), None) => {
                self.queue.invalidate(self.translator.on_grant(slot_grant))
            }
            // These were sent before the leader changed, and no longer apply.
            (Message::Bulletin(..), None) | (Message::Directive(_), Some(_)) => {}
        }
    }

    /// Runs the reconcilers that are due, or the most urgent ones if there are many.
    ///
    /// Call it after every [`Self::observe`] or [`Self::receive`], at [`Self::next_step`], and at least once a
    /// second.
    pub fn step(&mut self, now: Timestamp) -> Output {
        if let Some(synced) = self.synced {
            self.update_leadership(now);
            for task in self.expectations.remove_finished(&self.store, now) {
                self.queue.add(task);
            }
            let is_overdue = self.backlog_since.is_some_and(|since| elapsed(since, now) >= MAX_BACKLOG_AGE);
            let mut bulk_tasks = if is_overdue { usize::MAX } else { BULK_TASKS_PER_STEP };
            self.run_due_tasks(now, &mut bulk_tasks);
            // A grant to our own gateway queues the translation of its pools, which should go out in this same step.
            self.send_grants(now);
            self.run_due_tasks(now, &mut bulk_tasks);
            let left_over = self.queue.peek(now);
            self.backlog_since = left_over.map(|_| self.backlog_since.unwrap_or(now));
            if let Some(leader) = &mut self.leader {
                self.output.cold_starts.append(&mut leader.cold_starts);
                self.output.busy_requests.append(&mut leader.busy_requests);
            }
            self.update_sources();
            let lacks_sources = self.store.sources.values().any(Option::is_none);
            // Routes are sent together once all are translated, so until then only pools go out.
            if left_over.is_some_and(|reconciler| reconciler <= Reconciler::TranslateSettings) {
                self.output.update = self.translator.flush_pools(&self.store.settings);
            } else if !(self.translator.is_restarting()
                && lacks_sources
                && elapsed(synced, now) < SOURCES_TIMEOUT)
            {
                self.output.update = self.translator.flush(&self.store.settings);
            }
            for event in &mut self.output.notices {
                existing::redirect_event(event, &self.store);
            }
        }
        std::mem::take(&mut self.output)
    }

    /// When the next step is due even if nothing happens. This is in the past while tasks are left over.
    pub fn next_step(&self) -> Option<Timestamp> {
        [self.backlog_since, self.queue.next_timer(), self.expectations.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether this scaler holds the Lease, and acts as the leader.
    pub fn is_leading(&self) -> bool {
        self.leader.as_ref().is_some_and(LeaderState::holds_lease)
    }

    /// Whether this scaler still grants slots although its Lease has expired, as during an outage of the API server.
    pub fn is_interim_leader(&self) -> bool {
        self.leader.is_some() && !self.is_leading()
    }

    /// How many of the Plugins in the setting `default-plugins` are missing or invalid.
    pub fn unusable_default_plugins(&self) -> usize {
        self.translator.unusable_default_plugins
    }

    /// The certificates that this scaler should order and renew. It is `None` unless it leads and ACME is set up.
    pub fn certificate_demand(&self) -> Option<CertificateDemand> {
        let settings = &self.store.settings.acme;
        (self.is_leading() && settings.directory.is_some()).then(|| CertificateDemand {
            settings: settings.clone(),
            hosts: self.translator.acme_hosts.clone(),
        })
    }

    /// The change to the quorum that the next renewal of the Lease should write.
    pub fn quorum_change(&self) -> Option<&QuorumChange> {
        self.leader.as_ref()?.quorum_change()
    }

    /// Stores or removes an object, and queues its own reconcilers and those that have read it.
    fn put_object(&mut self, kind: Kind, key: Key, object: Option<Object>) {
        // A Kubernetes Service with a `scale-target` brings a virtual Revision, which comes and goes with it.
        if kind == Kind::KubeService {
            let (key, virtual_revision) = (
                tidegate_api::scaled::virtual_revision(&key),
                object.as_ref().and_then(existing::virtual_revision),
            );
            if virtual_revision.is_some() || self.store.get(Kind::Revision, &key).is_some() {
                self.put_object(Kind::Revision, key, virtual_revision);
            }
        }
        let concerns_others = match (self.store.get(kind, &key), &object) {
            (Some(Object::Gateway(old)), Some(Object::Gateway(new))) => !differs_only_in_status(old, new),
            (Some(Object::ListenerSet(old)), Some(Object::ListenerSet(new))) => {
                !differs_only_in_status(old, new)
            }
            // Routes read nothing of a Plugin but its spec.
            (Some(Object::Plugin(old)), Some(Object::Plugin(new))) => old.spec != new.spec,
            _ => true,
        };
        let indexes = self.store.set(kind, &key, object);
        enqueue(&mut self.queue, kind, &key);
        if concerns_others {
            self.queue.invalidate(
                indexes.into_iter().map(Dependency::Indexed).chain([Dependency::Object(kind, key)]),
            );
        }
    }

    /// Tells the back end which Secrets and ConfigMaps to watch, if the reconcilers now read different ones.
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
        for (kind, key) in self.store.keys() {
            enqueue(&mut self.queue, kind, key);
        }
    }

    /// Begins or ends a term as the leader, or as the interim leader, according to the Lease.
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

    /// Runs due tasks in order of priority, until the next is a bulk task and the allowance in `bulk_tasks` is used
    /// up.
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

    /// Runs one task, and returns how many bytes of rules it compiled.
    fn run(&mut self, task: Task, now: Timestamp) -> usize {
        let leads = self.is_leading();
        let Self { config, store, leader, translator, output, .. } = self;
        let (reconciler, key) = &task;
        let view = View::new(store, now);
        let result = catch_unwind(AssertUnwindSafe(|| -> Vec<Action> {
            match (reconciler, &mut *leader) {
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
                (Reconciler::TranslateTcpRoute, _) => {
                    translator.translate_gateway_route::<TcpMatch>(&view, key)
                }
                (Reconciler::TranslateTlsRoute, _) => {
                    translator.translate_gateway_route::<TlsMatch>(&view, key)
                }
                (Reconciler::TranslateAcme, _) => translator.translate_acme(&view, &key.namespace),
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
            // Every scaler finds the same faults while it translates, so only the leader reports them.
            let warnings = std::mem::take(&mut translator.warnings);
            if let Some(leader) = leader.as_mut().filter(|_| leads) {
                leader.warn(task.clone(), warnings, &mut output.notices);
            }
            Vec::new()
        }));
        let actions = result.unwrap_or_else(|_| {
            output.panicked.push(key.clone());
            view.requeue_after(RETRY_AFTER_PANIC);
            Vec::new()
        });
        output.writes.extend(
            self.expectations.start_writes(&task, actions, |action| events::on_success(action, store)),
        );

        let compiled_bytes = view.compiled_bytes.get();
        let (dependencies, requeue_at) = view.finish();
        // The task of a deleted object is not subscribed again, or its subscriptions would leak.
        if reconciler.kind().is_none_or(|kind| store.get(kind, key).is_some()) {
            self.queue.subscribe(task, dependencies, requeue_at);
        }
        if let Some(leader) = leader {
            leader.enqueue_due(&mut self.queue);
        }
        compiled_bytes
    }
}

fn enqueue(queue: &mut WorkQueue, kind: Kind, key: &Key) {
    queue.add_object(kind, key);
    if KINDS_WITH_HOSTS.contains(&kind) {
        queue.add((Reconciler::TranslateAcme, Key::new(&key.namespace, "")));
    }
}
