//! What the table and the explanation write alike.

use tidegate_core::overview::{App, AppKind, AppRevision, Overview, State};
use tidegate_manifest::Printable;

/// Text from callers and apps must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    Printable(text).to_string()
}

pub(super) fn state(state: State) -> &'static str {
    match state {
        State::Failing => "failing",
        State::RollingOut => "rolling out",
        State::Awake => "awake",
        State::Starting => "starting",
        State::Draining => "draining",
        State::Reserved => "in reserve",
        State::Asleep => "asleep",
        State::Stopped => "stopped",
        State::Closed => "closed",
        State::Unknown => "unknown",
    }
}

/// The pods of some of an app's Revisions. Of a Kubernetes Service, only the leader knows them.
pub(super) fn pods(overview: &Overview, app: &App, revisions: &[AppRevision]) -> String {
    if overview.leader.is_none() && app.kind == AppKind::KubernetesService {
        return "-".into();
    }
    let sum = |of: fn(&AppRevision) -> u32| revisions.iter().map(of).fold(0, u32::saturating_add);
    let reserved = Some(sum(|it| it.reserved_pods)).filter(|count| *count > 0);
    let reserved = reserved.map(|count| format!(" +{count} reserved")).unwrap_or_default();
    format!("{}/{}{reserved}", sum(|it| it.ready_pods), sum(|it| it.desired_pods))
}
