//! The table of `tidegate status`, with one row for each app.

use tidegate_core::overview::{App, AppRevision, Overview};

use super::text::{self, printable};

type Row = [String; 9];

const HEADINGS: [&str; 9] =
    ["NAMESPACE", "NAME", "STATE", "PODS", "RUNNING", "HELD", "SPLIT", "URL", "FREED"];
const COLUMN_GAP: usize = 3;

pub(super) fn render(overview: &Overview) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(overview.apps.iter().map(|app| app_row(overview, app)));

    // The namespace column is left out when it would be the same in every row.
    let has_one_namespace = overview.apps.windows(2).all(|pair| pair[0].namespace == pair[1].namespace);
    let first_column = if has_one_namespace { 1 } else { 0 };
    // The last column appears only while some app dozes.
    let has_dozing = overview.apps.iter().any(|app| app.sum(|revision| revision.dozing_pods) > 0);
    let columns = if has_dozing { HEADINGS.len() } else { HEADINGS.len() - 1 };
    let widths: Vec<_> = (0..columns).map(|column| column_width(&rows, column)).collect();

    let mut table = String::new();
    for row in &rows {
        let cells = row.iter().zip(&widths).skip(first_column);
        let line: String = cells.map(|(cell, &width)| format!("{cell:width$}")).collect();
        table.push_str(line.trim_end());
        table.push('\n');
    }
    table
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
        traffic_split(app),
        app.url.clone().unwrap_or_else(|| "-".into()),
        text::freed(&app.revisions).unwrap_or_else(|| "-".into()),
    ]
    .map(|cell| printable(&cell))
}

fn column_width(rows: &[Row], column: usize) -> usize {
    rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0) + COLUMN_GAP
}

fn traffic_split(app: &App) -> String {
    let routed = app.revisions.iter().filter(|revision| revision.percent > 0 || !revision.tags.is_empty());
    let shares: Vec<_> = routed.map(traffic_share).collect();
    if shares.is_empty() { "-".into() } else { shares.join(", ") }
}

fn traffic_share(AppRevision { name, percent, tags, .. }: &AppRevision) -> String {
    if tags.is_empty() {
        format!("{percent}% {name}")
    } else {
        format!("{percent}% {name} ({})", tags.join(", "))
    }
}
