//! Shares the process's limit on open files between clients, apps and everything else.
//!
//! The kernel always hands out the lowest free descriptor number. A cap on the numbers that clients and apps may have
//! therefore keeps the rest free for probes, the admin port and the scaler, and nothing has to be counted.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The caps, in eighths of the limit: for clients that may idle for long, for all clients, and for connections to apps.
const IDLE_CLIENTS: u64 = 5;
const CLIENTS: u64 = 6;
const UPSTREAMS: u64 = 7;
/// Longer than the 60 s after which most load balancers close their side.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// For the clients beyond [`IDLE_CLIENTS`], so that idle ones cannot keep busy ones out.
const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Every held request is an open file, and the usual soft limit is only 1,024.
pub(crate) fn raise_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        // Apps inherit the limit, and some loop over every possible descriptor.
        setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 20).max(soft), hard)
    });
    if let Err(error) = raised {
        tracing::warn!(%error, "cannot raise the limit on open files; raise it with ulimit -n");
    }
}

/// How long a new client connection may be idle, or `None` if there is no room for it.
pub(crate) fn idle_timeout(client: &impl AsFd) -> Option<Duration> {
    match eighths_in_use(client) {
        ..IDLE_CLIENTS => Some(IDLE_TIMEOUT),
        IDLE_CLIENTS..CLIENTS => Some(SHORT_IDLE_TIMEOUT),
        _ => None,
    }
}

pub(crate) fn has_room_for_upstream(socket: &impl AsFd) -> bool {
    eighths_in_use(socket) < UPSTREAMS
}

/// The plugins' HTTP client opens its own sockets, so its requests are counted instead. They get half of the last
/// eighth.
pub(crate) fn max_plugin_requests() -> usize {
    (limit() / 16).clamp(2, 1 << 16) as usize
}

fn eighths_in_use(newest: &impl AsFd) -> u64 {
    u64::from(newest.as_fd().as_raw_fd().unsigned_abs()) * 8 / limit().max(1)
}

/// It is read once, after [`raise_limit`], to spare each connection a system call.
fn limit() -> u64 {
    static LIMIT: LazyLock<u64> =
        LazyLock::new(|| getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft));
    *LIMIT
}
