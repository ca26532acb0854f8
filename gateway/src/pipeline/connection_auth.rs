//! NTLM and Negotiate sign in a connection and not a request. If another client's request reused that connection to
//! the app, it would run as the first client's user. So such a connection gets an [`Owner`], who alone may reuse it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::sync::OnceLock;

use http::header::AUTHORIZATION;
use tidegate_plugin::{Headers, signs_in_connection};

use crate::http::codec::{Headers as _, ReceivedRequest};
use crate::upstream::Owner;

/// Remembers that a client connection has used such a scheme, since its later requests carry no credentials.
#[derive(Default)]
pub(super) struct ConnectionAuth(OnceLock<u64>);

impl ConnectionAuth {
    pub(super) fn owner(&self, request: &ReceivedRequest, client: Option<IpAddr>) -> Option<Owner> {
        let signs_in =
            request.has("authorization") && request.values_of("authorization").any(signs_in_connection);
        let connection = if signs_in { self.0.get_or_init(rand::random) } else { self.0.get()? };
        // A trusted proxy sends the requests of many clients over one connection.
        Some(Owner(BuildHasherDefault::<DefaultHasher>::new().hash_one((connection, client))))
    }
}

/// A request that a plugin has given such credentials shares its connection with no other.
pub(super) fn owner_for_auth_headers(headers: &Headers) -> Option<Owner> {
    let signs_in = headers.iter().any(|(name, value)| name == AUTHORIZATION && signs_in_connection(value));
    signs_in.then(|| Owner(rand::random()))
}
