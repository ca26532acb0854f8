//! A rule's conditions, ready to be tested.

use std::sync::Arc;

use tidegate_plugin::path;
use tidegate_proto::{LazyPattern, Match, PathMatch, TextMatch};

use crate::http::codec::ReceivedRequest;

pub(super) struct Matcher {
    path: Option<Test>,
    /// An exact path ranks highest, and otherwise the longest does.
    path_rank: usize,
    method: Option<String>,
    headers: Vec<(String, Test)>,
    query: Vec<(String, Test)>,
    section: Option<String>,
}

enum Test {
    Equals(String),
    Segments(String),
    Starts(String),
    StartsAnyCase(String),
    /// It matches nothing if it is not valid, which the scaler has already ruled out.
    Pattern(Arc<LazyPattern>),
}

impl Matcher {
    pub(super) fn new(when: &Match) -> Self {
        let (path, path_rank) = when.path.as_ref().map(Test::for_path).unzip();
        let tests = |all: &[(String, TextMatch)]| {
            all.iter().map(|(name, text)| (name.clone(), Test::for_text(text))).collect()
        };
        Self {
            path,
            path_rank: path_rank.unwrap_or(0),
            method: when.method.clone(),
            headers: tests(&when.headers),
            query: tests(&when.query),
            section: when.section.clone(),
        }
    }

    /// `path` is the request's path, decoded.
    pub(super) fn matches(&self, request: &ReceivedRequest, path: &str, section: Option<&str>) -> bool {
        let has_header = |(name, test): &(String, Test)| {
            request.header().headers.get_all(name).iter().any(|value| test.passes(value.as_bytes()))
        };
        let has_parameter = |(name, test): &(String, Test)| {
            let mut sent = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            sent.find(|(key, _)| key == name).is_some_and(|(_, value)| test.passes(value.as_bytes()))
        };
        self.section.as_deref() == section
            && self.path.as_ref().is_none_or(|test| test.passes(path.as_bytes()))
            && self.method.as_ref().is_none_or(|method| request.method().as_str() == method)
            && self.headers.iter().all(has_header)
            && self.query.iter().all(has_parameter)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = Arc<LazyPattern>> {
        let value_tests = self.headers.iter().chain(&self.query).map(|(_, test)| test);
        self.path.iter().chain(value_tests).filter_map(|test| match test {
            Test::Pattern(pattern) => Some(pattern.clone()),
            _ => None,
        })
    }

    /// Pieces of text, in lower case, all of which are in every path that it matches, if case is ignored.
    pub(super) fn required_path_literals(&self) -> Vec<Box<[u8]>> {
        match &self.path {
            Some(Test::Pattern(pattern)) => {
                pattern.get().map(|pattern| pattern.required_literals().to_vec()).unwrap_or_default()
            }
            Some(
                Test::Equals(text) | Test::Segments(text) | Test::Starts(text) | Test::StartsAnyCase(text),
            ) if !text.is_empty() => {
                vec![text.as_bytes().to_ascii_lowercase().into()]
            }
            _ => Vec::new(),
        }
    }

    /// Of two rules that match, the one with the greater value wins.
    pub(super) fn specificity(&self) -> (usize, bool, usize, usize) {
        (self.path_rank, self.method.is_some(), self.headers.len(), self.query.len())
    }
}

impl Test {
    /// Also returns the path's rank. That is at least 1, so that a default back end, which has no path, comes last.
    fn for_path(path: &PathMatch) -> (Self, usize) {
        match path {
            PathMatch::Exact(whole) => (Self::Equals(path::plain(whole).into()), usize::MAX),
            PathMatch::Prefix(prefix) => {
                let prefix = path::plain(prefix).trim_end_matches('/').to_owned();
                let rank = prefix.len().max(1);
                (Self::Segments(prefix), rank)
            }
            PathMatch::Start(start) => (Self::Starts(path::plain(start).into()), start.len().max(1)),
            PathMatch::Pattern(pattern, rank) => (Self::Pattern(Arc::new(LazyPattern::new(pattern))), *rank),
            PathMatch::StartAnyCase(start, rank) => (Self::StartsAnyCase(start.clone()), *rank),
        }
    }

    fn for_text(text: &TextMatch) -> Self {
        match text {
            TextMatch::Exact(whole) => Self::Equals(whole.clone()),
            TextMatch::Pattern(pattern) => Self::Pattern(Arc::new(LazyPattern::new(pattern))),
        }
    }

    fn passes(&self, text: &[u8]) -> bool {
        match self {
            Self::Equals(whole) => text == whole.as_bytes(),
            // `OPTIONS *` has no segments, and goes where `/` does.
            Self::Segments(prefix) => {
                prefix.is_empty() || matches!(text.strip_prefix(prefix.as_bytes()), Some([] | [b'/', ..]))
            }
            Self::Starts(start) => text.starts_with(start.as_bytes()),
            Self::StartsAnyCase(start) => {
                text.get(..start.len()).is_some_and(|begun| begun.eq_ignore_ascii_case(start.as_bytes()))
            }
            Self::Pattern(pattern) => pattern.get().is_some_and(|pattern| pattern.is_match(text)),
        }
    }
}
