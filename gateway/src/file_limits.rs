//! Shares the process's file descriptors between clients, apps and everything else.
//!
//! The kernel always hands out the lowest free number. A cap on the numbers that clients and apps may have therefore
//! keeps the rest free for probes, the admin port and the scaler, and nothing has to be counted.

use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pingora_error::{Error, ErrorType, Result};
use tokio::net::TcpSocket;

use crate::listener::watchdog::IDLE_CONNECTION;

/// In eighths of the limit on open files: up to where clients may idle, clients are served, and apps are dialled.
const IDLE_CLIENTS: u64 = 5;
const CLIENTS: u64 = 6;
const UPSTREAMS: u64 = 7;
/// How long the clients beyond [`IDLE_CLIENTS`] may idle, so that idle ones cannot keep busy ones out.
const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Every held request is an open file, and the usual soft limit is 1,024.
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
pub(crate) fn idle_timeout(client: &impl AsRawFd) -> Option<Duration> {
    match eighth_of(client.as_raw_fd()) {
        ..IDLE_CLIENTS => Some(IDLE_CONNECTION),
        IDLE_CLIENTS..CLIENTS => Some(SHORT_IDLE_TIMEOUT),
        _ => None,
    }
}

/// Fails if there is no room for a new connection to an app. Its request is then held again.
pub(crate) fn check_upstream(socket: &TcpSocket) -> Result<()> {
    if eighth_of(socket.as_raw_fd()) >= UPSTREAMS {
        return Error::e_explain(ErrorType::ConnectError, "too many open files");
    }
    Ok(())
}

/// Their client opens its own sockets, so these are counted instead. They get half of the last eighth.
pub(crate) fn max_auth_requests() -> usize {
    (limit() / 16).clamp(2, 1 << 16) as usize
}

fn eighth_of(descriptor: RawFd) -> u64 {
    u64::from(descriptor.unsigned_abs()) * 8 / limit().max(1)
}

fn limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft)
}
