//! Probes a starting instance in rapid succession, because held requests wait for the result.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Check;

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(30);

/// The interval between probes of a starting instance. It is short at first, and grows with the time that the start
/// has taken.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    began: Instant,
}

impl Pace {
    /// Begins timing a start.
    pub fn start() -> Self {
        Self { began: Instant::now() }
    }

    /// The wait before the next try.
    pub fn pause(&self) -> Duration {
        (self.began.elapsed() / 32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// The connect timeout for the next try. A new pod's network may drop the first SYN, which TCP resends only after
    /// a second, so it is faster to give up early and connect again. The timeout grows so that a pod on a slow
    /// network is reached eventually.
    fn connect_limit(&self) -> Duration {
        Duration::from_millis(50) + self.began.elapsed() / 10
    }
}

/// Returns once every check has reached its success threshold. It has no timeout.
pub async fn until_ready(checks: &[Check], ip: IpAddr) {
    let pace = Pace::start();
    for check in checks {
        let mut passes = 0;
        loop {
            passes = if check.run_with(ip, pace.connect_limit()).await.is_ok() { passes + 1 } else { 0 };
            if passes >= check.timing.successes {
                break;
            }
            sleep(pace.pause()).await;
        }
    }
}
