//! What the requests of one client connection have in common.

use std::net::IpAddr;

use tidegate_plugin::ClientCertificates;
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
    /// Set if its TLS handshake asked for a certificate.
    pub(super) client_certificates: Option<ClientCertificates>,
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
            client_certificates: None,
            auth: ConnectionAuth::default(),
            borrowed: BorrowedConnections::default(),
        }
    }

    pub(crate) fn tls(
        listener: Listener,
        peer: IpAddr,
        server_name: Option<&str>,
        client_certificates: Option<ClientCertificates>,
    ) -> Self {
        let server_name = server_name.map(Into::into);
        Self { is_tls: true, server_name, client_certificates, ..Self::plain(listener, peer) }
    }
}
