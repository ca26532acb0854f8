//! How a canary Ingress shares a path: by header, then by cookie, then by weight.

use tidegate_api::nginx::Canary;
use tidegate_api::{Ingress, Key};
use tidegate_proto::{Affinity, Filter, Rule, StickySplit, TextMatch};

use super::backend::Backend;
use super::spec::backends;
use crate::backends::weighted;
use crate::engine::View;

/// The Services of a canary that get no requests, because nothing would answer there.
pub(crate) fn empty_backends(view: &View, canary: &Ingress) -> Vec<Key> {
    let namespace = Key::from_meta(&canary.metadata).namespace;
    let resolved = backends(canary).map(|backend| Backend::resolve(view, &namespace, backend));
    resolved.filter(|backend| backend.is_empty(view)).map(|backend| backend.service).collect()
}

/// The rules that divide one path between `main` and `canary`, which must have the same match.
pub(super) fn rules(config: &Canary, main: Rule, canary: Rule) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut divert = |header: &str, value, to: &Rule| {
        let mut rule = to.clone();
        rule.when.headers.push((header.into(), value));
        rules.push(rule);
    };
    let words = [("always", &canary), ("never", &main)];
    if let Some(header) = &config.header {
        if let Some(value) = &config.value {
            divert(header, TextMatch::Exact(value.clone()), &canary);
        } else if let Some(pattern) = &config.pattern {
            divert(header, TextMatch::Pattern(pattern.clone()), &canary);
        } else {
            for (word, to) in words {
                divert(header, TextMatch::Exact(word.into()), to);
            }
        }
    }
    if let Some(name) = config.cookie.as_deref().map(regex::escape) {
        for (word, to) in words {
            divert("cookie", TextMatch::Pattern(format!("(^|;) *{name}={word} *(;|$)")), to);
        }
    }
    // The canary runs the main Ingress's annotations, so it has that one's affinity cookie.
    let cookie = canary.filters.iter().find_map(|filter| match filter {
        Filter::Affinity(Affinity::Cookie(cookie)) if !config.ignores_affinity => Some(cookie.clone()),
        _ => None,
    });
    let shares = vec![(config.total.saturating_sub(config.weight), main), (config.weight, canary)];
    let is_split = shares.iter().all(|(weight, _)| *weight > 0);
    if let Some(mut by_weight) = weighted(shares) {
        if let Some(cookie) = cookie.filter(|_| is_split) {
            by_weight.sticky_split = Some(StickySplit::new(cookie, None).into());
        }
        rules.push(by_weight);
    }
    rules
}
