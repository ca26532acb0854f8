//! The limit on what one object may cost a gateway.
//!
//! Rules multiply: each of an Ingress's paths repeats its annotations, and each listener repeats an HTTPRoute. So
//! the cost is counted while they are compiled, and compiling stops at the limit.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;

use serde::Serialize;
use tidegate_proto::{
    Filter, MAX_ROUTE_BYTES, Match, PathMatch, Pattern, PatternError, Rule, TextMatch, Unusable,
};

use crate::engine::View;

#[derive(Default)]
pub(crate) struct SizeLimit {
    rules: Meter,
    /// The closed rules that stand in for those of a refused object have a limit of their own.
    closed_rules: Meter,
    /// Checking an expression takes time, even if no rule comes of it.
    checked: Meter,
    patterns: RefCell<BTreeMap<String, Result<usize, PatternError>>>,
}

/// Counts bytes, and fails once they are more than [`MAX_ROUTE_BYTES`].
#[derive(Default)]
struct Meter(Cell<usize>);

/// Compiles one object, and says why it is refused if it is over its budget.
///
/// It is then compiled again with the budget spent, which closes every rule. Were its rules merely left out, their
/// requests would go to other objects' rules, which may be less well guarded.
pub(crate) fn within<T>(view: &View, compile: impl Fn(&SizeLimit) -> T) -> (T, Option<String>) {
    let size_limit = SizeLimit::default();
    let compiled = compile(&size_limit);
    view.compiled_bytes.update(|bytes| bytes + size_limit.rules.0.get().max(size_limit.checked.0.get()));
    if !size_limit.is_exceeded() {
        return (compiled, None);
    }
    size_limit.closed_rules.0.set(0);
    let refusal = format!(
        "The route is blocked: its rules take more than {} MiB. Split it into several objects, or shorten its \
         annotations and regular expressions.",
        MAX_ROUTE_BYTES >> 20
    );
    (compile(&size_limit), Some(refusal))
}

impl SizeLimit {
    pub fn is_exceeded(&self) -> bool {
        self.rules.is_over() || self.checked.is_over()
    }

    /// The rules that `build` makes for these requests or, once the budget is spent, one that refuses them.
    pub fn admit<R: IntoIterator<Item = Rule>>(&self, when: &Match, build: impl FnOnce() -> R) -> Vec<Rule> {
        if self.is_exceeded() {
            let closed = Rule { when: when.clone(), ..Rule::answering(Filter::Unusable(Unusable::Blocked)) };
            return Vec::from_iter(self.closed_rules.add_json(&closed).then_some(closed));
        }
        let rules = Vec::from_iter(build());
        self.charge(&rules);
        for pattern in rules.iter().flat_map(|rule| patterns(&rule.when)) {
            self.rules.add(Pattern::cost(&self.measure(pattern)));
        }
        rules
    }

    /// Counts something that a gateway is sent beside rules.
    pub fn charge(&self, value: &impl Serialize) {
        self.rules.add_json(value);
    }

    /// Passes a regular expression that can be used. None can once the budget is spent.
    pub fn check_pattern(&self, pattern: &str) -> Result<(), PatternError> {
        if self.is_exceeded() { Err(PatternError::TooLarge) } else { self.measure(pattern).map(drop) }
    }

    fn measure(&self, pattern: &str) -> Result<usize, PatternError> {
        let mut known = self.patterns.borrow_mut();
        let measured = known.entry(pattern.into()).or_insert_with(|| {
            let measured = Pattern::measure(pattern);
            self.checked.add(Pattern::cost(&measured));
            measured
        });
        measured.clone()
    }
}

impl Meter {
    fn add(&self, bytes: usize) {
        self.0.set(self.0.get().saturating_add(bytes));
    }

    /// Says whether it fits.
    fn add_json(&self, value: &impl Serialize) -> bool {
        serde_json::to_writer(self, value).is_ok()
    }

    fn is_over(&self) -> bool {
        self.0.get() > MAX_ROUTE_BYTES
    }
}

impl io::Write for &Meter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes.len());
        if self.is_over() { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn patterns(when: &Match) -> impl Iterator<Item = &str> {
    let of_path = match &when.path {
        Some(PathMatch::Pattern(pattern, _)) => Some(pattern.as_str()),
        _ => None,
    };
    let of_values = when.headers.iter().chain(&when.query).filter_map(|(_, value)| match value {
        TextMatch::Pattern(pattern) => Some(pattern.as_str()),
        TextMatch::Exact(_) => None,
    });
    of_path.into_iter().chain(of_values)
}
