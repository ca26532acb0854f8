//! Consistent hashing, so that few keys move when an instance comes or goes.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use pingora_ketama::{Bucket, Continuum};

/// How many positions of the ring are tried for an instance with room.
const MAX_STEPS: usize = 64;

#[derive(Clone)]
pub(super) struct Ring(Arc<Continuum>);

impl Ring {
    /// The addresses are sorted, so that every gateway builds the same ring.
    pub(super) fn new(addresses: impl Iterator<Item = SocketAddr>) -> Self {
        let sorted: BTreeSet<_> = addresses.collect();
        let buckets: Vec<_> = sorted.into_iter().map(|address| Bucket::new(address, 1)).collect();
        Self(Arc::new(Continuum::new(&buckets)))
    }

    /// The first address from the key's place on that `has_room`.
    pub(super) fn find(&self, key: u32, has_room: impl Fn(SocketAddr) -> bool) -> Option<SocketAddr> {
        self.0.node_iter(&key.to_be_bytes()).take(MAX_STEPS).copied().find(|&address| has_room(address))
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Ring")
    }
}
