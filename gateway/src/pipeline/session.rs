//! Session persistence: a token in a cookie or a header names the pool and the instance that have served a client.
//!
//! The token is not signed. A client that forges one can only choose among instances that the rule's split leads to.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::SET_COOKIE;
use http::{HeaderName, HeaderValue};
use tidegate_plugin::cookie;
use tidegate_proto::SessionPersistence;

use super::exchange::Exchange;
use crate::http::codec::ReceivedRequest;
use crate::router::Rule;

/// A request to a rule that has session persistence.
pub(super) struct Session {
    policy: Arc<SessionPersistence>,
    /// What the client has sent, if it is still valid.
    token: Option<Token>,
}

#[derive(Clone, Copy)]
struct Token {
    /// The fingerprints of the pool and of the instance.
    pool: u32,
    instance: u32,
    /// When the session began, in seconds since 1970.
    began: u64,
}

impl Session {
    pub(super) fn read(policy: &Arc<SessionPersistence>, request: &ReceivedRequest) -> Box<Self> {
        let sent = if policy.is_header {
            request.header().headers.get(&policy.name).map(HeaderValue::as_bytes)
        } else {
            cookie(request.header(), &policy.name)
        };
        let is_valid = |token: &Token| policy.lifetime.is_none_or(|lifetime| token.age() < lifetime);
        Box::new(Self { policy: policy.clone(), token: sent.and_then(Token::parse).filter(is_valid) })
    }

    /// The branch that leads to the session's pool.
    pub(super) fn branch<'r>(&self, rule: &'r Arc<Rule>) -> Option<&'r Arc<Rule>> {
        let mut untagged = rule.branches.iter().filter(|branch| branch.source.tag.is_none());
        untagged.find_map(|branch| self.target(branch).map(|_| branch).or_else(|| self.branch(branch)))
    }

    /// The index of the session's pool in the rule's split, while that pool has a share.
    pub(super) fn target(&self, rule: &Rule) -> Option<usize> {
        let pool = self.token?.pool;
        rule.source.split.iter().position(|target| target.weight > 0 && target.pool.fingerprint() == pool)
    }

    pub(super) fn instance(&self) -> Option<u32> {
        Some(self.token?.instance)
    }

    /// The header that gives the client a new token, unless the one that it has names the instance which answers.
    pub(super) fn renewal(&self, exchange: &Exchange) -> Option<(HeaderName, HeaderValue)> {
        let (rule, permit) = exchange.admitted().ok()?;
        let pool = rule.source.split.get(exchange.state.context.target?)?.pool.fingerprint();
        let instance = permit.endpoint().fingerprint();
        if self.token.is_some_and(|token| (token.pool, token.instance) == (pool, instance)) {
            return None;
        }
        let token = format!("{pool:x}.{instance:x}.{:x}", seconds_since_1970());
        let SessionPersistence { name, is_header, lifetime, is_permanent, .. } = &*self.policy;
        if *is_header {
            return Some((name.parse().ok()?, token.parse().ok()?));
        }
        let mut line = format!("{name}={token}; Path=/; HttpOnly");
        if let Some(lifetime) = lifetime.filter(|_| *is_permanent) {
            line += &format!("; Max-Age={}", lifetime.as_secs());
        }
        if exchange.state.context.origin.secure {
            line += "; Secure";
        }
        Some((SET_COOKIE, line.parse().ok()?))
    }
}

impl Token {
    fn parse(text: &[u8]) -> Option<Self> {
        let mut numbers =
            str::from_utf8(text).ok()?.split('.').map(|part| u64::from_str_radix(part, 16).ok());
        let (pool, instance, began) = (numbers.next()??, numbers.next()??, numbers.next()??);
        Some(Self { pool: pool.try_into().ok()?, instance: instance.try_into().ok()?, began })
    }

    fn age(&self) -> Duration {
        Duration::from_secs(seconds_since_1970().saturating_sub(self.began))
    }
}

fn seconds_since_1970() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
