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
use tidegate_proto::BasicAuth;
use tokio::sync::Semaphore;

use crate::htpasswd;

/// Hashing takes longer with the password's length.
const LONGEST_PASSWORD: usize = 256;

/// Guesses can take one core between them, and no more.
static HASHING: Semaphore = Semaphore::const_new(1);

/// Admits the users whose password is right.
pub struct Passwords(Arc<Accounts>);

struct Accounts {
    hashes: HashMap<Vec<u8>, String>,
    /// A quick, salted digest of each user's last good password, so that only the first request pays.
    known: Mutex<HashMap<Vec<u8>, [u8; 32]>>,
    salt: [u8; 16],
    /// Only one of this rule's guesses waits for [`HASHING`], so that rules take turns.
    turn: Semaphore,
    challenge: Refusal,
}

impl From<&BasicAuth> for Passwords {
    fn from(BasicAuth { realm, users }: &BasicAuth) -> Self {
        let quoted = format!("Basic realm=\"{}\"", realm.replace('\\', "\\\\").replace('"', "\\\""));
        let header = quoted.parse().unwrap_or(HeaderValue::from_static("Basic realm=\"\""));
        let refusal = Refusal::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Sign in to use this app.");
        Self(Arc::new(Accounts {
            hashes: users.iter().map(|(name, hash)| (name.clone().into_bytes(), hash.0.clone())).collect(),
            known: Mutex::default(),
            salt: rand::random(),
            turn: Semaphore::new(1),
            challenge: refusal.with(WWW_AUTHENTICATE, header),
        }))
    }
}

impl Plugin for Passwords {
    fn check(&self, request: &RequestHeader, _context: &Context) -> Option<Check> {
        let (accounts, offered) = (self.0.clone(), credentials(request));
        if offered.as_ref().is_some_and(|(user, password)| accounts.knows(user, password)) {
            return None;
        }
        Some(Box::pin(async move {
            match offered {
                Some((user, password)) if accounts.verify(&user, &password).await => Ok(Vec::new()),
                _ => Err(accounts.challenge.clone()),
            }
        }))
    }
}

impl Accounts {
    fn digest(&self, password: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.salt).chain_update(password).finalize().into()
    }

    fn knows(&self, user: &[u8], password: &[u8]) -> bool {
        let digest = self.digest(password);
        self.known.lock().get(user) == Some(&digest)
    }

    async fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        let Some(hash) = self.hashes.get(user).cloned() else { return false };
        let _turn = self.turn.acquire().await;
        if self.knows(user, password) {
            return true;
        }
        let (core, guess) = (HASHING.acquire().await, password.to_vec());
        let verdict = tokio::task::spawn_blocking(move || (htpasswd::verify(&guess, &hash), core).0);
        let is_right = verdict.await.unwrap_or(false);
        if is_right {
            self.known.lock().insert(user.to_vec(), self.digest(password));
        }
        is_right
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
