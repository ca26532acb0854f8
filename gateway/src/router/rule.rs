//! A rule with its plugins built and its pools resolved.

use std::sync::Arc;

use tidegate_plugin::Plugin;
use tidegate_proto::{self as proto, PoolId, RouteId, SessionPersistence, SharedText};
use tidegate_traffic_split::{Split, VisitorSplit};

use super::field_edits::FieldEdits;
use super::matcher::Matcher;
use super::pool::PoolHandle;
use crate::host::{covers, key};
use crate::telemetry::RouteHost;
use crate::upstream::UpstreamConfig;

/// The route that a rule comes from, and the names under which it is served.
pub(crate) struct RuleOwner {
    pub(crate) route: RouteId,
    pub(crate) hosts: Box<[Arc<RouteHost>]>,
}

pub(crate) struct Rule {
    /// As the scaler sent it.
    pub(crate) source: proto::Rule,
    pub(crate) owner: Arc<RuleOwner>,
    pub(super) matcher: Matcher,
    /// Whether it or one of its branches has any.
    pub(super) has_access_rules: bool,
    /// Whose client certificates its plugins, or those of its branches, want to see.
    pub(super) client_authorities: Box<[SharedText]>,
    /// Rules that share its requests by weight, such as the back ends of an HTTPRoute.
    pub(crate) branches: Vec<Arc<Rule>>,
    pub(super) branch_split: Option<Split>,
    /// It chooses the branch for a client's request, if visitors are to stay on one.
    pub(crate) sticky_branches: Option<Box<VisitorSplit>>,
    pub(crate) plugins: Vec<Box<dyn Plugin>>,
    /// The position of the first of them that could not be built, and refuses every request.
    pub(crate) unbuilt_plugin: Option<usize>,
    /// Set if one of its plugins decides by the request's body.
    pub(crate) body_reader: Option<BodyReader>,
    /// Whether one of its plugins reads the request's headers.
    pub(crate) reads_headers: bool,
    /// What its plugins do to heads. `None` if their hooks must be called for that.
    pub(crate) request_edits: Option<Box<[FieldEdits]>>,
    pub(crate) response_edits: Option<Box<[FieldEdits]>>,
    /// The back ends that its plugins' configs name, such as a mirror's.
    pub(crate) plugin_backends: Vec<Arc<Rule>>,
    /// One for each entry of its split.
    pub(crate) pools: Vec<Arc<PoolHandle>>,
    pub(crate) upstream: UpstreamConfig,
    /// Its own, or that of its branches.
    pub(crate) session_persistence: Option<Arc<SessionPersistence>>,
}

/// The first of a rule's plugins that needs the request's whole body.
#[derive(Clone, Copy)]
pub(crate) struct BodyReader {
    pub(crate) index: usize,
    pub(crate) max_bytes: usize,
}

impl RuleOwner {
    /// The most specific of its names that covers the host which `host` gives. That is called only if it has several.
    pub(crate) fn host_for<H: AsRef<str>>(
        &self,
        host: impl FnOnce() -> Option<H>,
    ) -> Option<&Arc<RouteHost>> {
        if let [only] = &*self.hosts {
            return Some(only);
        }
        let host = host()?;
        self.hosts
            .iter()
            .filter(|own| covers(&own.name, host.as_ref()))
            .max_by_key(|own| key(&own.name).len())
    }
}

impl Rule {
    /// Whether it has every access rule of `other` and of that one's branches.
    pub(crate) fn is_as_strict_as(&self, other: &Self) -> bool {
        let mut access_rules = other.source.filters.iter().filter(|filter| filter.is_access_rule());
        access_rules.all(|filter| self.source.filters.contains(filter))
            && other.branches.iter().all(|branch| self.is_as_strict_as(branch))
    }

    /// The rule that serves the next request: this one, or one of its branches.
    pub(crate) fn choose_branch(self: &Arc<Self>) -> &Arc<Self> {
        let branch = self.branch_split.as_ref().and_then(|split| self.branches.get(split.next()));
        branch.map_or(self, Self::choose_branch)
    }

    pub(crate) fn branch_with_tag(&self, tag: &str) -> Option<&Arc<Self>> {
        self.branches.iter().find_map(|branch| {
            if branch.source.tag.as_deref() == Some(tag) { Some(branch) } else { branch.branch_with_tag(tag) }
        })
    }

    /// The pools that can get requests through it.
    pub(super) fn routed_pools(&self) -> Vec<&PoolId> {
        let mut pools = Vec::new();
        for target in &self.source.split {
            if target.weight > 0 && self.source.stop.is_none() {
                pools.push(&target.pool);
            }
        }
        for ((weight, _), branch) in self.source.branches.iter().zip(&self.branches) {
            if *weight > 0 || branch.source.tag.is_some() {
                pools.extend(branch.routed_pools());
            }
        }
        for backend in &self.plugin_backends {
            pools.extend(backend.routed_pools());
        }
        pools
    }
}
