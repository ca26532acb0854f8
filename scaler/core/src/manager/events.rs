//! Which writes are worth telling their object's owner about.

use tidegate_api::{Object, Status};

use crate::apps::wake_with::{self, DEPENDENCIES_READY};
use crate::engine::Store;
use crate::model::{Action, Event};
use crate::object::conditions::{
    ACCESS_READY, CERTIFICATE_READY, ConditionState, HasStatus, PAGES_READY, READY,
};
use crate::revision::RESERVE_READY;

/// What to say if the action succeeds.
pub(super) fn on_success(action: &Action, store: &Store) -> Vec<Event> {
    let secondary = [ACCESS_READY, CERTIFICATE_READY, DEPENDENCIES_READY, PAGES_READY, RESERVE_READY]
        .map(|name| for_secondary_condition(action, store, name));
    let mut events = Vec::from_iter(
        for_readiness_or_deletion(action, store).into_iter().chain(secondary.into_iter().flatten()),
    );
    events.dedup_by(|a, b| a.message == b.message);
    events
}

/// A condition that can fail without `Ready` saying so.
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

/// Configurations and Routes would only repeat what their Service and Revisions say.
fn status(object: &Object) -> Option<&Status> {
    match object {
        Object::Service(service) => service.common(),
        Object::Revision(revision) => revision.common(),
        Object::DomainMapping(mapping) => mapping.common(),
        _ => None,
    }
}
