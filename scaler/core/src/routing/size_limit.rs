//! Limits how large one object's compiled rules may be, so that one tenant cannot exhaust a gateway's memory.
//!
//! A small object can compile to many rules: each path of an Ingress repeats its annotations, and each listener
//! repeats an HTTPRoute. So the size is counted during compilation, which stops at the limit.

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
    /// The blocking rules that replace those of an oversized object have a limit of their own.
    blocking_rules: Meter,
    /// The cost of the regular expressions that were checked. Checking takes time even if no rule results.
    checked: Meter,
    patterns: RefCell<BTreeMap<String, Result<usize, PatternError>>>,
}

/// Counts bytes, and fails once they are more than [`MAX_ROUTE_BYTES`].
#[derive(Default)]
struct Meter(Cell<usize>);

/// Compiles one object. Also returns a message if the object exceeds the limit.
///
/// It is then compiled again with the limit already exceeded, which turns every rule into one that blocks. If its
/// rules were simply dropped, their requests could reach another object's rules, which may have weaker access rules.
pub(crate) fn within<T>(view: &View, compile: impl Fn(&SizeLimit) -> T) -> (T, Option<String>) {
    let size_limit = SizeLimit::default();
    let compiled = compile(&size_limit);
    view.compiled_bytes.update(|bytes| bytes + size_limit.rules.0.get().max(size_limit.checked.0.get()));
    if !size_limit.is_exceeded() {
        return (compiled, None);
    }
    size_limit.blocking_rules.0.set(0);
    (compile(&size_limit), Some(refusal()))
}

/// The message for an object that exceeds the limit.
pub(crate) fn refusal() -> String {
    format!(
        "The route is blocked: its rules take more than {} MiB. Split it into several objects, or shorten its \
         annotations, Plugins and regular expressions.",
        MAX_ROUTE_BYTES >> 20
    )
}

/// The size of `value` as JSON. Counting stops just above [`MAX_ROUTE_BYTES`].
pub(crate) fn json_bytes(value: &impl Serialize) -> usize {
    let meter = Meter::default();
    meter.add_json(value);
    meter.0.get()
}

impl SizeLimit {
    pub fn is_exceeded(&self) -> bool {
        self.rules.is_over() || self.checked.is_over()
    }

    /// The rules that `build` makes for the match `when`. Once the limit is exceeded, one blocking rule takes their
    /// place.
    pub fn admit<R: IntoIterator<Item = Rule>>(&self, when: &Match, build: impl FnOnce() -> R) -> Vec<Rule> {
        if self.is_exceeded() {
            let blocking =
                Rule { when: when.clone(), ..Rule::answering(Filter::Unusable(Unusable::Blocked)) };
            return Vec::from_iter(self.blocking_rules.add_json(&blocking).then_some(blocking));
        }
        let rules = Vec::from_iter(build());
        self.charge(&rules);
        for pattern in rules.iter().flat_map(|rule| patterns(&rule.when)) {
            self.rules.add(Pattern::cost(&self.measure(pattern)));
        }
        rules
    }

    /// Counts data other than rules that is sent to the gateway, such as host names.
    pub fn charge(&self, value: &impl Serialize) {
        self.rules.add_json(value);
    }

    /// Fails if the regular expression is invalid or too large, or if the limit is already exceeded.
    pub fn check_pattern(&self, pattern: &str) -> Result<(), PatternError> {
        if self.is_exceeded() {
            return Err(PatternError::TooLarge);
        }
        self.measure(pattern)?;
        Ok(())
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

    /// Adds the size of `value` as JSON, and returns whether the total is still within the limit.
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
