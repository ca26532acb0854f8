//! What the gateway tells plugins through [`RequestState::extensions`](crate::RequestState::extensions).

use std::sync::Arc;

use bytes::Bytes;
use http::{Extensions, HeaderValue};
use parking_lot::Mutex;

/// The request's `X-Request-Id`, be it the client's or the gateway's. It is there if a plugin of the rule reads headers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RequestId(pub HeaderValue);

/// The client's answer when its TLS handshake asked for a certificate. It is absent if the handshake did not ask.
///
/// The gateway has checked that the client holds the key of the first certificate, and nothing else.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientCertificates {
    /// The certificates as DER, with the client's own first. It is empty if the client sent none.
    pub chain: Arc<[Bytes]>,
    cache: Arc<Mutex<Extensions>>,
}

impl RequestId {
    /// Wraps an id.
    pub fn new(id: HeaderValue) -> Self {
        Self(id)
    }
}

impl ClientCertificates {
    /// The certificates of a new connection.
    pub fn new(chain: impl IntoIterator<Item = Bytes>) -> Self {
        Self { chain: chain.into_iter().collect(), cache: Arc::default() }
    }

    /// Runs `use_cache` on values that last as long as the connection, so that a chain need be verified only once.
    pub fn with_cache<T>(&self, use_cache: impl FnOnce(&mut Extensions) -> T) -> T {
        use_cache(&mut self.cache.lock())
    }
}
