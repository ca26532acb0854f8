//! The route table that requests are matched against. A published one never changes.

mod host;
mod rule;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use pingora_http::RequestHeader;
use tidegate_proto::Listener;

pub(crate) use self::host::{authority, host_name};
pub(crate) use self::rule::Rule;

/// The next table shares every shard with this one except those that an update touches.
const SHARDS: usize = 128;

type Shard = HashMap<Arc<str>, Arc<[Arc<Rule>]>>;

#[derive(Clone)]
pub(crate) struct Table {
    public: [Arc<Shard>; SHARDS],
    internal: [Arc<Shard>; SHARDS],
}

impl Default for Table {
    fn default() -> Self {
        let empty = || std::array::from_fn(|_| Arc::default());
        Self { public: empty(), internal: empty() }
    }
}

impl Table {
    /// The most specific rule for a request to `host`, as [`host_name`] gives it.
    pub(crate) fn find(&self, listener: Listener, host: &str, request: &RequestHeader) -> Option<&Arc<Rule>> {
        let shards = match listener {
            Listener::Public => &self.public,
            Listener::Internal => &self.internal,
        };
        shards[shard_of(host)].get(host)?.iter().find(|rule| rule.matches(request))
    }

    /// Replaces a host's rules. Among equally specific ones, the earlier wins.
    pub(crate) fn set(&mut self, listener: Listener, host: Arc<str>, mut rules: Vec<Arc<Rule>>) {
        let shards = match listener {
            Listener::Public => &mut self.public,
            Listener::Internal => &mut self.internal,
        };
        let shard = Arc::make_mut(&mut shards[shard_of(&host)]);
        if rules.is_empty() {
            shard.remove(&host);
        } else {
            rules.sort_by_key(|rule| Reverse(rule.specificity()));
            shard.insert(host, rules.into());
        }
    }
}

fn shard_of(host: &str) -> usize {
    host.bytes().fold(0_usize, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into())) % SHARDS
}
