//! Durations in Go's syntax, which is what Knative's annotations and settings use.

use std::time::Duration;

const UNITS: &[(&str, f64)] = &[
    ("ns", 1.0),
    ("us", 1e3),
    ("µs", 1e3),
    ("μs", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
    ("m", 60e9),
    ("h", 3600e9),
];

/// Reads `90s`, `1m30s` or `1.5h`. Negative values, and those beyond Go's 292 years, give `None`.
pub fn parse(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0_i64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let part = (number.parse::<f64>().ok()? * scale).round();
        nanos = nanos.checked_add((part < i64::MAX as f64).then_some(part as i64)?)?;
        if tail.is_empty() {
            return Some(Duration::from_nanos(nanos.unsigned_abs()));
        }
        rest = tail;
    }
}

/// Writes a duration in the largest unit that keeps it whole, such as `48h`, `90s` or `250ms`.
pub fn format(duration: Duration) -> String {
    let nanos = duration.as_nanos();
    let whole = UNITS.iter().rev().find(|(_, scale)| nanos > 0 && nanos.is_multiple_of(*scale as u128));
    whole.map_or_else(|| "0s".to_owned(), |(unit, scale)| format!("{}{unit}", nanos / *scale as u128))
}
