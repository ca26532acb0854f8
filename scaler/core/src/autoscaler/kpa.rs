//! Knative's algorithm: a stable window and a short panic window, rate limits, and the scale-down delay.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Metric, Scaling};
use tidegate_proto::Load;

use super::window::Window;
use crate::time::elapsed;

/// How often the load is evaluated.
pub(crate) const PERIOD: Duration = Duration::from_secs(2);

/// A second with a request in it counts as at least this, so that no rounding hides the request.
const MIN_CONCURRENCY: f64 = 0.01;

/// The autoscaler of one Revision.
#[derive(Clone, Debug, Default)]
pub(crate) struct Autoscaler {
    stable: Window,
    burst: Window,
    /// The higher of the two averages at the last evaluation.
    load: f64,
    pub(super) panic: Option<Panic>,
    /// Recent decisions in falling order, for the scale-down delay.
    peaks: VecDeque<(Timestamp, u32)>,
}

/// Panic mode, which a burst of load starts. While it lasts, the count never falls.
#[derive(Clone, Copy, Debug)]
pub(super) struct Panic {
    /// When the load was last above the panic threshold.
    renewed: Timestamp,
    highest: u32,
}

/// What an evaluation knows besides the samples.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Snapshot {
    pub ready: u32,
    /// Some Route can send it traffic.
    pub reachable: bool,
    /// Requests waiting for the first instance. They count at once, ahead of any sample.
    pub waking: u32,
}

impl Autoscaler {
    /// An autoscaler for a Revision that already has `ready` instances. Their past load is unknown, so it starts in
    /// panic mode if there are several, which keeps them for a whole window.
    pub fn new(ready: u32, now: Timestamp) -> Self {
        Self { panic: (ready > 1).then_some(Panic { renewed: now, highest: ready }), ..Self::default() }
    }

    pub fn record(&mut self, second: i64, load: Load, scaling: &Scaling) {
        let value = match scaling.metric {
            Metric::Rps => f64::from(load.arrivals),
            _ if load.arrivals > 0 => load.concurrency.max(MIN_CONCURRENCY),
            _ => load.concurrency,
        };
        self.stable.record(second, value, seconds(scaling.window));
        self.burst.record(second, value, seconds(scaling.panic_window));
    }

    /// Returns the number of instances that the recorded load calls for.
    pub fn evaluate(&mut self, snapshot: Snapshot, scaling: &Scaling, now: Timestamp) -> u32 {
        let waking = f64::from(match scaling.metric {
            Metric::Rps => snapshot.waking.min(1),
            _ => snapshot.waking,
        });
        let average = |window: &Window, length| {
            window.average(now.as_second(), seconds(length), scaling.aggregation).max(waking)
        };
        let (stable, burst) =
            (average(&self.stable, scaling.window), average(&self.burst, scaling.panic_window));
        self.load = stable.max(burst);
        let (stable, burst) = (instances_for(stable, scaling), instances_for(burst, scaling));

        let ready = f64::from(snapshot.ready.max(1));
        let least = if snapshot.reachable { (ready / scaling.max_down_rate) as u32 } else { 0 };
        let most = (ready * scaling.max_up_rate).ceil() as u32;
        let limited = |count: u32| {
            let activation = scaling.activation.filter(|_| count > 0).unwrap_or(0);
            count.max(least).min(most).max(activation)
        };

        if f64::from(burst) / ready >= scaling.panic_threshold {
            self.panic.get_or_insert(Panic { renewed: now, highest: 0 }).renewed = now;
        } else if self.panic.is_some_and(|panic| elapsed(panic.renewed, now) > scaling.window) {
            self.panic = None;
        }
        let mut count = limited(stable);
        if let Some(panic) = &mut self.panic {
            panic.highest = panic.highest.max(count).max(limited(burst));
            count = panic.highest;
        }
        if snapshot.reachable { self.delayed(count, scaling.down_delay, now) } else { count }
    }

    pub fn load(&self) -> f64 {
        self.load
    }

    /// The highest of `count` and the decisions of the last `delay`.
    pub(super) fn delayed(&mut self, count: u32, delay: Duration, now: Timestamp) -> u32 {
        self.peaks.retain(|&(at, peak)| peak > count && elapsed(at, now) < delay);
        self.peaks.push_back((now, count));
        self.peaks.front().map_or(count, |&(_, peak)| peak)
    }
}

/// How many instances it takes to serve `load` at the target utilization.
pub(crate) fn instances_for(load: f64, scaling: &Scaling) -> u32 {
    // The tiny margin absorbs floating-point error, which would round 21 / (10 * 0.7) up to 4.
    let count = |each: f64| (load / each.max(0.01) * (1.0 - 1e-12)).ceil() as u32;
    let with_headroom = count(scaling.capacity * scaling.utilization);
    if scaling.utilization_is_explicit {
        return with_headroom;
    }
    // With a concurrency of 1, the default utilization of 70% would start two instances for one request, which is
    // costly on GPUs. So the default headroom never yields more instances than there are requests.
    with_headroom.min(count(scaling.capacity.min(1.0)))
}

fn seconds(length: Duration) -> i64 {
    (length.as_secs() as i64).max(1)
}
