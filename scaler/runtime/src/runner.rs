//! The loop that drives the engine: it passes inputs in, calls `step`, and dispatches the output.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Source};

use tidegate_core::{
    CertificateDemand, Engine, Event, GatewayId, Message, Observation, Output, PeerReport, QuorumChange,
    SlotGrant, Write,
};
use tidegate_proto::{Report, Update};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::input::{Input, Peer};
use crate::inspections::Inspections;
use crate::metrics::METRICS;
use crate::resolver::Resolver;
use crate::{Clock, ScalerHandle, busy, cold_starts};

/// The longest time between two steps of the engine.
const MAX_STEP_INTERVAL: Duration = Duration::from_secs(1);
/// The most inputs that are handled between two steps of the engine.
const MAX_BATCH: usize = 512;

/// Where a scaler runs.
#[derive(Clone, Debug)]
pub struct Config {
    engine: tidegate_core::Config,
}

impl Config {
    /// For a scaler outside any cluster, which has the only gateway and always leads.
    pub fn local() -> Self {
        Self {
            engine: tidegate_core::Config {
                gateway: GatewayId("local".into()),
                alone: true,
                internal_service: None,
            },
        }
    }

    /// For a scaler in the pod named `pod`. `internal_service` is the Kubernetes Service in front of the gateways'
    /// internal listeners.
    pub fn cluster(pod: String, internal_service: Key) -> Self {
        let engine = tidegate_core::Config {
            gateway: GatewayId(pod),
            alone: false,
            internal_service: Some(internal_service),
        };
        Self { engine }
    }
}

/// The channels between the scaler and its back end, which is Kubernetes or local processes.
#[derive(Debug)]
pub struct BackendChannels {
    /// Takes the back end's observations.
    pub observer: Observer,
    /// The writes that the back end must carry out.
    pub writes: mpsc::UnboundedReceiver<Write>,
    /// The Secrets and ConfigMaps that the back end must observe. Each message is the whole set.
    pub sources: mpsc::UnboundedReceiver<BTreeSet<Source>>,
    /// The events that the back end must show to users.
    pub notices: mpsc::UnboundedReceiver<Event>,
    /// The certificates that the back end must order.
    pub certificate_demand: watch::Receiver<Option<CertificateDemand>>,
}

/// Passes observations to the scaler, in order and without waiting.
#[derive(Clone, Debug)]
pub struct Observer(mpsc::UnboundedSender<Input>);

impl Observer {
    /// Sends an observation. It is dropped if the scaler has stopped.
    pub fn observe(&self, observation: Observation) {
        let _ = self.0.send(Input::Observation(observation));
    }
}

/// The engine, with a clock and connections.
#[derive(Debug)]
pub struct Scaler {
    engine: Engine,
    clock: Clock,
    handle: ScalerHandle,
    inputs: mpsc::UnboundedReceiver<Input>,
    writes: mpsc::UnboundedSender<Write>,
    sources: mpsc::UnboundedSender<BTreeSet<Source>>,
    notices: mpsc::UnboundedSender<Event>,
    certificate_demand: watch::Sender<Option<CertificateDemand>>,
    resolver: Resolver,
    gateway: Option<mpsc::Sender<Update>>,
    inspections: Inspections,
    leader: Option<mpsc::Sender<PeerReport>>,
    followers: BTreeMap<GatewayId, mpsc::Sender<SlotGrant>>,
    quorum_change: watch::Sender<Option<QuorumChange>>,
    is_interim_leader: bool,
}

impl Scaler {
    /// A scaler, and the channels for its back end.
    pub fn new(config: Config) -> (Self, BackendChannels) {
        let (input, inputs) = mpsc::unbounded_channel();
        let (writes, to_write) = mpsc::unbounded_channel();
        let (sources, to_observe) = mpsc::unbounded_channel();
        let (notices, to_publish) = mpsc::unbounded_channel();
        let (certificate_demand, to_order) = watch::channel(None);
        let name = config.engine.gateway.clone();
        let observer = Observer(input.clone());
        if config.engine.alone {
            observer.observe(Observation::Gateways([(name.clone(), true)].into()));
            observer.observe(Observation::Leading(Some(Timestamp::MAX)));
        }
        let scaler = Self {
            resolver: Resolver::new(observer.clone(), !config.engine.alone),
            engine: Engine::new(config.engine),
            clock: Clock::default(),
            handle: ScalerHandle { name, inputs: input },
            inputs,
            writes,
            sources,
            notices,
            certificate_demand,
            gateway: None,
            inspections: Inspections::default(),
            leader: None,
            followers: BTreeMap::new(),
            quorum_change: watch::Sender::new(None),
            is_interim_leader: false,
        };
        (
            scaler,
            BackendChannels {
                observer,
                writes: to_write,
                sources: to_observe,
                notices: to_publish,
                certificate_demand: to_order,
            },
        )
    }

    /// A handle for giving the scaler connections, and asking it for overviews.
    pub fn handle(&self) -> ScalerHandle {
        self.handle.clone()
    }

    /// The scaler's clock. The deadline in [`Observation::Leading`] must be taken from it.
    pub fn clock(&self) -> Clock {
        self.clock.clone()
    }

    /// The engine's latest [`Engine::quorum_change`], for whoever renews the Lease.
    pub fn quorum_change(&self) -> watch::Receiver<Option<QuorumChange>> {
        self.quorum_change.subscribe()
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let mut batch = Vec::new();
        loop {
            let until_due =
                |due: Timestamp| due.duration_since(self.clock.now()).try_into().unwrap_or_default();
            let wait = self.engine.next_step().map_or(MAX_STEP_INTERVAL, until_due).min(MAX_STEP_INTERVAL);
            let _ = timeout(wait, self.inputs.recv_many(&mut batch, MAX_BATCH)).await;
            let now = self.clock.now();
            for input in batch.drain(..) {
                self.handle_input(input, now);
            }
            let output = self.engine.step(now);
            self.dispatch(output);
        }
    }

    fn handle_input(&mut self, input: Input, now: Timestamp) {
        match input {
            Input::Observation(observation) => {
                if let Observation::Outcome(_, outcome) = &observation {
                    METRICS.count_write(outcome);
                }
                self.engine.observe(observation, now);
            }
            Input::Message(Message::Report(Report { inspection: Some(answer), .. })) => {
                self.inspections.on_answer(&self.engine, *answer, now)
            }
            Input::Message(message) => self.engine.receive(message, now),
            Input::Overview(query, reply) => {
                // An overview only informs, so a panic while building one must not take the scaler down.
                let overview = catch_unwind(AssertUnwindSafe(|| self.engine.overview(&query, now)));
                if overview.is_err() {
                    METRICS.panics.inc();
                }
                let _ = reply.send(overview.ok().flatten());
            }
            Input::Routes(query, reply) => {
                // Questions must leave room for updates, since a full queue ends the connection.
                if let Some(gateway) =
                    self.gateway.as_ref().filter(|queue| queue.capacity() > queue.max_capacity() / 2)
                {
                    let _ = gateway.try_send(self.inspections.ask(&self.engine, query, reply));
                }
            }
            Input::History(reply) => drop(reply.send(self.engine.history().cloned())),
            Input::StoredHistory(stored) => self.engine.restore_history(stored, now),
            Input::Connected(Peer::Gateway(outbox)) => {
                self.gateway = Some(outbox);
                self.engine.receive(Message::GatewayConnected, now);
            }
            Input::Connected(Peer::Leader(outbox)) => self.leader = Some(outbox),
            Input::Connected(Peer::Follower(name, outbox)) => {
                self.followers.retain(|_, outbox| !outbox.is_closed());
                self.followers.insert(name, outbox);
            }
        }
    }

    /// Sends out what a step produced. If a connection's queue is full or closed, its sender is dropped, which ends
    /// the connection.
    fn dispatch(&mut self, output: Output) {
        if let Some(update) = output.update
            && let Some(gateway) = &self.gateway
            && gateway.try_send(update).is_err()
        {
            self.gateway = None;
        }
        for report in output.bulletins {
            if let Some(leader) = &self.leader
                && leader.try_send(report).is_err()
            {
                self.leader = None;
            }
        }
        for (name, grant) in output.directives {
            if let Some(follower) = self.followers.get(&name)
                && follower.try_send(grant).is_err()
            {
                self.followers.remove(&name);
            }
        }
        for write in output.writes {
            let _ = self.writes.send(write);
        }
        for request in output.busy_requests {
            tokio::spawn(busy::ask(request, Observer(self.handle.inputs.clone())));
        }
        if let Some(mut sources) = output.sources {
            self.resolver.take_names(&mut sources);
            let _ = self.sources.send(sources);
        }
        for problem in output.complaints {
            tracing::warn!("the settings name a certificate that cannot be used: {problem}");
        }
        for event in output.notices {
            if event.reason == Event::WRONG_VICTIM {
                METRICS.wrong_victims.inc();
            }
            let _ = self.notices.send(event);
        }
        for (revision, start) in &output.cold_starts {
            cold_starts::record(revision, start);
        }
        for object in output.panicked {
            METRICS.panics.inc();
            tracing::error!(%object, "planning panicked, and will be tried again; please report this");
        }
        METRICS.leading.set(self.engine.is_leading().into());
        METRICS.unusable_default_plugins.set(self.engine.unusable_default_plugins() as i64);
        self.quorum_change.send_replace(self.engine.quorum_change().cloned());
        let demand = self.engine.certificate_demand();
        if *self.certificate_demand.borrow() != demand {
            self.certificate_demand.send_replace(demand);
        }
        self.log_interim_leadership();
    }

    /// Logs when this scaler starts or stops granting slots without holding the Lease.
    fn log_interim_leadership(&mut self) {
        let was_interim_leader =
            std::mem::replace(&mut self.is_interim_leader, self.engine.is_interim_leader());
        match (was_interim_leader, self.is_interim_leader) {
            (false, true) => {
                tracing::warn!("the Lease has run out; granting slots while every gateway follows")
            }
            (true, false) => tracing::info!("stopped granting slots without the Lease"),
            _ => {}
        }
    }
}
