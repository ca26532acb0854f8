//! The records in which certificates from ACME are kept. Each is a Secret in Tidegate's own namespace or, without a
//! cluster, a file in the state folder. The leader writes them, and every scaler reads them.

/// The record of the account.
pub const ACCOUNT: &str = "tidegate-acme";
/// The key under which that record holds the thumbprint that answers challenges.
pub const THUMBPRINT: &str = "thumbprint";
/// The key under which a host's record says why its last order failed.
pub const ERROR: &str = "error";

/// The name of a host's record, which holds its certificate as a TLS Secret does.
pub fn record_name(host: &str) -> String {
    format!("{ACCOUNT}.{host}")
}
