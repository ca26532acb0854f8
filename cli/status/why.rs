//! An app in plain words.

use jiff::Timestamp;
use tidegate_core::overview::{App, AppRevision, ColdStart, Ending, Overview, Reason, span};

use super::text::{self, printable};

/// The width of a whole cold start, in characters.
const TIMELINE: f64 = 40.0;

pub(super) fn render(overview: &Overview) -> String {
    let apps: Vec<_> = overview.apps.iter().map(|app| of_app(app, overview).join("\n") + "\n").collect();
    apps.join("\n")
}

fn of_app(app: &App, overview: &Overview) -> Vec<String> {
    let mut lines = vec![format!("{}/{} is {}.", app.namespace, app.name, text::state(app.state))];
    lines.extend(app.reasons.iter().flat_map(item));
    for revision in &app.revisions {
        lines.extend([String::new(), heading(overview, app, revision)]);
        lines.extend(revision.reasons.iter().flat_map(item));
        match (&revision.cold_start, &overview.leader) {
            (Some(start), _) => lines.extend(timeline(start, overview.at)),
            (None, Some(leader)) => {
                let known = ago(leader.since, overview.at);
                lines.push(format!("  It has not been woken in the {known} that Tidegate remembers."));
            }
            (None, None) => {}
        }
    }
    lines.iter().map(|line| printable(line)).collect()
}

fn heading(overview: &Overview, app: &App, it: &AppRevision) -> String {
    let (state, pods) = (text::state(it.state), text::pods(overview, app, std::slice::from_ref(it)));
    let requests = if overview.leader.is_some() {
        format!(", {} running, {} held", it.running, it.held)
    } else {
        String::new()
    };
    format!("{} is {state}: {}% of the traffic, {pods} pods{requests}", it.name, it.percent)
}

/// A failure quotes the app's last lines, which keep their breaks.
fn item(reason: &Reason) -> impl Iterator<Item = String> {
    reason
        .text
        .lines()
        .enumerate()
        .map(|(index, line)| format!("  {} {line}", if index == 0 { '-' } else { ' ' }))
}

fn timeline(start: &ColdStart, now: Timestamp) -> Vec<String> {
    let whole = start.seconds();
    let outcome = match start.ending {
        Some(Ending::Ready) => format!("That cold start took {whole:.3}s"),
        Some(Ending::Failed) => "That start failed".into(),
        Some(Ending::Abandoned) => "That start was called off".into(),
        None => "That start is under way".into(),
    };
    let woken = format!("  Last woken {} ago by {}.", ago(start.began, now), start.cause);
    let mut lines = vec![woken, format!("  {outcome}{}", if start.phases.is_empty() { '.' } else { ':' })];
    let column = |seconds: f64| (seconds / whole.max(0.001) * TIMELINE).round().clamp(0.0, TIMELINE) as usize;
    let mut reached = 0.0;
    for lap in &start.phases {
        let (from, to) = (column(reached), column(reached + lap.seconds));
        let bar = if to > from { "█".repeat(to - from) } else { "▏".into() };
        lines.push(format!(
            "    {:<13}{:>8.3}s  {:from$}{bar}",
            lap.phase.replace('_', " "),
            lap.seconds,
            ""
        ));
        reached += lap.seconds;
    }
    lines
}

fn ago(then: Timestamp, now: Timestamp) -> String {
    span(now.duration_since(then).try_into().unwrap_or_default())
}
