//! A rule with its plugins built and its pools resolved.

use std::sync::Arc;

use tidegate_plugin::Plugin;
use tidegate_proto::{self as proto, Filter, PoolId};
use tidegate_traffic_split::Split;

use super::matcher::Matcher;
use crate::backend::Backend;
use crate::plugins;
use crate::proxy::Dialling;

const MILLION: u32 = 1_000_000;

pub(crate) struct Rule {
    pub(crate) source: proto::Rule,
    pub(super) when: Matcher,
    branches: Vec<Arc<Rule>>,
    branching: Option<Split>,
    pub(crate) plugins: Vec<Box<dyn Plugin>>,
    /// One for each entry of the split.
    pub(crate) backends: Vec<Arc<Backend>>,
    pub(crate) dialling: Dialling,
    pub(crate) mirrors: Vec<Arc<Mirror>>,
}

/// Where copies of a rule's requests go.
pub(crate) struct Mirror {
    pool: PoolId,
    pub(crate) backend: Arc<Backend>,
    pub(crate) dialling: Dialling,
    sample: Option<Split>,
}

impl Rule {
    pub(crate) fn new(source: proto::Rule, backend: &mut impl FnMut(&PoolId) -> Arc<Backend>) -> Self {
        let weights: Vec<_> = source.branches.iter().map(|(weight, _)| *weight).collect();
        let mirrors = source.filters.iter().filter_map(|filter| {
            let Filter::Mirror(proto::Mirror { pool, forwarding, per_million }) = filter else { return None };
            let sample = Split::new(&[*per_million, MILLION.saturating_sub(*per_million)]);
            Some(Arc::new(Mirror {
                pool: pool.clone(),
                backend: backend(pool),
                dialling: Dialling::new(forwarding),
                sample,
            }))
        });
        Self {
            mirrors: mirrors.collect(),
            when: Matcher::new(&source.when),
            branches: source
                .branches
                .iter()
                .map(|(_, rule)| Arc::new(Self::new(rule.clone(), backend)))
                .collect(),
            branching: Split::new(&weights),
            plugins: plugins::chain(&source),
            backends: source.split.iter().map(|target| backend(&target.pool)).collect(),
            dialling: Dialling::new(&source.forwarding),
            source,
        }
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
