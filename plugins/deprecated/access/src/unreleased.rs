//! What the gateway needs for as long as it does not build its plugins from the registry. No release has these.

use std::sync::Arc;

pub use tidegate_plugin::signs_in_connection;
use tidegate_plugin::{Check, Context, Plugin, RequestHeader};
use tidegate_proto::{Filter, RouteId, SharedText};
use tokio::sync::Semaphore;

use crate::deprecated::{Doorman, Passwords, build, new_route};

/// Users and their hashes.
pub struct PasswordFile(SharedText);

/// One route's share of the hashing thread.
pub struct HashingShare(RouteId);

/// Keeps the file and the share in the gateway's caches.
struct Retaining(
    Passwords,
    #[expect(dead_code, reason = "they are only kept")] (Arc<PasswordFile>, Arc<HashingShare>),
);

impl PasswordFile {
    /// Reads lines of `name:hash`.
    pub fn parse(text: &str) -> Self {
        Self(SharedText::new(new_route().as_str(), text))
    }
}

impl Default for HashingShare {
    fn default() -> Self {
        Self(new_route())
    }
}

impl Passwords {
    /// `share` is that of the rule's route.
    pub fn new(realm: &str, file: Arc<PasswordFile>, share: Arc<HashingShare>) -> Self {
        let plugin =
            Self(build(&Filter::PasswordFile { realm: realm.into(), users: file.0.clone() }, &share.0));
        Self(Some(Box::new(Retaining(plugin, (file, share)))))
    }
}

impl Doorman {
    /// Has each request to the auth server wait for a permit of `limit`. Limits are taken in order.
    pub fn limited_by(mut self, limit: Arc<Semaphore>) -> Self {
        self.1.push(limit);
        self
    }
}

impl Plugin for Retaining {
    fn check(&self, request: &RequestHeader, context: &Context) -> Option<Check> {
        self.0.check(request, context)
    }
}
