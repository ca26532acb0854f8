//! Consistent hashing, so that few keys move when an instance comes or goes.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use pingora_load_balancing::Backend;
use pingora_load_balancing::selection::{BackendIter, BackendSelection, Consistent};

/// How many positions of the ring are tried for an instance with room.
const MAX_STEPS: usize = 64;

#[derive(Clone)]
pub(super) struct Ring(Arc<Consistent>);

impl Ring {
    pub(super) fn new(addresses: impl Iterator<Item = SocketAddr>) -> Self {
        let backends = addresses.filter_map(|address| Backend::new(&address.to_string()).ok());
        Self(Arc::new(Consistent::build(&backends.collect())))
    }

    /// The first address from the key's place on that `has_room`.
    pub(super) fn find(&self, key: u32, has_room: impl Fn(SocketAddr) -> bool) -> Option<SocketAddr> {
        let mut places = self.0.iter(&key.to_be_bytes());
        let addresses = std::iter::from_fn(|| places.next()?.addr.as_inet().copied());
        addresses.take(MAX_STEPS).find(|&address| has_room(address))
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Ring")
    }
}
