//! The text of `tidegate why`: an app's state, the reasons for it, and each Revision's last cold start.

use std::time::Duration;

use jiff::Timestamp;
use tidegate_core::overview::{App, AppRevision, ColdStart, Ending, Overview, pluralize, span};

use super::text::{self, bullet_lines, printable};

/// The width of a whole cold start, in characters.
const TIMELINE_WIDTH: f64 = 40.0;

pub(super) fn render(overview: &Overview) -> String {
    let apps: Vec<_> = overview.apps.iter().map(|app| app_lines(app, overview).join("\n") + "\n").collect();
    apps.join("\n")
}

fn app_lines(app: &App, overview: &Overview) -> Vec<String> {
    let mut lines = vec![format!("{}/{} is {}.", app.namespace, app.name, text::state(app.state))];
    lines.extend(app.reasons.iter().flat_map(|reason| bullet_lines(&reason.text)));
    if let Some(text) = text::last_minute(&app.requests, app.errors).filter(|_| app.errors > 0) {
        lines.extend(bullet_lines(&text));
    }
    for revision in &app.revisions {
        lines.extend([String::new(), heading(overview, app, revision)]);
        lines.extend(revision.reasons.iter().flat_map(|reason| bullet_lines(&reason.text)));
        match (&revision.cold_start, &overview.leader) {
            (Some(start), _) => lines.extend(timeline(start, overview.at)),
            (None, Some(leader)) => {
                let history = time_since(leader.remembers_since(), overview.at);
                lines.push(format!("  It has not been woken in the {history} that Tidegate remembers."));
            }
            (None, None) => {}
        }
    }
    if let Some(leader) = overview.leader.as_ref().filter(|_| app.last_day.saved_pod_seconds > 0) {
        let period = time_since(leader.remembers_since(), overview.at);
        let saved = span(Duration::from_secs(app.last_day.saved_pod_seconds));
        let starts = pluralize(app.last_day.cold_starts, "cold start");
        lines.extend([
            String::new(),
            format!("In the last {period} it has saved {saved} of pod time, and had {starts}."),
        ]);
    }
    lines.iter().map(|line| printable(line)).collect()
}

fn heading(overview: &Overview, app: &App, revision: &AppRevision) -> String {
    let (state, pods) =
        (text::state(revision.state), text::pods(overview, app, std::slice::from_ref(revision)));
    let requests = if overview.leader.is_some() {
        let over_tcp = if revision.connections > 0 {
            format!(", {} of them TCP", revision.connections)
        } else {
            String::new()
        };
        format!(", {} running, {} held{over_tcp}", revision.running, revision.held)
    } else {
        String::new()
    };
    format!("{} is {state}: {}% of the traffic, {pods} pods{requests}", revision.name, revision.percent)
}

fn timeline(start: &ColdStart, now: Timestamp) -> Vec<String> {
    let total = start.seconds();
    let outcome = match start.ending {
        Some(Ending::Ready) => format!("That cold start took {total:.3}s"),
        Some(Ending::Failed) => "That start failed".into(),
        Some(Ending::Abandoned) => "That start was called off".into(),
        None => "That start is under way".into(),
    };
    let woken = format!("  Last woken {} ago by {}.", time_since(start.began, now), start.cause);
    let mut lines = vec![woken, format!("  {outcome}{}", if start.phases.is_empty() { '.' } else { ':' })];
    let column = |seconds: f64| {
        (seconds / total.max(0.001) * TIMELINE_WIDTH).round().clamp(0.0, TIMELINE_WIDTH) as usize
    };
    let mut elapsed = 0.0;
    for phase in &start.phases {
        let (from, to) = (column(elapsed), column(elapsed + phase.seconds));
        let bar = if to > from { "█".repeat(to - from) } else { "▏".into() };
        lines.push(format!(
            "    {:<13}{:>8.3}s  {:from$}{bar}",
            phase.phase.replace('_', " "),
            phase.seconds,
            ""
        ));
        elapsed += phase.seconds;
    }
    lines
}

fn time_since(then: Timestamp, now: Timestamp) -> String {
    span(now.duration_since(then).try_into().unwrap_or_default())
}
