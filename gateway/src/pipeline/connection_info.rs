//! What the requests of one client connection have in common.

use std::net::IpAddr;

use tidegate_plugin::ClientCertificates;
use tidegate_proto::{Listener, OwnPort};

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
    /// The Gateway's port whose authorities have signed its certificate, if the handshake required that.
    verified_for: Option<u16>,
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
            verified_for: None,
            auth: ConnectionAuth::default(),
            borrowed: BorrowedConnections::default(),
        }
    }

    pub(crate) fn tls(
        listener: Listener,
        peer: IpAddr,
        server_name: Option<Box<str>>,
        client_certificates: Option<ClientCertificates>,
        verified_for: Option<u16>,
    ) -> Self {
        Self { is_tls: true, server_name, client_certificates, verified_for, ..Self::plain(listener, peer) }
    }

    /// Whether it has shown the certificate that a port requires, if any. It may have named another host in its
    /// handshake, or be older than the requirement.
    pub(super) fn may_use(&self, port: &OwnPort) -> bool {
        port.client_validation.as_ref().is_none_or(|validation| validation.is_optional)
            || self.verified_for == Some(port.number)
    }
}
