//! A parsed htpasswd file, with a cache of the passwords that were found right.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tidegate_proto::hash_cost;

use crate::hashing::HashingShare;
use crate::htpasswd;

/// Users and their hashes. Any number of rules may share one.
pub(crate) struct PasswordFile {
    hashes: HashMap<Vec<u8>, String>,
    /// A quick, salted digest of each user's last good password, so that only the first request needs the slow hash.
    verified: Mutex<HashMap<Vec<u8>, [u8; 32]>>,
    salt: [u8; 16],
}

/// What a client offers.
pub(crate) struct Credentials {
    pub(crate) user: Vec<u8>,
    pub(crate) password: Vec<u8>,
}

impl PasswordFile {
    pub(crate) fn parse(text: &str) -> Self {
        let hashes = htpasswd::users(text).map(|(name, hash)| (name.into(), hash.into())).collect();
        Self { hashes, verified: Mutex::default(), salt: rand::random() }
    }

    /// Whether these credentials were found right before.
    pub(crate) fn is_cached(&self, credentials: &Credentials) -> bool {
        let digest = self.digest(&credentials.password);
        self.verified.lock().get(&credentials.user) == Some(&digest)
    }

    pub(crate) async fn verify(self: Arc<Self>, share: &HashingShare, credentials: Credentials) -> bool {
        let Some(hash) = self.hashes.get(&credentials.user).cloned() else { return false };
        let Ok(cost) = hash_cost(&hash) else { return false };
        let verify = move || {
            // A browser sends several requests at once. The first may have filled the cache while this one waited.
            let is_right = self.is_cached(&credentials) || htpasswd::verify(&credentials.password, &hash);
            if is_right {
                self.verified.lock().insert(credentials.user, self.digest(&credentials.password));
            }
            is_right
        };
        share.run(cost, verify).await
    }

    fn digest(&self, password: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.salt).chain_update(password).finalize().into()
    }
}
