//! The table of `tidegate status`, with one row for each app.

use tidegate_core::overview::{App, AppRevision, Overview};

use super::text;

type Row = [String; 12];

const HEADINGS: [&str; 12] = [
    "NAMESPACE",
    "NAME",
    "STATE",
    "PODS",
    "RUNNING",
    "HELD",
    "TCP",
    "REQ/MIN",
    "5XX/MIN",
    "SPLIT",
    "URL",
    "FREED",
];

pub(super) fn render(overview: &Overview) -> String {
    // A column is left out while it would say the same in every row, or nothing that needs attention.
    let has_any = |figure: fn(&AppRevision) -> u32| overview.apps.iter().any(|app| app.sum(figure) > 0);
    let is_shown = |heading: &str| match heading {
        "NAMESPACE" => overview.apps.windows(2).any(|pair| pair[0].namespace != pair[1].namespace),
        "TCP" => has_any(|revision| revision.connections),
        "REQ/MIN" | "5XX/MIN" => overview.apps.iter().any(|app| app.errors > 0),
        "FREED" => has_any(|revision| revision.dozing_pods),
        _ => true,
    };
    text::table(HEADINGS, overview.apps.iter().map(|app| app_row(overview, app)), is_shown)
}

fn app_row(overview: &Overview, app: &App) -> Row {
    // Only the leader counts requests.
    let request_count = |count: u32| if overview.leader.is_some() { count.to_string() } else { "-".into() };
    [
        app.namespace.clone(),
        app.name.clone(),
        text::state(app.state).into(),
        text::pods(overview, app, &app.revisions),
        request_count(app.sum(|revision| revision.running)),
        request_count(app.sum(|revision| revision.held)),
        request_count(app.sum(|revision| revision.connections)),
        text::total(&app.requests).to_string(),
        app.errors.to_string(),
        traffic_split(app),
        app.url.clone().unwrap_or_else(|| "-".into()),
        text::freed(&app.revisions).unwrap_or_else(|| "-".into()),
    ]
}

fn traffic_split(app: &App) -> String {
    let routed = app
        .revisions
        .iter()
        .filter(|revision| revision.percent > 0 || !revision.tags.is_empty() || revision.newest);
    let shares: Vec<_> = routed.map(traffic_share).collect();
    if shares.is_empty() { "-".into() } else { shares.join(", ") }
}

fn traffic_share(AppRevision { name, percent, tags, newest, .. }: &AppRevision) -> String {
    let remarks = tags.iter().map(String::as_str).chain((*newest && *percent == 0).then_some("newest"));
    match Vec::from_iter(remarks).join(", ").as_str() {
        "" => format!("{percent}% {name}"),
        remarks => format!("{percent}% {name} ({remarks})"),
    }
}
