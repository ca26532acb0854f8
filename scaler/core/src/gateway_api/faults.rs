//! What the status of a Gateway, a ListenerSet or a route would complain of, with the place of each fault.

use tidegate_api::gateway::{AnyRoute, GROUP, Gateway, ListenerSet, MAX_LISTENERS};
use tidegate_api::{Finding, Key};

use super::listener_status::ListenerChecks;
use super::matching::Matching;
use super::parent::Parent;
use super::rules::{CompiledRules, RuleContext};
use super::{attachment, listener_set, listeners, route, static_addresses, tls};
use crate::engine::{Stored, View};
use crate::object::conditions::ConditionState;
use crate::routing::size_limit::SizeLimit;

#[derive(Default)]
pub(crate) struct Faults {
    /// Those of the object itself.
    pub invalid: Vec<Finding>,
    /// Those that another object or a setting could mend.
    pub unserved: Vec<Finding>,
}

pub(crate) fn of_gateway(view: &View, gateway: &Gateway) -> Faults {
    let mut faults = Faults::default();
    faults.invalid.extend(finding("spec", listeners::check_gateway(gateway)));
    if let (_, Some(why)) = static_addresses::check(view, gateway, None) {
        faults.unserved.push(Finding::from_sentences("spec.addresses", &why));
    }
    if let Some(certificate) = tls::client_certificate(view, gateway) {
        faults.unserved.extend(finding("spec.tls.backend", certificate.map(drop)));
    }
    faults.add_listeners(view, Parent::from_gateway(gateway));
    faults
}

pub(crate) fn of_listener_set(view: &View, set: &ListenerSet) -> Faults {
    let mut faults = Faults::default();
    if let Some(parent) = Parent::from_set(view, set) {
        faults.unserved.extend(finding("spec.parentRef", listener_set::check_parent(view, parent)));
        faults.add_listeners(view, parent);
    }
    faults
}

impl Faults {
    fn add_listeners(&mut self, view: &View, parent: Parent) {
        for (index, listener) in parent.listeners().iter().enumerate().take(MAX_LISTENERS) {
            let at = format!("spec.listeners[{index}]");
            let outcome =
                listeners::check(view, parent, listener).and_then(|()| listeners::check_kinds(listener));
            self.invalid.extend(finding(&at, outcome));
            self.unserved.extend(finding(&at, ListenerChecks::run(view, parent, listener).references()));
        }
    }
}

pub(crate) fn of_route<M: Matching>(view: &View, route: &AnyRoute<M>) -> Faults
where
    AnyRoute<M>: Stored,
{
    let (key, mut faults) = (Key::from_meta(&route.metadata), Faults::default());
    let mut access_rules = Vec::new();
    for (index, reference) in route.spec.parent_refs.iter().enumerate() {
        if let Some(parent) = Parent::find(view, &key.namespace, reference) {
            if !M::IS_HTTP {
                access_rules.extend(route::access_rules(view, route, parent));
            }
            let attached = attachment::attach(view, route, reference, parent).map(drop);
            faults.unserved.extend(finding(&format!("spec.parentRefs[{index}]"), attached));
        }
    }
    for (index, rule) in route.spec.rules.iter().enumerate() {
        let at = format!("spec.rules[{index}]");
        let size_limit = SizeLimit::default();
        let anywhere = RuleContext { access_rules: &access_rules, ..RuleContext::anywhere(&size_limit) };
        let compiled =
            CompiledRules::compile(view, AnyRoute::<M>::KIND, &key, std::slice::from_ref(rule), anywhere);
        let has_invalid_kind = compiled.unresolved.iter().any(|fault| fault.reason == "InvalidKind");
        for (_, why) in compiled.unsupported.iter().filter(|_| !has_invalid_kind) {
            faults.invalid.push(Finding::from_sentences(&at, why));
        }
        for fault in &compiled.unresolved {
            let found =
                if fault.reason == "InvalidKind" { &mut faults.invalid } else { &mut faults.unserved };
            found.push(Finding::from_sentences(&at, &fault.message));
        }
    }
    // A rule is compiled once for each of its matches.
    faults.invalid.dedup();
    faults.unserved.dedup();
    faults
}

/// The faults of a route's parents that its own status does not show, in sentences.
pub(crate) fn of_parents<M: Matching>(view: &View, route: &AnyRoute<M>) -> Vec<String>
where
    AnyRoute<M>: Stored,
{
    let (namespace, mut faults) = (Key::from_meta(&route.metadata).namespace, Vec::new());
    for reference in &route.spec.parent_refs {
        let ((group, kind), key) = (reference.group_and_kind(GROUP, "Gateway"), reference.key(&namespace));
        let is_missing = match (group, kind) {
            (GROUP, "Gateway") => view.get::<Gateway>(&key).is_none(),
            (GROUP, "ListenerSet") => view.get::<ListenerSet>(&key).is_none(),
            _ => false,
        };
        if is_missing {
            faults.push(format!("{kind} {key} does not exist. Create it, or correct parentRefs."));
        }
        let Some(parent) = Parent::find(view, &namespace, reference) else { continue };
        for (listener, _) in attachment::attach(view, route, reference, parent).unwrap_or_default() {
            let outcome = listeners::check_gateway(parent.gateway)
                .and_then(|()| listeners::check(view, parent, listener))
                .and_then(|()| listeners::check_certificates(view, parent, listener));
            if let Some(fault) = outcome.err().filter(|fault| !fault.message.is_empty()) {
                faults.push(format!("Listener {:?} of the {kind} {key}: {}", listener.name, fault.message));
            }
        }
    }
    faults
}

/// Nothing is said about a Secret that is not known.
fn finding(at: &str, outcome: Result<(), ConditionState>) -> Option<Finding> {
    outcome.err().filter(ConditionState::is_failed).map(|fault| Finding::from_sentences(at, &fault.message))
}
