//! What the commands that change objects share: finding one by its name, and saying what happens to it.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, bail};
use tidegate_api::{Kind, Summary, closest, duration};

/// How often a command looks whether its change has taken effect.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// `text` is `NAME` or `KIND/NAME`.
pub fn find_by_name<'a>(text: &str, objects: &'a [Summary]) -> anyhow::Result<&'a Summary> {
    let (kind, name) = match text.split_once('/') {
        None => (Kind::Service, text),
        Some(("service" | "ksvc" | "svc", name)) => (Kind::Service, name),
        Some(("revision" | "rev", name)) => (Kind::Revision, name),
        Some(_) => bail!("{text:?} is neither NAME nor revision/NAME; a namespace goes after -n"),
    };
    let candidates = || objects.iter().filter(move |object| object.is_revision == (kind == Kind::Revision));
    candidates().find(|object| object.name == name).with_context(|| {
        let similar = closest(name, candidates().map(|object| object.name.as_str()));
        let hint = similar.map(|similar| format!("; did you mean {similar:?}?")).unwrap_or_default();
        format!("there is no {kind} {name:?}{hint}")
    })
}

pub fn kind_and_name(object: &Summary) -> String {
    format!("{} {}", object.kind(), object.key())
}

/// `println!` panics on a closed pipe, which would leave only some of the objects changed.
pub fn print_line(line: String) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    duration::parse_with_days(text).ok_or("expected a duration such as 90s or 5m")
}
