//! Probing an instance that is starting, when every millisecond is a caller's.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Check;

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(30);

/// The rhythm of tries: rapid at first, and slower for an app that takes its time.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    began: Instant,
}

impl Pace {
    /// Starts the clock.
    pub fn start() -> Self {
        Self { began: Instant::now() }
    }

    /// The wait before the next try.
    pub fn pause(&self) -> Duration {
        (self.began.elapsed() / 32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// A new pod's network may drop the first packets, and TCP waits a second before it resends.
    /// The limit grows so that a slow network is reached in the end.
    fn connect_limit(&self) -> Duration {
        Duration::from_millis(50) + self.began.elapsed() / 10
    }
}

/// Returns once every check has passed as many times in a row as it asks. It never gives up.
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
