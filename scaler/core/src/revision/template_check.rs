//! Starts a sleeping workload once when its pod template has changed, so that a bad image is found before a visitor
//! finds it. A Knative Service needs none of this, since each of its templates makes a Revision.

use tidegate_api::keys;

use super::context::RevisionContext;
use crate::apps::start_state::StartState;
use crate::object::conditions::{ConditionState, HasStatus};

/// The condition whose message ends in the hash of the last template that has been tried.
pub(super) const TEMPLATE_TRIED: &str = "TemplateTried";

/// The hash of the workload's template, if that has yet to be tried.
pub(super) fn untried<'a>(context: &RevisionContext<'a>) -> Option<&'a str> {
    template(context).filter(|template| !stored(context).message.ends_with(template))
}

/// The condition to store. `started_with` is the template that the workload had when it was last at zero.
pub(super) fn condition(
    context: &RevisionContext,
    started_with: Option<&str>,
    start_state: StartState,
) -> Option<ConditionState> {
    let template = template(context)?;
    let is_rolled_out = context.workload.foreign.as_ref().is_some_and(|existing| existing.is_rolled_out);
    let has_failed = start_state.failure.is_some() && start_state.failure != context.start_state.failure;
    let is_tried = if started_with == Some(template) {
        context.usable() > 0 || has_failed
    } else {
        context.usable() > 0 && is_rolled_out
    };
    if is_tried {
        Some(ConditionState::ok_because(
            "",
            format!("The last template to be started has the hash {template}"),
        ))
    } else {
        Some(stored(context)).filter(ConditionState::is_ok)
    }
}

fn template<'a>(context: &RevisionContext<'a>) -> Option<&'a str> {
    let template = context.workload.foreign.as_ref()?.template.as_deref()?;
    let initial_scale: u32 =
        keys::annotation(&context.revision.metadata, keys::INITIAL_SCALE)?.parse().ok()?;
    (initial_scale > 0).then_some(template)
}

fn stored(context: &RevisionContext) -> ConditionState {
    ConditionState::stored(context.revision.common(), TEMPLATE_TRIED)
}
