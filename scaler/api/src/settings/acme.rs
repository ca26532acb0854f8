//! The settings for certificates by ACME.

/// Where certificates are ordered, and how many.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AcmeSettings {
    /// `acme-directory`. Without it, nothing is ordered.
    pub directory: Option<String>,
    /// `acme-email`
    pub email: Option<String>,
    /// `acme-ca-certificates`: further authorities to trust for the directory's own HTTPS, as PEM.
    pub ca_certificates: String,
    /// `acme-max-hosts-per-namespace`
    pub max_hosts_per_namespace: u32,
}

impl Default for AcmeSettings {
    fn default() -> Self {
        Self { directory: None, email: None, ca_certificates: String::new(), max_hosts_per_namespace: 20 }
    }
}
