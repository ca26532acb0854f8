//! Ports for the listeners of Gateways, which a test must name before Tidegate binds them.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU16, Ordering};

use super::Port;

/// The port is below the ephemeral range, so no other test's socket can take it before Tidegate binds it.
pub fn free_port() -> SocketAddr {
    static NEXT_OFFSET: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 50) as u16 * 250;
    loop {
        let address = SocketAddr::from(([127, 0, 0, 1], first + NEXT_OFFSET.fetch_add(1, Ordering::Relaxed)));
        // This must not listen. A process that another test is spawning has a copy of every socket until it calls
        // exec, and that copy would take a connection that is meant for Tidegate.
        if Port::reserve_at(address).is_ok() {
            return address;
        }
    }
}
