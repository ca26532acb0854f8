//! The formatting that `status` and `why` share.

use tidegate_core::overview::{App, AppKind, AppRevision, Overview, State};
use tidegate_manifest::Printable;

/// Escapes control characters. The overview quotes clients and apps, which could otherwise control the terminal.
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

/// Ready and desired pods, summed over `revisions`. For a Kubernetes Service only the leader has these counts.
pub(super) fn pods(overview: &Overview, app: &App, revisions: &[AppRevision]) -> String {
    if overview.leader.is_none() && app.kind == AppKind::KubernetesService {
        return "-".into();
    }
    let sum = |field: fn(&AppRevision) -> u32| revisions.iter().map(field).fold(0, u32::saturating_add);
    let reserved = match sum(|revision| revision.reserved_pods) {
        0 => String::new(),
        count => format!(" +{count} reserved"),
    };
    format!("{}/{}{reserved}", sum(|revision| revision.ready_pods), sum(|revision| revision.desired_pods))
}
