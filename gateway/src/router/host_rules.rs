//! The rules of one host name, and an index of them by the text that their paths require.
//!
//! Trying a thousand rules in turn would cost several times as much as the rest of a request. Nearly every path
//! condition, a regular expression too, has some literal text without which it cannot match. One scan of a request's
//! path finds all those literals, and only their rules are tried.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use tidegate_proto::SharedText;

use super::rule::Rule;

/// Fewer rules are tried faster than the path is scanned.
const MIN_INDEXED_RULES: usize = 8;
/// A path can hold as many literals as there are rules at each of its bytes, so a longer one is not scanned.
const MAX_SCANNED_BYTES: usize = 512;
/// A DFA scans several times as fast as an NFA, but can take a few hundred bytes for each byte of its literals.
const MAX_DFA_LITERAL_BYTES: usize = 16 << 10;

pub(crate) struct HostRules {
    /// The most specific comes first.
    rules: Vec<Arc<Rule>>,
    pub(super) has_access_rules: bool,
    /// Those of all its rules, each once.
    pub(super) client_authorities: Box<[SharedText]>,
    /// It is built in the background. Until then, every rule is tried.
    index: OnceLock<Box<Index>>,
}

/// Rules are given by their positions.
struct Index {
    literals: AhoCorasick,
    /// For each literal, the rules that require it.
    by_literal: Vec<Vec<usize>>,
    without_literal: Vec<usize>,
}

impl HostRules {
    /// Among equally specific rules, the earlier wins.
    pub(super) fn new(mut rules: Vec<Arc<Rule>>) -> Self {
        rules.sort_by_key(|rule| Reverse(rule.matcher.specificity()));
        let authorities = rules.iter().flat_map(|rule| &rule.client_authorities);
        let by_id: BTreeMap<_, _> = authorities.map(|bundle| (bundle.id(), bundle)).collect();
        Self {
            client_authorities: by_id.into_values().cloned().collect(),
            has_access_rules: rules.iter().any(|rule| rule.has_access_rules),
            rules,
            index: OnceLock::new(),
        }
    }

    pub(super) fn needs_index(&self) -> bool {
        self.rules.len() >= MIN_INDEXED_RULES
    }

    /// It compiles the rules' regular expressions, so it can take a while.
    pub(crate) fn build_index(&self) {
        if let Some(index) = Index::new(&self.rules) {
            self.index.get_or_init(|| Box::new(index));
        }
    }

    /// The rules that never match, because an earlier one has the same conditions.
    pub(super) fn shadowed(&self) -> impl Iterator<Item = &Arc<Rule>> {
        let mut seen = HashSet::new();
        self.rules.iter().filter(move |rule| !seen.insert(&rule.source.when))
    }

    /// The most specific rule that `matches` a request with this decoded path.
    pub(super) fn find(&self, path: &str, matches: impl Fn(&Rule) -> bool) -> Option<&Arc<Rule>> {
        let Some(index) = self.index.get().filter(|_| path.len() <= MAX_SCANNED_BYTES) else {
            return self.rules.iter().find(|rule| matches(rule));
        };
        index.candidates(path).into_iter().map(|position| &self.rules[position]).find(|rule| matches(rule))
    }
}

impl Index {
    /// Each rule is filed under the one of its literals that the fewest other rules have.
    fn new(rules: &[Arc<Rule>]) -> Option<Self> {
        let required: Vec<_> = rules.iter().map(|rule| rule.matcher.required_path_literals()).collect();
        let mut uses = HashMap::<_, usize>::new();
        for literal in required.iter().flatten() {
            *uses.entry(literal).or_default() += 1;
        }
        let (mut by_literal, mut without_literal) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (position, literals) in required.iter().enumerate() {
            match literals.iter().min_by_key(|literal| (uses[literal], Reverse(literal.len()))) {
                Some(rarest) => by_literal.entry(rarest).or_default().push(position),
                None => without_literal.push(position),
            }
        }
        let (literals, by_literal): (Vec<_>, _) = by_literal.into_iter().unzip();
        let is_small = literals.iter().map(|literal| literal.len()).sum::<usize>() <= MAX_DFA_LITERAL_BYTES;
        let kind = if is_small { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        let mut builder = AhoCorasick::builder();
        let literals =
            builder.ascii_case_insensitive(true).prefilter(false).kind(Some(kind)).build(literals).ok()?;
        Some(Self { literals, by_literal, without_literal })
    }

    /// The rules that may match `path`, in order.
    fn candidates(&self, path: &str) -> Vec<usize> {
        let mut found: Vec<_> =
            self.literals.find_overlapping_iter(path).map(|found| found.pattern()).collect();
        found.sort_unstable();
        found.dedup();
        let mut candidates = self.without_literal.clone();
        for literal in found {
            candidates.extend(&self.by_literal[literal]);
        }
        candidates.sort();
        candidates
    }
}
