//! The final order of a rule's filters, once those of every object on the way to its back end are together.

use std::collections::BTreeSet;

use tidegate_proto::{Filter, Phase};

use crate::routing::plugins::plugin_key;

/// Keeps each Plugin only where it first appears, and lets no transforming plugin run ahead of an access rule.
///
/// Such a plugin may answer in the app's place, as a cache does. If it ran where it was listed, it could hand out
/// what a later access rule protects. Every other filter keeps its place.
pub(super) fn arrange(filters: &mut Vec<Filter>) {
    let mut seen = BTreeSet::new();
    filters.retain(|filter| plugin_key(filter).is_none_or(|key| seen.insert(key)));

    let Some(last_access_rule) = filters.iter().rposition(Filter::is_access_rule) else { return };
    let unguarded = &mut filters[..=last_access_rule];
    let transforms = |filter: &Filter| filter.phase() == Phase::Transform;
    // The filters that annotations compile to never answer for the app, and stay in ingress-nginx's order unless they
    // must move to keep their place among plugins.
    if unguarded.iter().any(|filter| matches!(filter, Filter::Plugin(_)) && transforms(filter)) {
        unguarded.sort_by_key(transforms);
    }
}
