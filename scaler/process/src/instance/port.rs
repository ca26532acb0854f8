//! Choosing a port for an instance.

use std::collections::BTreeSet;
use std::io;
use std::net::TcpListener;

use parking_lot::Mutex;

use super::LOOPBACK;

/// Until an app binds its port, the kernel would offer it again.
static PROMISED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// A port that is ours to give to one instance.
pub(super) struct Port(u16);

impl Port {
    pub fn pick() -> io::Result<Self> {
        let mut refused = Vec::new();
        loop {
            let listener = TcpListener::bind((LOOPBACK, 0))?;
            let port = listener.local_addr()?.port();
            if PROMISED.lock().insert(port) {
                return Ok(Self(port));
            }
            refused.push(listener);
        }
    }

    pub fn number(&self) -> u16 {
        self.0
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        PROMISED.lock().remove(&self.0);
    }
}
