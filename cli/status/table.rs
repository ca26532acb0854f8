//! One line for each app.

use tidegate_core::overview::{App, Overview};

use super::text::{self, printable};

const HEADINGS: [&str; 8] = ["NAMESPACE", "NAME", "STATE", "PODS", "RUNNING", "HELD", "SPLIT", "URL"];
const GAP: usize = 3;

pub(super) fn render(overview: &Overview) -> String {
    let live = |count: u32| if overview.leader.is_some() { count.to_string() } else { "-".into() };
    let row = |app: &App| {
        [
            app.namespace.clone(),
            app.name.clone(),
            text::state(app.state).into(),
            text::pods(overview, app, &app.revisions),
            live(app.sum(|it| it.running)),
            live(app.sum(|it| it.held)),
            split(app),
            app.url.clone().unwrap_or_else(|| "-".into()),
        ]
        .map(|cell| printable(&cell))
    };
    let rows: Vec<_> =
        [HEADINGS.map(String::from)].into_iter().chain(overview.apps.iter().map(row)).collect();
    let has_one_namespace = overview.apps.windows(2).all(|pair| pair[0].namespace == pair[1].namespace);
    let columns = usize::from(has_one_namespace)..HEADINGS.len();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0) + GAP;
    let widths: Vec<_> = columns.map(|column| (column, width(column))).collect();
    let line = |row: &[String; 8]| {
        let padded: String =
            widths.iter().map(|&(column, width)| format!("{:width$}", row[column])).collect();
        format!("{}\n", padded.trim_end())
    };
    rows.iter().map(line).collect()
}

fn split(app: &App) -> String {
    let routed = app.revisions.iter().filter(|it| it.percent > 0 || !it.tags.is_empty());
    let shares = routed.map(|it| {
        let tags = if it.tags.is_empty() { String::new() } else { format!(" ({})", it.tags.join(", ")) };
        format!("{}% {}{tags}", it.percent, it.name)
    });
    Some(Vec::from_iter(shares).join(", ")).filter(|split| !split.is_empty()).unwrap_or_else(|| "-".into())
}
