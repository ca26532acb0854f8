//! Orders and renews certificates by ACME's HTTP-01 challenge.
//!
//! The engine says which hosts need one, and every gateway answers the challenges. All that this crate remembers is in
//! the [records](tidegate_api::acme) of a [`Store`], so a new leader goes on where the last one stopped.

mod client;
mod issuer;
mod record;
mod schedule;

use std::collections::BTreeMap;
use std::io;

pub use crate::issuer::run;

/// A record's keys and values.
pub type Entries = BTreeMap<String, String>;

/// Where the records are kept.
pub trait Store: Send + Sync {
    /// Every record, by its name.
    fn list(&self) -> impl Future<Output = io::Result<BTreeMap<String, Entries>>> + Send;

    /// Adds a record. It fails if there is one of that name.
    fn create(&self, name: &str, entries: Entries) -> impl Future<Output = io::Result<()>> + Send;

    /// Replaces a record.
    fn replace(&self, name: &str, entries: Entries) -> impl Future<Output = io::Result<()>> + Send;

    /// Removes a record.
    fn delete(&self, name: &str) -> impl Future<Output = io::Result<()>> + Send;
}
