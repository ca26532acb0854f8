//! Which writes are worth telling their object's owner about.

use tidegate_api::{Object, Status};

use crate::apps::wake_with::{self, DEPENDENCIES_READY};
use crate::engine::World;
use crate::model::{Action, Notice};
use crate::object::conditions::{ACCESS_READY, CERTIFICATE_READY, PAGES_READY, READY, Reporting, Verdict};
use crate::revision::RESERVE_READY;

/// What to say if the action succeeds.
pub(super) fn of_success(action: &Action, world: &World) -> Vec<Notice> {
    let asides = [ACCESS_READY, CERTIFICATE_READY, DEPENDENCIES_READY, PAGES_READY, RESERVE_READY]
        .map(|name| of_aside(action, world, name));
    let mut notices =
        Vec::from_iter(of_progress(action, world).into_iter().chain(asides.into_iter().flatten()));
    notices.dedup_by(|a, b| a.message == b.message);
    notices
}

/// A condition that can fail without `Ready` saying so.
fn of_aside(action: &Action, world: &World, name: &str) -> Option<Notice> {
    let Action::UpdateStatus(object) = action else { return None };
    let before = Verdict::stored(world.get(object.kind(), &object.key()).and_then(status), name);
    let is_notable = |verdict: &Verdict| verdict.is_failed() || wake_with::names_a_stop(verdict);
    let after = Some(Verdict::stored(status(object), name)).filter(|it| is_notable(it) && *it != before)?;
    Some(Notice { about: object.clone(), warning: true, reason: after.reason, message: after.message })
}

fn of_progress(action: &Action, world: &World) -> Option<Notice> {
    match action {
        Action::UpdateStatus(object) => {
            let before = Verdict::stored(world.get(object.kind(), &object.key()).and_then(status), READY);
            let after = Verdict::stored(Some(status(object)?), READY);
            if after.is_pending() || (before.status, &before.reason) == (after.status, &after.reason) {
                return None;
            }
            let ready = format!("{} {:?} is ready.", object.kind(), object.key().name);
            let (reason, message) = if after.is_ok() {
                (READY.into(), ready)
            } else {
                (after.reason.clone(), after.message.clone())
            };
            Some(Notice { about: object.clone(), warning: after.is_failed(), reason, message })
        }
        Action::Delete(object @ Object::Revision(_)) => Some(Notice {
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
