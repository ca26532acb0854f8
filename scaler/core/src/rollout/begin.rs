//! Starts a rollout: finds the Revisions that have the traffic, and how many instances the new one needs to take it
//! over.

use tidegate_api::{Class, Key, Revision, Scaling};

use super::budget;
use super::context::RolloutContext;
use super::metrics::RevisionMetrics;
use super::state::Rollout;
use crate::apps::{lookup, revisions};
use crate::autoscaler::instances_for;
use crate::model::pool_id;

/// A rollout to `new_revision`, or `None` if there is no traffic to move. If it supersedes an `earlier` rollout, it
/// inherits that one's split and budget.
pub(super) fn new_rollout(
    context: &RolloutContext,
    new_revision: &Revision,
    earlier: Option<Rollout>,
    metrics: &dyn RevisionMetrics,
) -> Option<Rollout> {
    let to = Key::from_meta(&new_revision.metadata).name;
    let mut from = match &earlier {
        Some(earlier) => earlier.shares(),
        None => vec![(context.serving().next()?.to_owned(), 100)],
    };
    from.retain(|(name, share)| *name != to && *share > 0);
    let proven = earlier.as_ref().filter(|earlier| earlier.is_shifting()).map(|earlier| &earlier.fallback);
    let fallback = proven.or(from.first().map(|(name, _)| name)).unwrap_or(&to).clone();

    let policy = context.policy(new_revision);
    let scaling = revisions::scaling(context.view, new_revision);
    let (need, budget) = match earlier.and_then(|earlier| Some((earlier.need, earlier.budget?))) {
        Some((need, budget)) => (need, Some(budget)),
        None if from.is_empty() => return None,
        None => {
            let for_load = from
                .iter()
                .map(|(name, _)| instances_to_replace(context, name, &scaling, metrics))
                .sum::<f64>();
            let for_load = for_load.ceil() as u32;
            match policy.surge.map(|surge| budget::create(context, &from, surge)) {
                Some(budget) => {
                    // With a budget, the new Revision becomes ready with a single instance, so the rollout itself
                    // must bring it up to its minimum.
                    let min = if policy.skip_min_scale { 0 } else { scaling.min };
                    let replaced = from.iter().map(|(name, _)| budget.part(name)).sum();
                    (for_load.max(min).min(replaced), Some(budget))
                }
                None => (for_load, None),
            }
        }
    };
    let need = if scaling.class == Class::Kpa { need.min(scaling.max.unwrap_or(u32::MAX)) } else { 0 };
    // In a capacity group, further instances may have no room until the old ones have lost their traffic.
    let is_in_group = lookup::membership(context.view, &new_revision.metadata).is_some();
    let need = if is_in_group { need.min(1) } else { need };
    Some(Rollout { to, from, fallback, due: 0, need, floor: 0, budget, began: context.view.now, moved: None })
}

/// How many instances with the scaling settings `new` it takes to serve the traffic that `old` gets as the latest
/// Revision. This never exceeds the capacity of `old`, which is all that the cluster is known to have room for.
fn instances_to_replace(
    context: &RolloutContext,
    old: &str,
    new: &Scaling,
    metrics: &dyn RevisionMetrics,
) -> f64 {
    let Some(revision) = context.revision(old) else { return 0.0 };
    let scaling = revisions::scaling(context.view, revision);
    let ready = f64::from(context.ready(old));
    let load = metrics.load(context.view, &pool_id(&context.sibling_key(old)));
    let instances = match load {
        Some(load) if load <= 0.0 => 0.0,
        Some(load) if scaling.metric == new.metric => {
            f64::from(instances_for(load, new)).min(ready * scaling.capacity / new.capacity)
        }
        _ => ready,
    };

    let targets = context.route.status.iter().flat_map(|status| &status.traffic);
    let its_own = targets.filter(|target| target.revision_name.as_deref() == Some(old));
    let percent: i64 = its_own.filter_map(|target| target.percent).sum();
    instances * (context.percent() as f64 / percent.max(1) as f64).min(1.0)
}
