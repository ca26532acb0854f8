//! What the leader asks of the ACME client.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidegate_api::AcmeSettings;

/// The certificates that should exist.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CertificateDemand {
    /// Where to order them.
    pub settings: AcmeSettings,
    /// For each namespace, its hosts.
    pub hosts: Arc<BTreeMap<String, BTreeSet<String>>>,
}
