//! How long things take, and how often writes go wrong.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Each delay is drawn afresh from its range.
#[derive(Clone, Debug)]
pub struct Timing {
    /// The one-way delay between two scalers.
    pub link: RangeInclusive<Duration>,
    /// The one-way delay between a scaler and the API server.
    pub api: RangeInclusive<Duration>,
    /// From a change to a watcher's seeing it.
    pub watch: RangeInclusive<Duration>,
    /// Until a ReplicaSet or the garbage collector acts.
    pub controllers: RangeInclusive<Duration>,
    /// From a pod's having an address to its app's listening.
    pub app_start: RangeInclusive<Duration>,
    /// Until the kubelet reports what a container does.
    pub kubelet: RangeInclusive<Duration>,
    /// The percentage of writes that meet a conflict with some other writer.
    pub conflicts: u32,
    /// The percentage of writes whose reply is lost. They may land before or after the writer gives up.
    pub lost_replies: u32,
}

impl Timing {
    /// A healthy cluster.
    pub fn calm() -> Self {
        Self {
            link: millis(1)..=millis(3),
            api: millis(1)..=millis(5),
            watch: millis(1)..=millis(10),
            controllers: millis(5)..=millis(30),
            app_start: millis(300)..=millis(600),
            kubelet: millis(100)..=millis(900),
            conflicts: 0,
            lost_replies: 0,
        }
    }
}

/// So many seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// So many milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Keeps the messages of one connection in order, whatever their delays.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InOrder(Duration);

impl InOrder {
    pub fn arrival(&mut self, earliest: Duration) -> Duration {
        self.0 = self.0.max(earliest);
        self.0
    }
}
