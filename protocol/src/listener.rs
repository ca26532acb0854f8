//! Where the gateway listens.

use serde::{Deserialize, Serialize};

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
}

/// A port that is opened for one Gateway.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
}
