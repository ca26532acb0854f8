//! Decides which successful writes deserve an Event.

use tidegate_api::{Object, Status};

use crate::apps::wake_with::{self, DEPENDENCIES_READY};
use crate::engine::Store;
use crate::model::{Action, Event};
use crate::object::conditions::{
    ACCESS_READY, CERTIFICATE_READY, ConditionState, HasStatus, PAGES_READY, READY,
};
use crate::revision::{DOZE_READY, RESERVE_READY};

/// The Events to emit if the action succeeds. They are computed before the write, while the store has the old status.
pub(super) fn on_success(action: &Action, store: &Store) -> Vec<Event> {
    let secondary =
        [ACCESS_READY, CERTIFICATE_READY, DEPENDENCIES_READY, DOZE_READY, PAGES_READY, RESERVE_READY]
            .map(|name| for_secondary_condition(action, store, name));
    let mut events = Vec::from_iter(
        for_readiness_or_deletion(action, store).into_iter().chain(secondary.into_iter().flatten()),
    );
    events.dedup_by(|a, b| a.message == b.message);
    events
}

/// A warning for a condition that has just failed without affecting `Ready`.
fn for_secondary_condition(action: &Action, store: &Store, name: &str) -> Option<Event> {
    let Action::UpdateStatus(object) = action else { return None };
    let before = ConditionState::stored(store.get(object.kind(), &object.key()).and_then(status), name);
    let is_notable =
        |condition: &ConditionState| condition.is_failed() || wake_with::has_stopped_dependency(condition);
    let after = Some(ConditionState::stored(status(object), name))
        .filter(|condition| is_notable(condition) && *condition != before)?;
    Some(Event { about: object.clone(), warning: true, reason: after.reason, message: after.message })
}

fn for_readiness_or_deletion(action: &Action, store: &Store) -> Option<Event> {
    match action {
        Action::UpdateStatus(object) => {
            let before =
                ConditionState::stored(store.get(object.kind(), &object.key()).and_then(status), READY);
            let after = ConditionState::stored(Some(status(object)?), READY);
            if after.is_pending() || (before.status, &before.reason) == (after.status, &after.reason) {
                return None;
            }
            let ready = format!("{} {:?} is ready.", object.kind(), object.key().name);
            let (reason, message) = if after.is_ok() {
                (READY.into(), ready)
            } else {
                (after.reason.clone(), after.message.clone())
            };
            Some(Event { about: object.clone(), warning: after.is_failed(), reason, message })
        }
        Action::Delete(object @ Object::Revision(_)) => Some(Event {
            about: object.clone(),
            warning: false,
            reason: "Collected".into(),
            message: format!("Revision {:?} was unused for long enough, and is deleted.", object.key().name),
        }),
        _ => None,
    }
}

/// The status of the kinds that get Events. Those of Configurations and Routes would only repeat their Service's.
fn status(object: &Object) -> Option<&Status> {
    match object {
        Object::Service(service) => service.common(),
        Object::Revision(revision) => revision.common(),
        Object::DomainMapping(mapping) => mapping.common(),
        Object::Plugin(plugin) => plugin.common(),
        _ => None,
    }
}
