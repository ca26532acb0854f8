//! Checks references across namespaces against ReferenceGrants.

use tidegate_api::gateway::{GROUP, ReferenceGrant};
use tidegate_api::{Key, Kind};

use crate::engine::{Link, View};
use crate::object::conditions::Verdict;

/// Passes if an object of the kind `from` in `namespace` may refer to `to`, which is of this group and kind.
pub(super) fn permit(
    view: &View,
    from: Kind,
    namespace: &str,
    (group, kind): (&str, &str),
    to: &Key,
) -> Result<(), Verdict> {
    let grants = || view.linked::<ReferenceGrant>(Link::GrantIn(to.namespace.clone()));
    let is_granted = namespace == to.namespace
        || grants().iter().map(|grant| &grant.spec).any(|grant| {
            let mut sources =
                grant.from.iter().filter(|it| it.group_and_kind("", "") == (GROUP, from.name()));
            let mut targets = grant.to.iter().filter(|it| it.group_and_kind("", "") == (group, kind));
            sources.any(|it| it.namespace.as_deref() == Some(namespace))
                && targets.any(|it| it.name.is_empty() || it.name == to.name)
        });
    let message = || format!("{kind} {to} is in another namespace. Ask its owner for a ReferenceGrant.");
    if is_granted { Ok(()) } else { Err(Verdict::failed("RefNotPermitted", message())) }
}
