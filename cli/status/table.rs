//! The table of `tidegate status`, with one row for each app.

use tidegate_core::overview::{App, AppRevision, Overview};

use super::text::{self, printable};

type Row = [String; 10];

const HEADINGS: [&str; 10] =
    ["NAMESPACE", "NAME", "STATE", "PODS", "RUNNING", "HELD", "TCP", "SPLIT", "URL", "FREED"];
const COLUMN_GAP: usize = 3;

pub(super) fn render(overview: &Overview) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(overview.apps.iter().map(|app| app_row(overview, app)));

    // A column is left out while it would say the same in every row.
    let has_any = |figure: fn(&AppRevision) -> u32| overview.apps.iter().any(|app| app.sum(figure) > 0);
    let is_shown = |column: &usize| match HEADINGS[*column] {
        "NAMESPACE" => overview.apps.windows(2).any(|pair| pair[0].namespace != pair[1].namespace),
        "TCP" => has_any(|revision| revision.connections),
        "FREED" => has_any(|revision| revision.dozing_pods),
        _ => true,
    };
    let columns = (0..HEADINGS.len()).filter(is_shown);
    let widths: Vec<_> = columns.map(|column| (column, column_width(&rows, column))).collect();

    let mut table = String::new();
    for row in &rows {
        let line: String = widths.iter().map(|&(column, width)| format!("{:width$}", row[column])).collect();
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
        request_count(app.sum(|revision| revision.connections)),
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
