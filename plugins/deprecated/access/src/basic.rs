//! HTTP's Basic authentication.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tidegate_plugin::{Check, Context, Plugin, Refusal, RequestHeader};
use tidegate_proto::{BasicAuth, hash_cost};

use crate::{HashingShare, htpasswd};

/// Hashing takes longer with the password's length.
const LONGEST_PASSWORD: usize = 256;

/// Admits the users whose password is right.
pub struct Passwords {
    file: Arc<PasswordFile>,
    share: Arc<HashingShare>,
    challenge: Refusal,
}

/// Users and their hashes. Any number of rules may share one.
#[non_exhaustive]
pub struct PasswordFile {
    hashes: HashMap<Vec<u8>, String>,
    /// A quick, salted digest of each user's last good password, so that only the first request pays.
    known: Mutex<HashMap<Vec<u8>, [u8; 32]>>,
    salt: [u8; 16],
}

impl Passwords {
    /// `share` is that of the rule's route.
    pub fn new(realm: &str, file: Arc<PasswordFile>, share: Arc<HashingShare>) -> Self {
        let quoted = format!("Basic realm=\"{}\"", realm.replace('\\', "\\\\").replace('"', "\\\""));
        let header = quoted.parse().unwrap_or(HeaderValue::from_static("Basic realm=\"\""));
        let refusal = Refusal::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Sign in to use this app.");
        Self { file, share, challenge: refusal.with(WWW_AUTHENTICATE, header) }
    }
}

impl From<&BasicAuth> for Passwords {
    fn from(BasicAuth { realm, users }: &BasicAuth) -> Self {
        let file = PasswordFile::of(users.iter().map(|(name, hash)| (name.as_str(), hash.0.as_str())));
        Self::new(realm, Arc::new(file), Arc::default())
    }
}

impl Plugin for Passwords {
    fn check(&self, request: &RequestHeader, _context: &Context) -> Option<Check> {
        let offered = credentials(request);
        if offered.as_ref().is_some_and(|(user, password)| self.file.knows(user, password)) {
            return None;
        }
        let (file, share, challenge) = (self.file.clone(), self.share.clone(), self.challenge.clone());
        Some(Box::pin(async move {
            let Some((user, password)) = offered else { return Err(challenge) };
            if file.verify(&share, user, password).await { Ok(Vec::new()) } else { Err(challenge) }
        }))
    }
}

impl PasswordFile {
    /// Reads lines of `name:hash`.
    pub fn parse(text: &str) -> Self {
        Self::of(text.lines().filter_map(|line| line.split_once(':')))
    }

    fn of<'a>(users: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let hashes = users.map(|(name, hash)| (name.into(), hash.into())).collect();
        Self { hashes, known: Mutex::default(), salt: rand::random() }
    }

    fn digest(&self, password: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.salt).chain_update(password).finalize().into()
    }

    fn knows(&self, user: &[u8], password: &[u8]) -> bool {
        let digest = self.digest(password);
        self.known.lock().get(user) == Some(&digest)
    }

    async fn verify(self: Arc<Self>, share: &HashingShare, user: Vec<u8>, password: Vec<u8>) -> bool {
        let Some(hash) = self.hashes.get(&user).cloned() else { return false };
        let Ok(cost) = hash_cost(&hash) else { return false };
        let verify = move || {
            // A browser sends several requests at once, and the first has paid for the others by now.
            let is_right = self.knows(&user, &password) || htpasswd::verify(&password, &hash);
            if is_right {
                self.known.lock().insert(user, self.digest(&password));
            }
            is_right
        };
        share.run(cost, verify).await
    }
}

fn credentials(request: &RequestHeader) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let mut user =
        BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let password = user.split_off(user.iter().position(|&byte| byte == b':')? + 1);
    user.pop();
    (password.len() <= LONGEST_PASSWORD).then_some((user, password))
}
