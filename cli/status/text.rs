//! The formatting that `status`, `why` and `routes` share.

use tidegate_core::overview::{App, AppKind, AppRevision, Overview, State, mebibytes, pluralize};
use tidegate_manifest::Printable;

const COLUMN_GAP: usize = 3;

/// Escapes control characters. The overview quotes clients and apps, which could otherwise control the terminal.
pub(super) fn printable(text: &str) -> String {
    Printable(text).to_string()
}

/// Aligns the columns whose heading `is_shown`.
pub(super) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    is_shown: impl Fn(&str) -> bool,
) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0) + COLUMN_GAP;
    let widths = Vec::from_iter(
        (0..N).filter(|&column| is_shown(headings[column])).map(|column| (column, width(column))),
    );

    let mut table = String::new();
    for row in &rows {
        let line: String = widths.iter().map(|&(column, width)| format!("{:width$}", row[column])).collect();
        table.push_str(line.trim_end());
        table.push('\n');
    }
    table
}

/// A list item. It may span lines, because a failure quotes the end of the app's log.
pub(super) fn bullet_lines(text: &str) -> impl Iterator<Item = String> {
    text.lines().enumerate().map(|(index, line)| format!("  {} {line}", if index == 0 { '-' } else { ' ' }))
}

pub(super) fn total(requests: &[u32]) -> u64 {
    requests.iter().copied().map(u64::from).sum()
}

/// A sentence on the last minute's requests, if there were any.
pub(super) fn last_minute(requests: &[u32], errors: u32) -> Option<String> {
    let requests = Some(total(requests)).filter(|requests| *requests > 0)?;
    Some(format!("In the last minute it had {}, and {errors} got a 5xx.", pluralize(requests, "request")))
}

pub(super) fn state(state: State) -> &'static str {
    match state {
        State::Failing => "failing",
        State::RollingOut => "rolling out",
        State::Awake => "awake",
        State::Starting => "starting",
        State::Waiting => "waiting",
        State::Draining => "draining",
        State::Reserved => "in reserve",
        State::Dozing => "dozing",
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

/// What the dozing pods of these Revisions have freed, such as `188 MiB; requests 490m, 232 MiB`.
pub(super) fn freed(revisions: &[AppRevision]) -> Option<String> {
    let sum = |field: fn(&AppRevision) -> u64| revisions.iter().map(field).fold(0, u64::saturating_add);
    let bytes = |field| Some(sum(field)).filter(|bytes| *bytes > 0).map(mebibytes);
    let cpu =
        Some(sum(|revision| revision.freed_cpu_request_millicores)).filter(|millicores| *millicores > 0);
    let requests = [
        cpu.map(|millicores| format!("{millicores}m")),
        bytes(|revision| revision.freed_memory_request_bytes),
    ];
    let requests = join(requests, ", ").map(|requests| format!("requests {requests}"));
    join([bytes(|revision| revision.freed_memory_bytes), requests], "; ")
}

fn join(parts: [Option<String>; 2], separator: &str) -> Option<String> {
    parts.into_iter().flatten().reduce(|first, second| first + separator + &second)
}
