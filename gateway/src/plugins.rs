//! Which plugins a rule gets, and in what order.

use tidegate_plugin::Plugin;
use tidegate_proto::Rule;
use tidegate_stop_page::{Sleeper, StopPage};
use tidegate_traffic_split::{HeaderEdits, Split};

/// Refusals come before the split, so that a refused request takes no turn.
pub(crate) fn chain(rule: &Rule) -> Vec<Box<dyn Plugin>> {
    let plugins = [
        StopPage::for_rule(rule).map(boxed),
        Sleeper::for_rule(rule).map(boxed),
        HeaderEdits::for_rule(rule).map(boxed),
        Split::for_rule(rule).map(boxed),
    ];
    plugins.into_iter().flatten().collect()
}

fn boxed(plugin: impl Plugin + 'static) -> Box<dyn Plugin> {
    Box::new(plugin)
}
