//! The app's readiness, its background work and its request counters.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::ballast::Ballast;

pub struct App {
    pub ballast: Ballast,
    pub is_busy: AtomicBool,
    listening_since: SystemTime,
    ready_from: Instant,
    ready_flag: AtomicBool,
    child_pid: Option<u32>,
    in_flight: AtomicU64,
    peak: AtomicU64,
    served: AtomicU64,
    broken_bodies: AtomicU64,
}

/// Counts a request as in flight until it is dropped.
pub struct InFlight(Arc<App>);

impl App {
    pub fn new(ready_delay: Duration, child_pid: Option<u32>, ballast: Ballast) -> Self {
        Self {
            ballast,
            is_busy: AtomicBool::new(false),
            listening_since: SystemTime::now(),
            ready_from: Instant::now() + ready_delay,
            ready_flag: AtomicBool::new(true),
            child_pid,
            in_flight: AtomicU64::new(0),
            peak: AtomicU64::new(0),
            served: AtomicU64::new(0),
            broken_bodies: AtomicU64::new(0),
        }
    }

    pub fn begin_request(self: &Arc<Self>) -> InFlight {
        self.served.fetch_add(1, SeqCst);
        let in_flight = self.in_flight.fetch_add(1, SeqCst) + 1;
        self.peak.fetch_max(in_flight, SeqCst);
        InFlight(self.clone())
    }

    pub fn count_broken_body(&self) {
        self.broken_bodies.fetch_add(1, SeqCst);
    }

    pub fn is_ready(&self) -> bool {
        self.ready_flag.load(SeqCst) && Instant::now() >= self.ready_from
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready_flag.store(ready, SeqCst);
    }

    /// `served` counts requests as they begin; `broken_bodies` those whose upload was cut short.
    pub fn stats(&self) -> Value {
        let since = self.listening_since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        json!({
            "pid": std::process::id(),
            "port": std::env::var("PORT").ok(),
            "child_pid": self.child_pid,
            "listening_since": since.as_secs_f64(),
            "in_flight": self.in_flight.load(SeqCst),
            "peak": self.peak.load(SeqCst),
            "served": self.served.load(SeqCst),
            "broken_bodies": self.broken_bodies.load(SeqCst),
        })
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, SeqCst);
    }
}
