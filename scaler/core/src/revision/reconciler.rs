//! Runs the steps that reconcile one Revision: update its load, assess its health, decide how many instances it
//! needs, resize it, and write its status.

use tidegate_api::{Admit, Key, Revision};

use super::activity::Activity;
use super::context::RevisionContext;
use super::reserve::Reserved;
use super::{desired_replicas, health, resize, status};
use crate::engine::View;
use crate::model::{Action, Event, Tier};
use crate::object::conditions::{ConditionState, HasStatus};
use crate::object::metadata::is_alive;
use crate::replicas::GatewayReplicas;

pub(crate) fn reconcile(
    view: &View,
    key: &Key,
    gateways: &GatewayReplicas,
    activity: &mut Activity,
    events: &mut Vec<Event>,
) -> Vec<Action> {
    let Some(revision) = view.get::<Revision>(key).filter(|revision| is_alive(&revision.metadata)) else {
        return Vec::new();
    };
    let Some(workload) = view.workload(key) else {
        let refusal = ConditionState::check(revision.validate(None, view.settings())).err();
        return Vec::from_iter(revision.status_update(status::without_workload(view, revision, refusal)));
    };
    let context = RevisionContext::gather(view, key, gateways, revision, workload);
    activity.update(&context);
    let reserved = Reserved::new(&context);
    let health = health::assess(&context, activity, reserved.as_ref().and_then(Reserved::failure));
    let needed = desired_replicas::wanted(&context, activity, health.start_state);
    let needed = desired_replicas::within_ownership(&context, activity, needed);
    let handing_over =
        reserved.as_ref().is_some_and(|reserved| reserved.is_awaited(activity, health.start_state));
    // The last full-size instance stays until a reserved one can take over from it.
    let wanted = needed.max(context.replicas().min(handing_over.into()));
    let in_reserve = reserved.as_ref().map_or(0, |reserved| reserved.wanted(needed));
    activity.history.update(&context, wanted, health.start_state);

    let mut actions = Vec::new();
    let tiers = [(Tier::Full, wanted), (Tier::Reserved, in_reserve)];
    for ((tier, wanted), scale_down) in tiers.into_iter().zip(&mut activity.scale_downs) {
        actions.extend(resize::reconcile(&context, tier, scale_down, wanted));
        if let Some(message) = workload.tier(tier).and_then(|workload| scale_down.wrong_victims(workload)) {
            events.push(Event::warning(revision.clone(), Event::WRONG_VICTIM, message));
        }
    }
    let reserve = reserved.and_then(|reserved| reserved.condition(in_reserve, health.start_state));
    let status = status::with_workload(&context, activity, &health, wanted, reserve);
    if let Some(update) = revision.status_update(status) {
        actions.push(update);
    }
    actions
}
