//! A question to the gateway about its table, for `tidegate routes` and `tidegate why URL`, and the answer.
//!
//! The listings become part of those commands' JSON, so they hold no plugin's config and every field has a default.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::ids::RouteId;

/// Asks what the gateway serves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The answer repeats it.
    pub id: u64,
    /// The routes to list.
    pub routes: BTreeSet<RouteId>,
    /// A request to match. With one, only the hosts that cover its own are listed.
    pub request: Option<SampleRequest>,
}

/// A request that is matched, but not sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SampleRequest {
    /// Its method.
    pub method: String,
    /// An `http` or `https` URL.
    pub url: String,
    /// Its headers.
    pub headers: Vec<(String, String)>,
}

/// The answer to an [`Inspection`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InspectionResult {
    /// The question's.
    pub id: u64,
    /// The hosts of the routes that were asked for.
    pub hosts: Vec<(RouteId, HostListing)>,
    /// The rule that the sample request meets, as the only one of its host.
    pub matched: Option<(RouteId, HostListing)>,
    /// Why the sample request reaches no rule.
    pub refusal: Option<OwnAnswer>,
}

/// The rules that one route has for one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostListing {
    /// The name as it is configured, which may be a wildcard.
    pub host: String,
    /// The shorter names of a cluster-local host.
    pub aliases: Vec<String>,
    /// The port that clients dial, if it is a Gateway's or one of a Service's `tcp-ports`.
    pub port: Option<u16>,
    /// Whether it is reachable only from inside the cluster.
    pub cluster_local: bool,
    /// Whether its rules forward connections, and not requests.
    pub tcp: bool,
    /// The certificate that a client which asks for the host is offered.
    pub certificate: Option<CertificateListing>,
    /// Its rules.
    pub rules: Vec<RuleListing>,
}

/// A certificate in use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct CertificateListing {
    /// Where it comes from.
    pub source: String,
    /// When it expires, in seconds since 1970.
    pub expires: i64,
    /// Whether it is valid for the host. If none is, another is offered all the same.
    pub covers_host: bool,
}

/// One rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RuleListing {
    /// The paths that it takes: `/a` for a prefix, `= /a` for that path alone, `/a*` for any that starts so, `~ ^/a` for
    /// a regular expression, and `*` for all that no other rule takes.
    pub path: String,
    /// Its other conditions, such as `header X-Canary = always`.
    pub conditions: Vec<String>,
    /// Where its requests go.
    pub backends: Vec<BackendListing>,
    /// Whether it never matches, because an earlier rule of the host has the same conditions.
    pub shadowed: bool,
}

/// What becomes of a share of a rule's requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct BackendListing {
    /// The share, in hundredths of a percent. It is absent if a tag or a plugin chooses this back end.
    pub basis_points: Option<u32>,
    /// The value of the tag header that chooses it.
    pub tag: Option<String>,
    /// The plugins on the way, in order.
    pub plugins: Vec<PluginListing>,
    /// The namespace of its Service. This and the next two are empty if the rule leads to no Service.
    pub namespace: String,
    /// That Service.
    pub service: String,
    /// Its Revision, if it has Revisions.
    pub revision: String,
    /// The instances that take requests.
    pub ready: u32,
    /// Those among them to which this gateway's last connection has failed.
    pub unreachable: u32,
    /// The instances that are on their way.
    pub starting: u32,
    /// What the gateway answers in place of the back end.
    pub answer: Option<OwnAnswer>,
}

/// One plugin of a rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginListing {
    /// Its type.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Its Plugin object as `namespace/name`, unless it comes from an annotation or a filter.
    pub object: Option<String>,
    /// Whether it decides who may pass.
    pub is_access_rule: bool,
}

/// An answer that the gateway gives itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OwnAnswer {
    /// Its HTTP status. It is absent if the client gets no further than its TLS handshake.
    pub status: Option<u16>,
    /// Its `Tidegate-Reason`.
    pub reason: String,
    /// Whole sentences that say more.
    pub message: String,
}

impl Inspection {
    /// Asks for these routes, and perhaps about one request.
    pub fn new(routes: BTreeSet<RouteId>, request: Option<SampleRequest>) -> Self {
        Self { id: 0, routes, request }
    }
}

impl SampleRequest {
    /// Describes a request.
    pub fn new(method: String, url: String, headers: Vec<(String, String)>) -> Self {
        Self { method, url, headers }
    }
}

impl CertificateListing {
    /// Describes a certificate.
    pub fn new(source: String, expires: i64, covers_host: bool) -> Self {
        Self { source, expires, covers_host }
    }
}

impl RuleListing {
    /// Describes a rule.
    pub fn new(path: String, conditions: Vec<String>, backends: Vec<BackendListing>) -> Self {
        Self { path, conditions, backends, shadowed: false }
    }
}

impl PluginListing {
    /// Describes a plugin.
    pub fn new(type_name: String, object: Option<String>, is_access_rule: bool) -> Self {
        Self { type_name, object, is_access_rule }
    }
}

impl OwnAnswer {
    /// Describes an answer.
    pub fn new(status: Option<u16>, reason: &str, message: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), message: message.into() }
    }
}
