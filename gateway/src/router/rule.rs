//! A rule with its plugins built and its pools resolved.

use std::sync::Arc;

use tidegate_plugin::Plugin;
use tidegate_proto::{self as proto, Filter, PoolId, RouteId};
use tidegate_traffic_split::Split;

use super::matcher::Matcher;
use super::resources::Resources;
use crate::pipeline::UpstreamConfig;
use crate::router::plugins;
use crate::router::pool::Backend;

const MILLION: u32 = 1_000_000;

pub(crate) struct Rule {
    pub(crate) source: proto::Rule,
    pub(crate) when: Matcher,
    /// Whether it or one of its branches has any.
    pub(crate) has_access_rules: bool,
    branches: Vec<Arc<Rule>>,
    branching: Option<Split>,
    pub(crate) plugins: Vec<Box<dyn Plugin>>,
    /// One for each entry of the split.
    pub(crate) backends: Vec<Arc<Backend>>,
    pub(crate) upstream: UpstreamConfig,
    pub(crate) mirrors: Vec<Arc<Mirror>>,
}

/// Where copies of a rule's requests go.
pub(crate) struct Mirror {
    pool: PoolId,
    pub(crate) backend: Arc<Backend>,
    pub(crate) upstream: UpstreamConfig,
    sample: Option<Split>,
}

/// Builds the rules of one route.
pub(crate) struct Builder<'a> {
    pub(crate) route: &'a RouteId,
    pub(crate) resources: &'a mut Resources,
    pub(crate) backend: &'a mut dyn FnMut(&PoolId) -> Arc<Backend>,
}

impl Builder<'_> {
    pub(crate) fn rule(&mut self, source: proto::Rule) -> Arc<Rule> {
        let weights: Vec<_> = source.branches.iter().map(|(weight, _)| *weight).collect();
        let branches: Vec<_> = source.branches.iter().map(|(_, rule)| self.rule(rule.clone())).collect();
        let when = Matcher::new(&source.when);
        self.resources.new_patterns.extend(when.patterns());
        Arc::new(Rule {
            mirrors: source.filters.iter().filter_map(|filter| self.mirror(filter)).collect(),
            when,
            has_access_rules: source.filters.iter().any(Filter::is_access_rule)
                || branches.iter().any(|branch| branch.has_access_rules),
            branches,
            branching: Split::new(&weights),
            plugins: plugins::chain(self.route, &source, self.resources),
            backends: source.split.iter().map(|target| (self.backend)(&target.pool)).collect(),
            upstream: UpstreamConfig::new(&source.forwarding, self.resources),
            source,
        })
    }

    fn mirror(&mut self, filter: &Filter) -> Option<Arc<Mirror>> {
        let Filter::Mirror(proto::Mirror { pool, forwarding, per_million }) = filter else { return None };
        Some(Arc::new(Mirror {
            pool: pool.clone(),
            backend: (self.backend)(pool),
            upstream: UpstreamConfig::new(forwarding, self.resources),
            sample: Split::new(&[*per_million, MILLION.saturating_sub(*per_million)]),
        }))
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
    pub(crate) fn choose(self: &Arc<Self>) -> &Arc<Self> {
        self.branching.as_ref().and_then(|split| self.branches.get(split.next())).map_or(self, Self::choose)
    }

    /// The pools to which it sends requests.
    pub(crate) fn weighted(&self) -> Vec<(&PoolId, &Arc<Backend>)> {
        let targets = self.source.split.iter().zip(&self.backends);
        let own = targets.filter(|(target, _)| target.weight > 0 && self.source.stop.is_none());
        let branches = self.source.branches.iter().zip(&self.branches).filter(|((weight, _), _)| *weight > 0);
        own.map(|(target, backend)| (&target.pool, backend))
            .chain(self.mirrors.iter().map(|mirror| (&mirror.pool, &mirror.backend)))
            .chain(branches.flat_map(|(_, branch)| branch.weighted()))
            .collect()
    }
}

impl Mirror {
    /// Whether the next request is copied.
    pub(crate) fn is_due(&self) -> bool {
        self.sample.as_ref().is_some_and(|sample| sample.next() == 0)
    }
}
