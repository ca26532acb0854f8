//! Checks references across namespaces against ReferenceGrants.

use tidegate_api::gateway::{GROUP, ObjectRef, ReferenceGrant};
use tidegate_api::{Key, Kind, Source};

use crate::engine::{Index, View};
use crate::object::conditions::ConditionState;

/// Fails unless an object of the kind `from` in `namespace` may refer to `to`, which has the given group and kind.
pub(super) fn check_reference(
    view: &View,
    from: Kind,
    namespace: &str,
    (group, kind): (&str, &str),
    to: &Key,
) -> Result<(), ConditionState> {
    let grants = || view.by_index::<ReferenceGrant>(Index::GrantsByNamespace(to.namespace.clone()));
    let is_granted = namespace == to.namespace
        || grants().iter().map(|grant| &grant.spec).any(|grant| {
            let mut sources =
                grant.from.iter().filter(|source| source.group_and_kind("", "") == (GROUP, from.name()));
            let mut targets = grant.to.iter().filter(|target| target.group_and_kind("", "") == (group, kind));
            sources.any(|source| source.namespace.as_deref() == Some(namespace))
                && targets.any(|target| target.name.is_empty() || target.name == to.name)
        });
    let message = || format!("{kind} {to} is in another namespace. Ask its owner for a ReferenceGrant.");
    if is_granted { Ok(()) } else { Err(ConditionState::failed("RefNotPermitted", message())) }
}

/// The Secret that a reference names, if it may. `invalid` makes the error for any other kind.
pub(super) fn permitted_secret(
    view: &View,
    from: Kind,
    namespace: &str,
    reference: &ObjectRef,
    invalid: fn(String) -> ConditionState,
) -> Result<Source, ConditionState> {
    let (kind, key) = (reference.group_and_kind("", "Secret"), reference.key(namespace));
    if kind != ("", "Secret") {
        return Err(invalid(format!("{} {key} is no Secret. Name one.", kind.1)));
    }
    check_reference(view, from, namespace, kind, &key).map(|()| Source::Secret(key))
}
