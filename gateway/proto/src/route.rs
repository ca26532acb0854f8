//! The route table: which requests go to which pools.

use serde::{Deserialize, Serialize};

use crate::{PoolId, Sleep, Stop};

/// Everything that one API object adds to the table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    /// The hosts that it serves.
    pub hosts: Vec<VirtualHost>,
}

/// Host names that share their rules.
///
/// When several routes name one host on one listener, their rules are pooled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VirtualHost {
    /// Where the names are served. Each listener has a table of its own.
    pub listener: Listener,
    /// Lower-case names without a port or a trailing dot.
    pub names: Vec<String>,
    /// The most specific matching rule wins: an exact path, then the longest prefix, then the most
    /// headers. Ties go to the lowest route id, then to the earliest rule.
    pub rules: Vec<Rule>,
}

/// A port of the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Listener {
    /// Reachable from outside.
    Public,
    /// Reachable only from inside the cluster.
    Internal,
}

/// What to do with the requests that match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rule {
    /// Which requests.
    pub when: Match,
    /// Headers to take off the request.
    pub remove_headers: Vec<String>,
    /// Headers to set on the request afterwards, replacing the client's.
    pub set_headers: Vec<(String, String)>,
    /// Answer with the stop page instead of forwarding.
    pub stop: Option<Stop>,
    /// Which requests may not wake the pools, and which get a waiting page.
    pub sleep: Option<Sleep>,
    /// The pools that share the requests.
    pub split: Vec<Target>,
}

/// Conditions that must all hold. The default matches every request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Match {
    /// The path, without the query.
    pub path: Option<PathMatch>,
    /// Request headers.
    pub headers: Vec<HeaderMatch>,
}

/// A condition on the path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PathMatch {
    /// The whole path.
    Exact(String),
    /// Whole leading segments: `/a` matches `/a` and `/a/b`, but not `/ab`.
    Prefix(String),
}

/// A header that must have exactly this value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeaderMatch {
    /// Its name, in any case.
    pub name: String,
    /// Its value.
    pub value: String,
}

/// One pool's share of a rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The pool.
    pub pool: PoolId,
    /// Its share, out of the sum of the rule's weights.
    pub weight: u32,
}
