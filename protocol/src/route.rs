//! The route table: which requests go to which pools.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::filter::{Filter, StickyCookie};
use crate::forwarding::Forwarding;
use crate::ids::PoolId;
use crate::is_default::is_default;
use crate::listener::{Listener, OwnPort};
use crate::page::{Sleep, Stop};
use crate::shared::SharedText;
use crate::tls::Certificate;

/// The request header that chooses among the tags of a Knative Route.
pub const TAG_HEADER: &str = "Knative-Serving-Tag";
/// The one that tells a Knative app that no tag was chosen.
pub const DEFAULT_ROUTE_HEADER: &str = "Knative-Serving-Default-Route";

/// Everything that one API object adds to the table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Route {
    /// The hosts that it serves.
    pub hosts: Vec<VirtualHost>,
    /// The certificates that it brings.
    pub certificates: Vec<Certificate>,
    /// For each [`Certificate::source`], the chain followed by the key.
    pub pems: BTreeMap<String, SharedText>,
    /// The ports that it opens.
    pub ports: Vec<OwnPort>,
    /// When its object was made, in seconds. The older of two equally specific rules wins.
    pub created: i64,
}

/// Host names that share their rules.
///
/// When several routes name one host on one listener, their rules are pooled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VirtualHost {
    /// Where the names are served. Each listener has a table of its own.
    pub listener: Listener,
    /// Lower-case names without a port or a trailing dot. `*.example.com` is a wildcard, and `*` is any host.
    pub names: Vec<String>,
    /// The most specific matching rule wins: an exact path, the longest path, a method, the most headers, the
    /// most query parameters. Ties go to the oldest route, the lowest route id, and the earliest rule.
    pub rules: Vec<Rule>,
}

/// What to do with the requests that match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    /// Which requests.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Match,
    /// A branch with a tag gets every request whose [`TAG_HEADER`] names it, whatever the weights.
    #[serde(skip_serializing_if = "is_default")]
    pub tag: Option<Box<str>>,
    /// Keeps each visitor on one of the branches or, if there are none, on one pool of the split.
    #[serde(skip_serializing_if = "is_default")]
    pub sticky_split: Option<Arc<StickySplit>>,
    /// Rules that share the requests by weight. If there are any, the fields below are not used.
    #[serde(skip_serializing_if = "is_default")]
    pub branches: Vec<(u32, Rule)>,
    /// What is checked and edited, in order.
    pub filters: Vec<Filter>,
    /// Answer with the stop page instead of forwarding.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Option<Stop>,
    /// Which requests may not wake the pools, and which get a waiting page.
    #[serde(skip_serializing_if = "is_default")]
    pub sleep: Option<Sleep>,
    /// The pools that share the requests.
    #[serde(skip_serializing_if = "is_default")]
    pub split: Vec<Target>,
    /// How they are sent there.
    #[serde(skip_serializing_if = "is_default")]
    pub forwarding: Forwarding,
}

/// Conditions that must all hold. The default matches every request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Match {
    /// The path, decoded and normalised, without the query.
    pub path: Option<PathMatch>,
    /// The method.
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<String>,
    /// Request headers, by names in any case.
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Vec<(String, TextMatch)>,
    /// Query parameters. The first of each name counts.
    #[serde(skip_serializing_if = "is_default")]
    pub query: Vec<(String, TextMatch)>,
    /// The section of an [`OwnPort`] that the request must belong to.
    #[serde(skip_serializing_if = "is_default")]
    pub section: Option<String>,
}

/// A condition on the path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PathMatch {
    /// The whole path.
    Exact(String),
    /// Whole leading segments: `/a` matches `/a` and `/a/b`, but not `/ab`.
    Prefix(String),
    /// Leading characters: `/a` matches `/ab` too.
    Start(String),
    /// A [`Pattern`](crate::Pattern). Against other paths, it counts as this long.
    Pattern(String, usize),
    /// Leading characters in any case. Against other paths, it counts as this long.
    StartAnyCase(String, usize),
}

/// A condition on a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TextMatch {
    /// The whole value.
    Exact(String),
    /// A regular expression.
    Pattern(String),
}

/// One pool's share of a rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The pool.
    pub pool: PoolId,
    /// Its share, out of the sum of the rule's weights.
    pub weight: u32,
}

/// How a visitor is recognised. The shares of a sticky split are listed from the oldest version to the newest.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StickySplit {
    /// The cookie that each new visitor is given.
    pub cookie: StickyCookie,
    /// A request header that identifies a client which has no cookie.
    pub header: Option<String>,
}

impl StickySplit {
    /// Recognises visitors by this cookie, or else by this header.
    pub fn new(cookie: StickyCookie, header: Option<String>) -> Self {
        Self { cookie, header }
    }
}

impl Rule {
    /// A rule that sends every request to one pool.
    pub fn to(pool: PoolId) -> Self {
        Self { split: vec![Target { pool, weight: 1 }], ..Self::default() }
    }

    /// A rule that does nothing but run `filter`, which answers.
    pub fn answering(filter: Filter) -> Self {
        Self { filters: vec![filter], ..Self::default() }
    }
}
