//! Choosing a port for an instance.

use std::collections::BTreeSet;
use std::io;
use std::net::TcpListener;

use parking_lot::Mutex;

use super::LOOPBACK;

/// The ports that are assigned to instances. The kernel would hand out such a port again until the app binds it.
static ASSIGNED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// A free port, reserved for one instance until this is dropped.
pub(super) struct Port(u16);

impl Port {
    pub fn pick() -> io::Result<Self> {
        // Listeners on ports that are already assigned stay open, so that the kernel offers another port each time.
        let mut collisions = Vec::new();
        loop {
            let listener = TcpListener::bind((LOOPBACK, 0))?;
            let port = listener.local_addr()?.port();
            if ASSIGNED.lock().insert(port) {
                return Ok(Self(port));
            }
            collisions.push(listener);
        }
    }

    pub fn number(&self) -> u16 {
        self.0
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        ASSIGNED.lock().remove(&self.0);
    }
}
