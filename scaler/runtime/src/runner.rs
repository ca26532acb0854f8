//! The loop that feeds the engine, and passes on what it decides.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Source};
use tidegate_core::overview::{Overview, Query};
use tidegate_core::{
    Bulletin, Directive, Engine, GatewayId, Message, Notice, Observation, Output, QuorumChange, Write,
};
use tidegate_proto::Update;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::metrics::METRICS;
use crate::{Clock, Link, cold_starts};

/// The longest time between two steps of the engine.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How many inputs are taken in before the engine must get a step.
const BATCH: usize = 512;

/// Where a scaler runs.
#[derive(Clone, Debug)]
pub struct Config {
    engine: tidegate_core::Config,
}

impl Config {
    /// Beside the only gateway, outside any cluster.
    pub fn local() -> Self {
        Self {
            engine: tidegate_core::Config {
                gateway: GatewayId("local".into()),
                alone: true,
                internal_service: None,
            },
        }
    }

    /// In the pod called `pod`, behind the Kubernetes Service `internal_service`.
    pub fn cluster(pod: String, internal_service: Key) -> Self {
        let engine = tidegate_core::Config {
            gateway: GatewayId(pod),
            alone: false,
            internal_service: Some(internal_service),
        };
        Self { engine }
    }
}

/// A back end's side of the scaler.
#[derive(Debug)]
pub struct Backend {
    /// Where it says what it sees.
    pub observer: Observer,
    /// What it is to do.
    pub writes: mpsc::UnboundedReceiver<Write>,
    /// The sources that it is to observe, each time that they change.
    pub sources: mpsc::UnboundedReceiver<BTreeSet<Source>>,
    /// What it is to tell users.
    pub notices: mpsc::UnboundedReceiver<Notice>,
}

/// Passes observations to the scaler, in order and without waiting.
#[derive(Clone, Debug)]
pub struct Observer(mpsc::UnboundedSender<Input>);

impl Observer {
    /// Passes one on. Once the scaler has stopped, nobody needs to know.
    pub fn observe(&self, observation: Observation) {
        let _ = self.0.send(Input::Observation(observation));
    }
}

#[derive(Debug)]
pub(crate) enum Input {
    Observation(Observation),
    Message(Message),
    Connected(Peer),
    Question(Query, oneshot::Sender<Option<Overview>>),
}

/// The other end of a connection, and the way to it.
#[derive(Debug)]
pub(crate) enum Peer {
    Gateway(mpsc::Sender<Update>),
    Leader(mpsc::Sender<Bulletin>),
    Follower(GatewayId, mpsc::Sender<Directive>),
}

/// The engine, with a clock and connections.
#[derive(Debug)]
pub struct Scaler {
    engine: Engine,
    clock: Clock,
    link: Link,
    inputs: mpsc::UnboundedReceiver<Input>,
    writes: mpsc::UnboundedSender<Write>,
    sources: mpsc::UnboundedSender<BTreeSet<Source>>,
    notices: mpsc::UnboundedSender<Notice>,
    gateway: Option<mpsc::Sender<Update>>,
    leader: Option<mpsc::Sender<Bulletin>>,
    followers: BTreeMap<GatewayId, mpsc::Sender<Directive>>,
    quorum_change: watch::Sender<Option<QuorumChange>>,
    is_interim_leader: bool,
}

impl Scaler {
    /// A scaler, and the channels for its back end.
    pub fn new(config: Config) -> (Self, Backend) {
        let (input, inputs) = mpsc::unbounded_channel();
        let (writes, to_write) = mpsc::unbounded_channel();
        let (sources, to_observe) = mpsc::unbounded_channel();
        let (notices, to_tell) = mpsc::unbounded_channel();
        let name = config.engine.gateway.clone();
        let observer = Observer(input.clone());
        if config.engine.alone {
            observer.observe(Observation::Gateways([(name.clone(), true)].into()));
            observer.observe(Observation::Leading(Some(Timestamp::MAX)));
        }
        let scaler = Self {
            engine: Engine::new(config.engine),
            clock: Clock::default(),
            link: Link { name, inputs: input },
            inputs,
            writes,
            sources,
            notices,
            gateway: None,
            leader: None,
            followers: BTreeMap::new(),
            quorum_change: watch::Sender::new(None),
            is_interim_leader: false,
        };
        (scaler, Backend { observer, writes: to_write, sources: to_observe, notices: to_tell })
    }

    /// The way to give it connections.
    pub fn link(&self) -> Link {
        self.link.clone()
    }

    /// The clock by which it reads [`Observation::Leading`].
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
            let wait = self.engine.next_step().map_or(HEARTBEAT, until_due).min(HEARTBEAT);
            let _ = timeout(wait, self.inputs.recv_many(&mut batch, BATCH)).await;
            let now = self.clock.now();
            batch.drain(..).for_each(|input| self.take_in(input, now));
            let output = self.engine.step(now);
            self.pass_on(output);
        }
    }

    fn take_in(&mut self, input: Input, now: Timestamp) {
        match input {
            Input::Observation(observation) => {
                if let Observation::Outcome(_, outcome) = &observation {
                    METRICS.count_write(outcome);
                }
                self.engine.observe(observation, now);
            }
            Input::Message(message) => self.engine.receive(message, now),
            Input::Question(query, reply) => {
                // Explaining is not worth the scaler's life.
                let overview = catch_unwind(AssertUnwindSafe(|| self.engine.overview(&query, now)));
                METRICS.panics.inc_by(overview.is_err().into());
                let _ = reply.send(overview.ok().flatten());
            }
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

    /// A connection that cannot take a message is dropped, which ends it.
    fn pass_on(&mut self, output: Output) {
        if let Some(update) = output.update {
            self.gateway.take_if(|gateway| gateway.try_send(update).is_err());
        }
        for bulletin in output.bulletins {
            self.leader.take_if(|leader| leader.try_send(bulletin).is_err());
        }
        for (name, directive) in output.directives {
            if self.followers.get(&name).is_some_and(|follower| follower.try_send(directive).is_err()) {
                self.followers.remove(&name);
            }
        }
        for write in output.writes {
            let _ = self.writes.send(write);
        }
        if let Some(sources) = output.sources {
            let _ = self.sources.send(sources);
        }
        for problem in output.complaints {
            tracing::warn!("the settings name a certificate that cannot be used: {problem}");
        }
        for notice in output.notices {
            METRICS.wrong_victims.inc_by(u64::from(notice.reason == Notice::WRONG_VICTIM));
            let _ = self.notices.send(notice);
        }
        for (revision, start) in &output.cold_starts {
            cold_starts::record(revision, start);
        }
        for object in output.panicked {
            METRICS.panics.inc();
            tracing::error!(%object, "planning panicked, and will be tried again; please report this");
        }
        METRICS.leading.set(self.engine.is_leading().into());
        self.quorum_change.send_replace(self.engine.quorum_change().cloned());
        self.log_interim();
    }

    fn log_interim(&mut self) {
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
