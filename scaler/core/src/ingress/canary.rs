//! How a canary Ingress shares a path: by header, then by cookie, then by weight.

use tidegate_api::nginx::Canary;
use tidegate_proto::{Rule, TextMatch};

use crate::backends::weighted;

/// `main` and `canary` have the same conditions.
pub(super) fn rules(config: &Canary, main: Rule, canary: Rule) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut divert = |header: &str, value, to: &Rule| {
        let mut rule = to.clone();
        rule.when.headers.push((header.into(), value));
        rules.push(rule);
    };
    let words = [("always", &canary), ("never", &main)];
    if let Some(header) = &config.header {
        match config
            .value
            .clone()
            .map(TextMatch::Exact)
            .or_else(|| config.pattern.clone().map(TextMatch::Pattern))
        {
            Some(value) => divert(header, value, &canary),
            None => words.iter().for_each(|(word, to)| divert(header, TextMatch::Exact((*word).into()), to)),
        }
    }
    if let Some(name) = config.cookie.as_deref().map(regex::escape) {
        for (word, to) in words {
            divert("cookie", TextMatch::Pattern(format!("(^|;) *{name}={word} *(;|$)")), to);
        }
    }
    rules.extend(weighted(vec![(config.total.saturating_sub(config.weight), main), (config.weight, canary)]));
    rules
}
