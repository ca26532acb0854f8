//! Probes a starting instance in rapid succession, because held requests wait for the result.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Check;

const MIN_INTERVAL: Duration = Duration::from_millis(2);
const MAX_INTERVAL: Duration = Duration::from_millis(30);

/// The interval between probes of a starting instance. It is short at first, and grows with the time that the start
/// has taken.
#[derive(Clone, Copy, Debug)]
pub struct ProbeInterval {
    began: Instant,
}

impl ProbeInterval {
    /// Begins timing a start.
    pub fn start() -> Self {
        Self { began: Instant::now() }
    }

    /// The wait before the next try.
    pub fn next_delay(&self) -> Duration {
        (self.began.elapsed() / 32).clamp(MIN_INTERVAL, MAX_INTERVAL)
    }

    /// The connect timeout for the next try. A new pod's network may drop the first SYN, which TCP resends only after
    /// a second, so it is faster to give up early and connect again. The timeout grows so that a pod on a slow
    /// network is reached eventually.
    fn connect_timeout(&self) -> Duration {
        Duration::from_millis(50) + self.began.elapsed() / 10
    }
}

/// Returns once every check has reached its success threshold. It has no timeout.
pub async fn until_ready(checks: &[Check], ip: IpAddr) {
    let interval = ProbeInterval::start();
    for check in checks {
        let mut passes = 0;
        loop {
            passes = if check.run_with_connect_timeout(ip, interval.connect_timeout()).await.is_ok() {
                passes + 1
            } else {
                0
            };
            if passes >= check.timing.successes {
                break;
            }
            sleep(interval.next_delay()).await;
        }
    }
}
