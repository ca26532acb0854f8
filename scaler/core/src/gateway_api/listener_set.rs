//! The status of a ListenerSet. Its listeners reach the table with its Gateway's.

use tidegate_api::Key;
use tidegate_api::gateway::{ListenerSet, ListenerSetStatus};

use super::conditions::{ACCEPTED, PROGRAMMED};
use super::listener_status::{self, ListenerChecks};
use super::parent::Parent;
use super::{address, listeners};
use crate::engine::View;
use crate::model::Action;
use crate::object::conditions::{ConditionState, standard};
use crate::object::metadata::is_alive;

pub(crate) fn reconcile(view: &View, key: &Key) -> Option<Action> {
    let set = view.get::<ListenerSet>(key).filter(|set| is_alive(&set.metadata))?;
    let (parent, old) = (Parent::from_set(view, set)?, set.status.clone().unwrap_or_default());
    let (accepted, programmed, listeners) = match check_parent(view, parent) {
        Err(refusal) => (refusal.clone(), refusal, Vec::new()),
        Ok(()) => {
            let checks = listener_status::check_all(view, parent);
            let served =
                set.spec.listeners.iter().filter(|listener| listeners::is_served(view, parent, listener));
            let reachable = address::readiness(view, parent.gateway, served.map(|listener| listener.port));
            let listeners = listener_status::all(view, parent, &checks, &reachable, &old.listeners)?;
            let accepted = accepted(&checks);
            let programmed = match &reachable {
                _ if accepted.is_failed() => accepted.clone(),
                reachable if reachable.is_ok() => ConditionState::ok(),
                unreachable => ConditionState::failed("Pending", &unreachable.message),
            };
            (accepted, programmed, listeners)
        }
    };
    let conditions =
        standard([(ACCEPTED, accepted), (PROGRAMMED, programmed)], &old.conditions, &set.metadata, view.now);
    let mut status = ListenerSetStatus::default();
    (status.conditions, status.listeners) = (conditions, listeners);
    (status != old)
        .then(|| Action::UpdateStatus(ListenerSet { status: Some(status), ..ListenerSet::clone(set) }.into()))
}

/// Whether the set's `Accepted` is True.
pub(super) fn is_accepted(view: &View, parent: Parent) -> bool {
    check_parent(view, parent).is_ok() && accepted(&listener_status::check_all(view, parent)).is_ok()
}

/// Fails if the set's Gateway does not take it.
pub(super) fn check_parent(view: &View, parent: Parent) -> Result<(), ConditionState> {
    let gateway = Key::from_meta(&parent.gateway.metadata);
    if !parent.is_allowed(view) {
        let message = format!(
            "Gateway {gateway} takes no ListenerSets from this namespace. Ask its owner to set allowedListeners."
        );
        return Err(ConditionState::failed("NotAllowed", message));
    }
    listeners::check_gateway(parent.gateway).map_err(|_| {
        ConditionState::failed(
            "ParentNotAccepted",
            format!("Gateway {gateway} is not served. See its status."),
        )
    })
}

fn accepted(checks: &[ListenerChecks]) -> ConditionState {
    listener_status::summary(checks.iter().filter(|checks| checks.is_valid()).count(), checks.len())
}
