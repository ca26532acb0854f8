//! Where the gateway listens.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::is_default::is_default;
use crate::shared::SharedText;

/// A table of the gateway, and the ports that lead to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Listener {
    /// Reachable from outside, with and without TLS. A wildcard stands for one label, and only the rules of the
    /// closest host are tried, so that one namespace's requests never reach another's wildcard.
    Public,
    /// The same, reachable only from inside the cluster.
    Internal,
    /// The [`OwnPort`] with this number. A wildcard stands for any number of labels, and a request that no
    /// rule of the closest host matches goes on to the next.
    Own(u16),
    /// No port leads here. Plugins' own requests find Kubernetes Services in it, each under `HOST:PORT`.
    Subrequests,
    /// The connections to this [`OwnPort`] that are forwarded as TCP. They are matched as in [`Self::Own`], by the
    /// server name in their TLS handshake or, without TLS, by `*`.
    Tcp(u16),
    /// The same for a port that is reachable only from inside the cluster.
    InternalTcp(u16),
    /// The connections to the public TLS port that are forwarded as TCP, still encrypted. They are matched as in
    /// [`Self::Public`], by their server name.
    Passthrough,
}

/// A port that is opened for one Gateway, or for one of a Service's `tcp-ports`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OwnPort {
    /// The number that is bound.
    pub number: u16,
    /// The number that clients connect to.
    pub public: u16,
    /// Whether it speaks TLS.
    pub tls: bool,
    /// The host names of the Gateway's listeners on this port. A request belongs to the closest; see [`Match::section`](crate::Match::section).
    pub sections: Vec<String>,
    /// It is not bound. [`Listener::Public`] passes it the requests for hosts that its own table does not name.
    #[serde(default)]
    pub shared: bool,
    /// It is reachable only from inside the cluster, and forwards TCP by [`Listener::InternalTcp`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub internal: bool,
    /// The sections whose connections are forwarded as TCP. The others speak HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tcp_sections: BTreeMap<String, TcpMode>,
    /// The certificates that HTTPS clients are asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_validation: Option<ClientValidation>,
}

/// What the gateway does with a connection's bytes when it forwards them as TCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TcpMode {
    /// They reach the app as they came, encrypted or not.
    Passthrough,
    /// The gateway terminates TLS, and the app gets what was inside.
    Terminate,
}

/// Which client certificates a TLS handshake accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientValidation {
    /// Bundles of PEM. With none, no certificate is valid.
    pub authorities: Vec<SharedText>,
    /// A client with an invalid certificate, or with none, is accepted too.
    pub is_optional: bool,
}

impl Listener {
    /// Whether its rules forward connections, and not requests.
    pub fn is_tcp(self) -> bool {
        matches!(self, Self::Tcp(_) | Self::InternalTcp(_) | Self::Passthrough)
    }

    /// Whether its port is reachable only from inside the cluster.
    pub fn is_internal(self) -> bool {
        matches!(self, Self::Internal | Self::InternalTcp(_))
    }

    /// Whether it belongs to a Gateway, so that hosts are matched by Gateway API's rules.
    pub fn is_gateway_api(self) -> bool {
        matches!(self, Self::Own(_) | Self::Tcp(_))
    }
}

impl OwnPort {
    /// The table for a connection that has just been accepted. With TLS, its server name may yet lead to another.
    pub fn listener(&self) -> Listener {
        if self.internal {
            Listener::InternalTcp(self.number)
        } else if self.tls || self.tcp_sections.is_empty() {
            Listener::Own(self.number)
        } else {
            Listener::Tcp(self.number)
        }
    }
}
