//! The reconciler of Plugins, which says in their status whether they can be used.

use tidegate_api::{Key, Plugin};

use super::link::link;
use crate::engine::View;
use crate::model::Action;
use crate::object::conditions::{ConditionState, Conditions, HasStatus};
use crate::object::metadata::is_alive;
use crate::routing::plugins::{self, PluginFault, short_sentence};

pub(crate) fn reconcile(view: &View, key: &Key) -> Option<Action> {
    let plugin = view.get::<Plugin>(key).filter(|plugin| is_alive(&plugin.metadata))?;
    let status =
        Conditions::after(plugin.common(), view.now).with_ready(readiness(view, key)?, &plugin.metadata);
    plugin.status_update(status.into())
}

/// The `Ready` condition, or `None` while something that it depends on has yet to be observed.
fn readiness(view: &View, key: &Key) -> Option<ConditionState> {
    let linked = plugins::filter(view, key).and_then(|filter| {
        let linked = link(view, &filter);
        linked.spec.map_err(PluginFault::InvalidBackends)?;
        if linked.is_pending { Err(PluginFault::Pending) } else { Ok(linked.missing_backend) }
    });
    let (reason, finding) = match linked {
        Ok(None) => return Some(ConditionState::ok()),
        Ok(Some(why)) => {
            let message = format!("spec.config: {why} Until then, what the Plugin sends there is refused.");
            return Some(ConditionState::failed("BackendNotFound", message));
        }
        Err(PluginFault::Pending | PluginFault::NotFound) => return None,
        Err(PluginFault::InvalidSpec(finding)) => ("InvalidSpec", finding),
        Err(PluginFault::InvalidSecret(finding)) => ("InvalidSecret", finding),
        Err(PluginFault::InvalidBackends(finding)) => ("InvalidBackends", finding),
    };
    let message = format!("{} Routes that name this Plugin are blocked.", short_sentence(&finding));
    Some(ConditionState::failed(reason, message))
}
