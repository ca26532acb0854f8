//! Durations in Go's syntax, which is what Knative's annotations and settings use.

use std::time::Duration;

use kube::core::Duration as GoDuration;

/// Go counts nanoseconds in 64 signed bits, which is about 292 years.
const MAX_DURATION: Duration = Duration::from_nanos(i64::MAX as u64);

const SUBMILLISECOND_UNITS: [&str; 4] = ["ns", "us", "µs", "μs"];

/// Parses `90s`, `1m30s` or `1.5h`. Returns `None` for a negative duration, or one beyond Go's 292 years.
pub fn parse(text: &str) -> Option<Duration> {
    // kube also accepts text that Go refuses: an empty string, repeated signs, and a final `0` with no unit.
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let starts_with_number = unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    let ends_with_unit = unsigned.ends_with(char::is_alphabetic);
    if !(starts_with_number && ends_with_unit || unsigned == "0") {
        return None;
    }
    let mut duration = Duration::from(unsigned.parse::<GoDuration>().ok()?);
    if !SUBMILLISECOND_UNITS.iter().any(|unit| unsigned.contains(unit)) {
        duration = without_rounding_error(duration);
    }
    (duration <= MAX_DURATION).then_some(duration)
}

/// Like [`parse`], but the text may begin with whole days, as in `3d` or `1d12h`. Go has no such unit, so this is for
/// Tidegate's own durations alone.
pub fn parse_with_days(text: &str) -> Option<Duration> {
    let Some((days, rest)) = text.split_once('d') else { return parse(text) };
    let days = Duration::from_hours(24).checked_mul(days.parse().ok()?)?;
    let rest = if rest.is_empty() { Duration::ZERO } else { parse(rest)? };
    Some(days + rest).filter(|duration| *duration <= MAX_DURATION)
}

/// kube multiplies in floating point, so a duration of weeks, such as `2000.1h`, can miss its whole millisecond by
/// a few nanoseconds. A setting that needs whole seconds would then refuse it.
fn without_rounding_error(duration: Duration) -> Duration {
    // An `f64` has 53 bits, and kube rounds three times. Below 13 days, this is zero.
    let max_error = Duration::from_nanos((duration.as_nanos() >> 50) as u64);
    let upper = duration.saturating_add(max_error);
    let whole = Duration::new(upper.as_secs(), upper.subsec_millis() * 1_000_000);
    if whole.abs_diff(duration) <= max_error { whole } else { duration }
}

/// Formats a duration so that [`parse`] reads it back, as in `48h`, `90s` or `250ms`.
pub fn format(duration: Duration) -> String {
    // kube's largest unit is the second, so it would print 48 hours as `172800s`.
    let seconds = duration.as_secs();
    match (seconds, duration.subsec_nanos()) {
        (0, 0) => "0s".to_owned(),
        (_, 0) if seconds.is_multiple_of(3600) => format!("{}h", seconds / 3600),
        (_, 0) if seconds.is_multiple_of(60) => format!("{}m", seconds / 60),
        _ => GoDuration::from(duration).to_string(),
    }
}
