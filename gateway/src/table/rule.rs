//! A rule with its plugins built and its pools resolved.

use std::sync::Arc;

use pingora_http::RequestHeader;
use tidegate_plugin::Plugin;
use tidegate_proto::{self as proto, HeaderMatch, PathMatch, PoolId};

use crate::backend::Backend;
use crate::plugins;

pub(crate) struct Rule {
    pub(crate) source: proto::Rule,
    pub(crate) plugins: Vec<Box<dyn Plugin>>,
    /// One for each entry of the split.
    pub(crate) backends: Vec<Arc<Backend>>,
}

impl Rule {
    pub(crate) fn new(source: proto::Rule, mut backend: impl FnMut(&PoolId) -> Arc<Backend>) -> Self {
        let backends = source.split.iter().map(|target| backend(&target.pool)).collect();
        Self { plugins: plugins::chain(&source), backends, source }
    }

    pub(super) fn matches(&self, request: &RequestHeader) -> bool {
        let path_matches = match &self.source.when.path {
            None => true,
            Some(PathMatch::Exact(path)) => request.uri.path() == path,
            Some(PathMatch::Prefix(prefix)) => {
                let rest = request.uri.path().strip_prefix(prefix.trim_end_matches('/'));
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
        };
        let has =
            |HeaderMatch { name, value }: &_| request.headers.get_all(name).iter().any(|sent| sent == value);
        path_matches && self.source.when.headers.iter().all(has)
    }

    /// The greater wins.
    pub(super) fn specificity(&self) -> (usize, usize) {
        let path = match &self.source.when.path {
            None => 0,
            Some(PathMatch::Prefix(prefix)) => prefix.trim_end_matches('/').len(),
            Some(PathMatch::Exact(_)) => usize::MAX,
        };
        (path, self.source.when.headers.len())
    }
}
