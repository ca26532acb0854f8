//! What the status of a Gateway or a route would complain of, with the place of each fault.

use tidegate_api::gateway::{AnyRoute, Gateway, MAX_LISTENERS};
use tidegate_api::{Finding, Key};

use super::matching::Matching;
use super::rules::{CompiledRules, RuleContext};
use super::{attachment, listeners};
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
    for (index, listener) in gateway.spec.listeners.iter().enumerate().take(MAX_LISTENERS) {
        let at = format!("spec.listeners[{index}]");
        faults.invalid.extend(finding(
            &at,
            listeners::check(gateway, listener).and_then(|()| listeners::check_kinds(listener)),
        ));
        faults.unserved.extend(finding(&at, listeners::check_certificates(view, gateway, listener)));
    }
    faults
}

pub(crate) fn of_route<M: Matching>(view: &View, route: &AnyRoute<M>) -> Faults
where
    AnyRoute<M>: Stored,
{
    let (key, mut faults) = (Key::from_meta(&route.metadata), Faults::default());
    for (index, reference) in route.spec.parent_refs.iter().enumerate() {
        if let Some(parent) = attachment::parent(view, &key.namespace, reference) {
            let attached = attachment::attach(view, route, reference, parent).map(drop);
            faults.unserved.extend(finding(&format!("spec.parentRefs[{index}]"), attached));
        }
    }
    for (index, rule) in route.spec.rules.iter().enumerate() {
        let at = format!("spec.rules[{index}]");
        let anywhere = RuleContext { section: None, access_rules: &[], size_limit: &SizeLimit::default() };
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

fn finding(at: &str, outcome: Result<(), ConditionState>) -> Option<Finding> {
    outcome.err().map(|fault| Finding::from_sentences(at, &fault.message))
}
