//! Keeps a connection that NTLM or Negotiate has signed in at the app for the client that signed in.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::sync::OnceLock;

use http::header::AUTHORIZATION;
use pingora_http::RequestHeader;
use tidegate_access::signs_in_connection;
use tidegate_plugin::Headers;

/// Upstream connections are reused only between requests with the same owner. Most requests have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Owner(u64);

/// Remembers that a client connection has used such a scheme, since its later requests carry no credentials.
#[derive(Default)]
pub(crate) struct SignIn(OnceLock<Owner>);

impl Owner {
    /// For a request that shares its connection with no other.
    pub(crate) fn unique() -> Self {
        Self(rand::random())
    }

    /// For a request that a check has given such credentials.
    pub(crate) fn of_vouched(headers: &Headers) -> Option<Self> {
        headers
            .iter()
            .any(|(name, value)| name == AUTHORIZATION && signs_in_connection(value))
            .then(Self::unique)
    }

    /// The handshake takes several requests, which must all reach one instance.
    pub(crate) fn affinity(self) -> u32 {
        self.0 as u32
    }
}

impl SignIn {
    pub(crate) fn owner(&self, request: &RequestHeader, client: Option<IpAddr>) -> Option<Owner> {
        let connection = if signs_in(request) { self.0.get_or_init(Owner::unique) } else { self.0.get()? };
        // A trusted proxy sends the requests of many clients over one connection.
        Some(Owner(BuildHasherDefault::<DefaultHasher>::new().hash_one((connection, client))))
    }
}

pub(crate) fn signs_in(request: &RequestHeader) -> bool {
    request.headers.get_all(AUTHORIZATION).iter().any(signs_in_connection)
}
