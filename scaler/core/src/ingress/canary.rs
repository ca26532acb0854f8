//! How a canary Ingress shares a path: by header, then by cookie, then by weight.

use tidegate_api::nginx::Canary;
use tidegate_proto::{Rule, TextMatch};

use crate::backends::weighted;

/// `main` and `canary` have the same conditions.
pub(super) fn rules(terms: &Canary, main: Rule, canary: Rule) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut divert = |header: &str, value, to: &Rule| {
        let mut rule = to.clone();
        rule.when.headers.push((header.into(), value));
        rules.push(rule);
    };
    let words = [("always", &canary), ("never", &main)];
    if let Some(header) = &terms.header {
        match terms
            .value
            .clone()
            .map(TextMatch::Exact)
            .or_else(|| terms.pattern.clone().map(TextMatch::Pattern))
        {
            Some(value) => divert(header, value, &canary),
            None => words.iter().for_each(|(word, to)| divert(header, TextMatch::Exact((*word).into()), to)),
        }
    }
    if let Some(name) = terms.cookie.as_deref().map(regex::escape) {
        for (word, to) in words {
            divert("cookie", TextMatch::Pattern(format!("(^|;) *{name}={word} *(;|$)")), to);
        }
    }
    rules.extend(weighted(vec![(terms.total.saturating_sub(terms.weight), main), (terms.weight, canary)]));
    rules
}
