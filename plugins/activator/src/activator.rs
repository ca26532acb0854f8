//! What all gates share: the clock, the slots' expiry, the limit on held requests, and the report to the scaler.
//!
//! A request that gets a slot at once writes nothing here, so pools do not contend with each other.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_proto::{PoolId, PoolReport};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::queue::Moment;

/// A queue may grow to this many times the room that is left under the overall limit. One overloaded app can
/// therefore take only nine tenths of the limit, and other apps can still hold the requests that wake them.
const MAX_SHARE_RATIO: u32 = 9;
const NO_EXPIRY: u64 = u64::MAX;

/// The activator of one gateway.
#[derive(Debug)]
pub struct Activator {
    started: Instant,
    slots_until_nanos: AtomicU64,
    held: AtomicU32,
    max_held: AtomicU32,
    /// The gates that are not idle, so that a report never visits the others.
    active: Mutex<Vec<Weak<dyn ActiveGate>>>,
    /// Gates that are yet to be moved into `active`. A gate marks itself while it holds its own lock, and a report
    /// takes that lock while it holds `active`. Pushing to `active` directly could therefore deadlock.
    newly_active: Mutex<Vec<Weak<dyn ActiveGate>>>,
    report_pending: Notify,
}

/// What the activator asks of a gate that is not idle.
pub(crate) trait ActiveGate: Send + Sync {
    /// Releases or refuses the held requests that need wait no longer.
    fn poll_queue(self: Arc<Self>);

    /// As [`Queue::report`](crate::Queue::report), with the samples of callers.
    fn report(&self, load_since: Option<Duration>) -> Option<(PoolId, PoolReport)>;

    /// Returns whether the gate is still active. If it is not, it marks itself again at its next request.
    fn refresh_is_active(&self) -> bool;
}

impl Activator {
    /// Starts the gateway's clock.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            slots_until_nanos: AtomicU64::new(NO_EXPIRY),
            held: AtomicU32::new(0),
            max_held: AtomicU32::new(u32::MAX),
            active: Mutex::default(),
            newly_active: Mutex::default(),
            report_pending: Notify::new(),
        })
    }

    /// The present moment.
    pub fn now(&self) -> Moment {
        let nanos = self.slots_until_nanos.load(Acquire);
        let slots_until = (nanos != NO_EXPIRY).then(|| Duration::from_nanos(nanos));
        Moment { clock: self.started.elapsed(), slots_until }
    }

    /// Waits until the gateway's clock reads `clock`.
    pub async fn sleep_until(&self, clock: Duration) {
        tokio::time::sleep(clock.saturating_sub(self.started.elapsed())).await;
    }

    /// Bounds the requests held over all pools.
    pub fn set_max_held(&self, max_held: u32) {
        self.max_held.store(max_held, Relaxed);
    }

    /// Runs `regrant`, which configures gates, and makes their slots valid until `until`.
    ///
    /// Requests are admitted meanwhile, and neither an old nor a new grant may be used past its own expiry. So the
    /// earlier of the two expiries applies until `regrant` has returned.
    pub fn renew_slots(&self, until: Option<Duration>, regrant: impl FnOnce()) {
        let nanos = until.and_then(|until| until.as_nanos().try_into().ok()).unwrap_or(NO_EXPIRY);
        self.slots_until_nanos.fetch_min(nanos, Release);
        regrant();
        let before = self.slots_until_nanos.swap(nanos, Release);
        if Duration::from_nanos(before) <= self.started.elapsed() {
            for gate in self.active_gates() {
                gate.poll_queue();
            }
        }
    }

    /// Waits until some gate has something for an early report.
    pub async fn report_pending(&self) {
        self.report_pending.notified().await;
    }

    /// The pools that are not idle; `load_since` is as for [`Queue::report`](crate::Queue::report).
    pub fn report(&self, load_since: Option<Duration>) -> BTreeMap<PoolId, PoolReport> {
        self.active_gates().iter().filter_map(|gate| gate.report(load_since)).collect()
    }

    pub(crate) fn request_report(&self) {
        self.report_pending.notify_one();
    }

    pub(crate) fn mark_active(&self, gate: Weak<dyn ActiveGate>) {
        self.newly_active.lock().push(gate);
    }

    /// Counts one more held request for a pool that holds `held_by_pool`, if the overall limit allows it.
    pub(crate) fn reserve(&self, held_by_pool: u32) -> bool {
        let max_held = self.max_held.load(Relaxed);
        let fits = |held: u32| held_by_pool < max_held.saturating_sub(held).saturating_mul(MAX_SHARE_RATIO);
        self.held.fetch_update(Relaxed, Relaxed, |held| fits(held).then(|| held + 1)).is_ok()
    }

    /// Notes that a pool which held `before` requests holds `after`.
    pub(crate) fn recount(&self, before: u32, after: u32) {
        if before != after {
            self.held.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    /// The gates that may have something to report. Those that were idle are dropped from the list.
    fn active_gates(&self) -> Vec<Arc<dyn ActiveGate>> {
        let mut active = self.active.lock();
        active.append(&mut self.newly_active.lock());
        let gates: Vec<_> = active
            .drain(..)
            .filter_map(|gate| gate.upgrade())
            .filter(|gate| gate.refresh_is_active())
            .collect();
        active.extend(gates.iter().map(Arc::downgrade));
        gates
    }
}
