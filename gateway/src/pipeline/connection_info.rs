//! What the requests of one client connection have in common.

use std::net::IpAddr;

use tidegate_proto::Listener;

use super::connection_auth::ConnectionAuth;
use crate::upstream::BorrowedConnections;

pub(crate) struct ConnectionInfo {
    pub(super) listener: Listener,
    /// The other end, or the client that its PROXY protocol header names.
    pub(super) peer: IpAddr,
    pub(super) is_tls: bool,
    /// The name that it asked for in its TLS handshake.
    pub(super) server_name: Option<Box<str>>,
    pub(super) auth: ConnectionAuth,
    pub(super) borrowed: BorrowedConnections,
}

impl ConnectionInfo {
    pub(crate) fn plain(listener: Listener, peer: IpAddr) -> Self {
        Self {
            listener,
            peer,
            is_tls: false,
            server_name: None,
            auth: ConnectionAuth::default(),
            borrowed: BorrowedConnections::default(),
        }
    }

    pub(crate) fn tls(listener: Listener, peer: IpAddr, server_name: Option<&str>) -> Self {
        Self { is_tls: true, server_name: server_name.map(Into::into), ..Self::plain(listener, peer) }
    }
}
