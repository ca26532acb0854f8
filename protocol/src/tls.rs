//! Certificates, towards clients and towards apps.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::listener::Listener;
use crate::shared::SharedText;

/// Text that must stay out of logs.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Private(pub String);

impl fmt::Debug for Private {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(private)")
    }
}

/// A certificate, and the names that it is offered for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Certificate {
    /// Where it is offered.
    pub listener: Listener,
    /// As in [`VirtualHost::names`](crate::VirtualHost). With none, it is offered for those that it lists itself.
    pub names: Vec<String>,
    /// Where it comes from.
    pub source: String,
    /// The chain and the key as PEM, unless [`Route::pems`](crate::Route) has them. While neither does, the
    /// gateway keeps serving the last ones from the same source.
    pub pem: Option<(String, Private)>,
}

/// TLS towards an app.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BackendTls {
    /// The name that is asked for, and that the app's certificate must have. It may be empty.
    pub server_name: String,
    /// Who must have signed that certificate.
    pub trust: Trust,
    /// What the gateway offers in the handshake.
    #[serde(default)]
    pub client: TlsClientOptions,
}

/// The gateway's side of a TLS handshake with an app.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TlsClientOptions {
    /// The chain and the key with which it identifies itself, as PEM.
    pub certificate: Option<SharedText>,
    /// The server's name is checked, but not sent.
    pub omits_sni: bool,
    /// TLS 1.2 is refused.
    pub requires_tls13: bool,
    /// If there are any, the app's certificate must have one of these in place of the server's name.
    pub subject_alt_names: Vec<SubjectAltName>,
}

/// A name that a certificate can have.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SubjectAltName {
    /// A host name.
    Dns(String),
    /// A URI, such as a SPIFFE id.
    Uri(String),
}

impl BackendTls {
    /// TLS 1.2 or 1.3, with no client certificate.
    pub fn new(server_name: impl Into<String>, trust: Trust) -> Self {
        Self { server_name: server_name.into(), trust, client: TlsClientOptions::default() }
    }
}

/// The signers of an app's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Trust {
    /// Nothing is checked.
    Anyone,
    /// The authorities that the gateway's system trusts.
    System,
    /// These, as PEM.
    Only(String),
    /// The same, from files that any number of rules may share.
    Bundles(Vec<SharedText>),
}
