//! A scaler: the real engine, its inbox, and its links to other scalers.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate_api::Key;
use tidegate_core::{Config, Engine, Message, Observation, Output};

use super::gateway_id;
use super::watch::Cache;
use crate::checks::Heartbeats;
use crate::cluster::Change;
use crate::timing::InOrder;
use crate::world::{time_of, trace};
use crate::{Check, Replica, World, secs};

const HEARTBEAT: Duration = secs(1);
/// A connection outlasts a partition that is shorter than this, and delivers its messages late.
const PEER_SILENCE: Duration = secs(8);

pub(crate) struct Scaler {
    /// Distinguishes it from earlier scaler processes in the same pod.
    pub incarnation: u64,
    pub engine: Engine,
    pub cache: Cache,
    pub heartbeats: Heartbeats,
    pub paused_until: Duration,
    inbox: Vec<Input>,
    /// When it must next step.
    due: Duration,
    /// When the pending timer event fires, which checks whether `due` has come.
    timer: Option<Duration>,
    links: BTreeMap<Replica, InOrder>,
}

pub(crate) enum Input {
    Change(Change),
    /// A pod of this Revision has passed the scaler's own probe.
    Probed(Key),
    Observation(Observation),
    Message(Message),
    /// From another replica, whose gateway had started at this time.
    Peer(Replica, Option<Duration>, Message),
}

impl World {
    pub(crate) fn start_scaler(&mut self, replica: Replica) {
        trace!(self, "scaler {replica}: starts");
        let config = Config {
            gateway: gateway_id(replica),
            alone: false,
            internal_service: Some(Key::new("tidegate-system", "tidegate-internal")),
        };
        let scaler = Scaler {
            incarnation: self.serial(),
            engine: Engine::new(config),
            cache: Cache::default(),
            heartbeats: Heartbeats::default(),
            paused_until: Duration::ZERO,
            inbox: Vec::new(),
            due: self.now,
            timer: None,
            links: BTreeMap::new(),
        };
        self.scalers.insert(replica, scaler);
        self.connect(replica);
        self.list_and_watch(replica);
    }

    /// Schedules an event, which is dropped if this scaler process has ended by then.
    pub(crate) fn at_scaler(
        &mut self,
        replica: Replica,
        time: Duration,
        event: impl FnOnce(&mut Self) + 'static,
    ) {
        let incarnation = move |world: &Self| world.scalers.get(&replica).map(|scaler| scaler.incarnation);
        let Some(present) = incarnation(self) else { return };
        self.at(time, move |world| {
            if incarnation(world) == Some(present) {
                event(world);
            }
        });
    }

    pub(crate) fn deliver_at(&mut self, replica: Replica, time: Duration, input: Input) {
        self.at_scaler(replica, time, move |world| world.deliver(replica, input));
    }

    pub(crate) fn deliver(&mut self, replica: Replica, input: Input) {
        if let Some(scaler) = self.scalers.get_mut(&replica) {
            scaler.inbox.push(input);
            self.step(replica);
        }
    }

    pub(crate) fn step(&mut self, replica: Replica) {
        let (now, timestamp) = (self.now, self.timestamp());
        let Some(scaler) = self.scalers.get_mut(&replica).filter(|scaler| scaler.paused_until <= now) else {
            return;
        };
        let led = scaler.engine.is_leading();
        let mut to_probe = Vec::new();
        for input in scaler.inbox.drain(..) {
            let observation = match input {
                Input::Change(change) => scaler.cache.apply(change, &mut to_probe),
                Input::Probed(revision) => Some(scaler.cache.workload(revision)),
                Input::Observation(observation) => Some(observation),
                Input::Message(message) => {
                    if matches!(message, Message::Report(_)) {
                        scaler.heartbeats.record(
                            replica,
                            self.gateways.get(&replica).map(|gateway| gateway.started),
                            now,
                        );
                    }
                    scaler.engine.receive(message, timestamp);
                    None
                }
                // A follower closes its connection to a scaler that it no longer considers the leader.
                Input::Peer(from, _, Message::Directive(_)) if scaler.cache.leader != Some(from) => None,
                Input::Peer(from, started, message) => {
                    if matches!(message, Message::Bulletin(..)) {
                        scaler.heartbeats.record(from, started, now);
                    }
                    scaler.engine.receive(message, timestamp);
                    None
                }
            };
            if let Some(mut observation) = observation {
                self.saboteur.observation(&mut observation);
                scaler.engine.observe(observation, timestamp);
            }
        }
        let output = scaler.engine.step(timestamp);
        let next = scaler.engine.next_step().filter(|_| scaler.cache.synced);
        scaler.due = next.map_or(Duration::MAX, time_of).min(now + HEARTBEAT);
        let leads = scaler.engine.is_leading();
        if leads != led {
            trace!(self, "scaler {replica}: {}", if led { "no longer leads" } else { "leads" });
        }
        self.record_step(replica);
        self.set_timer(replica);
        for pod in to_probe {
            self.probe_soon(replica, pod);
        }
        self.dispatch(replica, output);
        // A new leader asks the agents.
        if leads && !led {
            self.after(Duration::ZERO, Self::report_paging);
        }
    }

    fn set_timer(&mut self, replica: Replica) {
        let Some(scaler) = self.scalers.get_mut(&replica) else { return };
        let due = scaler.due;
        if scaler.timer.is_some_and(|timer| timer <= due) {
            return;
        }
        scaler.timer = Some(due);
        self.at_scaler(replica, due, move |world| {
            let Some(scaler) = world.scalers.get_mut(&replica) else { return };
            if scaler.timer != Some(due) {
                return;
            }
            scaler.timer = None;
            if scaler.due <= world.now {
                world.step(replica);
            } else {
                world.set_timer(replica);
            }
        });
    }

    fn dispatch(&mut self, replica: Replica, output: Output) {
        if let Some(key) = output.panicked.first() {
            self.violate(Check::Panic, format!("scaler {replica} panicked while reconciling {key}"));
        }
        if let Some(update) = output.update {
            self.send_update(replica, update);
        }
        if let Some(leader) = self.scalers[&replica].cache.leader.filter(|leader| *leader != replica) {
            for mut peer_report in output.bulletins {
                self.saboteur.peer_report(&mut peer_report);
                self.send_to_peer(replica, leader, Message::Bulletin(gateway_id(replica), peer_report));
            }
        }
        for (to, slot_grant) in output.directives {
            if let Ok(to) = to.0.parse() {
                self.send_to_peer(replica, to, Message::Directive(slot_grant));
            }
        }
        for write in output.writes {
            self.send_write(replica, write);
        }
        for request in output.busy_requests {
            self.ask_busy(replica, request);
        }
        self.notices.extend(output.notices);
    }

    fn send_to_peer(&mut self, from: Replica, to: Replica, message: Message) {
        let leaves = self.network.link_returns(from, to).max(self.now);
        let Some(scaler) = self.scalers.get_mut(&from).filter(|_| leaves < self.now + PEER_SILENCE) else {
            return;
        };
        let arrives =
            scaler.links.entry(to).or_default().arrival(leaves + self.rng.duration(&self.timing.link));
        let (incarnation, started) =
            (scaler.incarnation, self.gateways.get(&from).map(|gateway| gateway.started));
        self.at_scaler(to, arrives, move |world| {
            // What is left on a connection is dropped once a newer one has taken over.
            if world.scalers.get(&from).is_none_or(|sender| sender.incarnation == incarnation) {
                world.deliver(to, Input::Peer(from, started, message));
            }
        });
    }
}
