//! The whole simulated state, and the queue of future events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::Settings;
use tidegate_core::Event;

use crate::checks::Checks;
use crate::cluster::Cluster;
use crate::faults::Network;
use crate::rng::SeededRng;
use crate::saboteur::NoSabotage;
use crate::tidegate::{Gateway, Scaler};
use crate::{Check, Request, Saboteur, Timing, Violation};

/// More events than this within one simulated second are a livelock.
const MAX_EVENTS_PER_SECOND: u32 = 50_000;
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// The number of one of Tidegate's own pods, which holds a gateway and a scaler.
pub type Replica = u32;

type Callback = Box<dyn FnOnce(&mut World)>;

/// A cluster with Tidegate in it.
pub struct World {
    /// The delays and failure rates, which a test may change at any moment.
    pub timing: Timing,
    /// Whether to print what happens.
    pub tracing: bool,
    /// Every Event that the scalers have emitted.
    pub notices: Vec<Event>,
    pub(crate) now: Duration,
    pub(crate) rng: SeededRng,
    pub(crate) settings: Arc<Settings>,
    pub(crate) cluster: Cluster,
    pub(crate) network: Network,
    pub(crate) gateways: BTreeMap<Replica, Gateway>,
    pub(crate) scalers: BTreeMap<Replica, Scaler>,
    pub(crate) requests: Vec<Request>,
    pub(crate) checks: Checks,
    pub(crate) saboteur: Box<dyn Saboteur>,
    timeline: BTreeMap<(Duration, u64), Callback>,
    serial: u64,
    events_this_second: u32,
}

/// Prints a line of the trace.
macro_rules! trace {
    ($world:expr, $($line:tt)+) => {
        if $world.tracing {
            println!("{:9.4} {}", $world.now.as_secs_f64(), format_args!($($line)+));
        }
    };
}
pub(crate) use trace;

impl World {
    /// An empty cluster. The same seed and the same calls give the same history.
    pub fn new(seed: u64, settings: Settings) -> Self {
        Self {
            timing: Timing::calm(),
            tracing: false,
            notices: Vec::new(),
            now: Duration::ZERO,
            rng: SeededRng::new(seed),
            settings: Arc::new(settings),
            cluster: Cluster::default(),
            network: Network::default(),
            gateways: BTreeMap::new(),
            scalers: BTreeMap::new(),
            requests: Vec::new(),
            checks: Checks::default(),
            saboteur: Box::new(NoSabotage),
            timeline: BTreeMap::new(),
            serial: 0,
            events_this_second: 0,
        }
    }

    /// The time since the world began.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Installs a saboteur, which tampers with every message from now on.
    pub fn sabotage(&mut self, saboteur: Box<dyn Saboteur>) {
        self.saboteur = saboteur;
    }

    /// Schedules an event.
    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + delay, event);
    }

    /// Lets time pass.
    pub fn run_for(&mut self, time: Duration) -> Result<(), Violation> {
        self.run_until(time, |_| false)?;
        Ok(())
    }

    /// Lets time pass until `done` holds or `limit` is spent, and says whether it holds.
    pub fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Result<bool, Violation> {
        let end = self.now + limit;
        loop {
            self.result()?;
            if done(self) {
                return Ok(true);
            }
            let Some(next) = self.timeline.first_entry().filter(|next| next.key().0 <= end) else {
                self.now = end;
                return Ok(false);
            };
            let ((at, _), event) = next.remove_entry();
            self.events_this_second =
                if at.as_secs() == self.now.as_secs() { self.events_this_second + 1 } else { 0 };
            if self.events_this_second > MAX_EVENTS_PER_SECOND {
                self.violate(Check::Livelock, format!("over {MAX_EVENTS_PER_SECOND} events in one second"));
            }
            self.now = at;
            event(self);
            self.check_after_event();
        }
    }

    pub(crate) fn at(&mut self, time: Duration, event: impl FnOnce(&mut Self) + 'static) {
        let serial = self.serial();
        self.timeline.insert((time.max(self.now), serial), Box::new(event));
    }

    /// A number that has not been used before.
    pub(crate) fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn timestamp(&self) -> Timestamp {
        timestamp(self.now)
    }
}

pub(crate) fn timestamp(time: Duration) -> Timestamp {
    START + time
}

pub(crate) fn time_of(timestamp: Timestamp) -> Duration {
    timestamp.duration_since(START).try_into().unwrap_or_default()
}
