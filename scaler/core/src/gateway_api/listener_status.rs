//! The status of each listener of a Gateway or of a ListenerSet.

use tidegate_api::gateway::{
    GROUP, GrpcMatch, HttpMatch, Listener, ListenerStatus, RouteKind, TcpMatch, TlsMatch,
};

use super::conditions::{ACCEPTED, PROGRAMMED, RESOLVED_REFS, into_state};
use super::parent::Parent;
use super::{attachment, listeners, tls};
use crate::engine::View;
use crate::object::conditions::{ConditionState, standard};

/// What keeps a listener from serving, by the condition that reports it.
pub(super) struct ListenerChecks {
    accepted: Result<(), ConditionState>,
    certified: Result<(), ConditionState>,
    /// Whether all the authorities for client certificates are valid. The listener serves if one is.
    authorities: Result<(), ConditionState>,
}

impl ListenerChecks {
    pub fn run(view: &View, parent: Parent, listener: &Listener) -> Self {
        let mut accepted = listeners::check(view, parent, listener);
        let mut authorities = Ok(());
        if let Some((validation, Err(fault))) = tls::client_validation(view, parent.gateway, listener) {
            if validation.authorities.is_empty() && !fault.is_pending() {
                accepted = accepted.and(Err(ConditionState::failed("NoValidCACertificate", &fault.message)));
            }
            authorities = Err(fault);
        }
        Self { accepted, certified: listeners::check_certificates(view, parent, listener), authorities }
    }

    pub fn is_accepted(&self) -> bool {
        self.accepted.is_ok()
    }

    pub fn is_valid(&self) -> bool {
        self.is_accepted() && self.certified.is_ok()
    }

    /// Whether a Secret or a ConfigMap is still being fetched.
    pub fn is_pending(&self) -> bool {
        self.references().is_err_and(|fault| fault.is_pending())
    }

    pub fn references(&self) -> Result<(), ConditionState> {
        self.certified.clone().and(self.authorities.clone())
    }
}

/// It is `None` while a Secret or a ConfigMap that it depends on is still being fetched.
pub(super) fn all(
    view: &View,
    parent: Parent,
    checks: &[ListenerChecks],
    gateway_programmed: &ConditionState,
    old: &[ListenerStatus],
) -> Option<Vec<ListenerStatus>> {
    let statuses = parent.listeners().iter().zip(checks).map(|(listener, checks)| {
        let old = old.iter().find(|status| status.name == listener.name);
        (!checks.is_pending()).then(|| status(view, parent, listener, checks, gateway_programmed, old))
    });
    statuses.collect()
}

fn status(
    view: &View,
    parent: Parent,
    listener: &Listener,
    checks: &ListenerChecks,
    gateway_programmed: &ConditionState,
    old: Option<&ListenerStatus>,
) -> ListenerStatus {
    let conflict = listeners::conflict(view, parent, listener);
    let programmed = match checks.accepted.as_ref().and(checks.certified.as_ref()) {
        Err(fault) if parent.set.is_some() && conflict.is_some() => fault.clone(),
        Err(fault) => ConditionState::failed("Invalid", &fault.message),
        Ok(()) if gateway_programmed.is_ok() => ConditionState::ok(),
        Ok(()) => ConditionState::failed("Pending", &gateway_programmed.message),
    };
    let conditions = [
        (ACCEPTED, into_state(&checks.accepted)),
        (PROGRAMMED, programmed),
        (RESOLVED_REFS, into_state(&checks.references().and(listeners::check_kinds(listener)))),
    ];
    let conditions = conditions.into_iter().chain(conflict.map(|conflict| ("Conflicted", conflict)));
    let kinds = listeners::kinds(listener).into_iter();
    ListenerStatus {
        name: listener.name.clone(),
        supported_kinds: kinds
            .map(|kind| RouteKind { group: Some(GROUP.into()), kind: kind.name().into() })
            .collect(),
        attached_routes: attachment::count::<HttpMatch>(view, parent, listener)
            + attachment::count::<GrpcMatch>(view, parent, listener)
            + attachment::count::<TcpMatch>(view, parent, listener)
            + attachment::count::<TlsMatch>(view, parent, listener),
        conditions: standard(
            conditions,
            old.map_or(&[], |status| &status.conditions),
            parent.meta(),
            view.now,
        ),
    }
}

pub(super) fn check_all(view: &View, parent: Parent) -> Vec<ListenerChecks> {
    parent.listeners().iter().map(|listener| ListenerChecks::run(view, parent, listener)).collect()
}

/// The `Accepted` condition of a Gateway or a ListenerSet, of whose listeners so many can be served.
pub(super) fn summary(valid: usize, all: usize) -> ConditionState {
    if valid == all {
        ConditionState::ok()
    } else if valid > 0 {
        ConditionState::ok_because("ListenersNotValid", "Some listeners are not served; see their status.")
    } else {
        ConditionState::failed("ListenersNotValid", "No listener can be served; see their status.")
    }
}
