//! The `wake-after` annotation, which keeps an app at zero until its dependencies are ready.
//!
//! An app that waits has no replicas to show that it needs its dependencies. It says so in its `Active` condition
//! instead, which every scaler sees and which outlives a leader.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Revision, Route, dependencies};

use super::start_state::StartState;
use super::{lookup, revisions, wake_with};
use crate::engine::View;
use crate::model::{Instance, Workload};
use crate::object::conditions::{self, ACTIVE, ConditionState, HasStatus, WAITING_FOR_DEPENDENCY};

/// The `Active` condition of a Revision that should have instances but has none, if it has anything to wait for.
///
/// It is the same whether or not the dependencies are ready yet. They would otherwise be unneeded for a moment,
/// between their becoming ready and the rise of the app's count.
pub(crate) fn condition(view: &View, revision: &Revision) -> Option<ConditionState> {
    let names = Vec::from_iter(named(view, revision).into_iter().map(|key| key.name));
    let message = || format!("It starts after {}, and requests are held meanwhile.", names.join(" and "));
    (!names.is_empty()).then(|| ConditionState::pending(WAITING_FOR_DEPENDENCY, message()))
}

/// Since when the Revision's status has had that condition.
pub(crate) fn waiting_since(revision: &Revision) -> Option<Timestamp> {
    conditions::since(revision.common(), ACTIVE, WAITING_FOR_DEPENDENCY)
}

/// The name of a dependency that is not ready.
pub(crate) fn awaited(view: &View, revision: &Revision) -> Option<String> {
    named(view, revision).into_iter().find(|app| !is_ready(view, app)).map(|app| app.name)
}

/// If a dependency refuses requests after a failed start, for how long at most. So may one that it waits for in turn.
pub(crate) fn failure(view: &View, revision: &Revision) -> Option<Duration> {
    let (mut apps, mut seen) = (named(view, revision), BTreeSet::new());
    while let Some(app) = apps.pop() {
        if !seen.insert(app.clone()) || is_ready(view, &app) {
            continue;
        }
        for revision in revisions::sharing_revisions(view, &app) {
            match StartState::from_status(revision).failure.filter(|failure| failure.is_refusing(view)) {
                Some(failure) => return Some(failure.refusal_period()),
                None => apps.extend(named(view, revision)),
            }
        }
    }
    None
}

/// The dependencies that exist. As with `wake-with`, a missing one and a cycle are only reported.
fn named(view: &View, revision: &Revision) -> Vec<Key> {
    let Some(service) = lookup::service_of(view, &revision.metadata) else { return Vec::new() };
    let (key, names) = (Key::from_meta(service), dependencies::wake_after(service));
    if names.is_empty() || wake_with::check(view, &key).is_err() {
        return Vec::new();
    }
    let apps = names.into_iter().map(|name| Key::new(&key.namespace, name));
    apps.filter(|app| lookup::app(view, app).is_some()).collect()
}

fn is_ready(view: &View, app: &Key) -> bool {
    let serves = |instance: &Instance| instance.is_usable() && instance.draining.is_none();
    // Tidegate neither starts nor sees the pods of a `scale-target` that it cannot use, so waiting would never end.
    let is_left_alone = |workload: &Workload| workload.scale.is_none() && view.get::<Route>(app).is_none();
    let sharing = revisions::sharing_revisions(view, app);
    !sharing.is_empty()
        && sharing.into_iter().all(|revision| {
            let workload = view.workload(&Key::from_meta(&revision.metadata));
            workload.is_some_and(|workload| workload.all_instances().any(serves) || is_left_alone(workload))
        })
}
