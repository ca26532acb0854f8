//! Durations in Go's syntax, which is what Knative's annotations and settings use.

use std::time::Duration;

use kube::core::Duration as GoDuration;

/// Go counts nanoseconds in 64 signed bits, which is about 292 years.
const MAX_DURATION: Duration = Duration::from_nanos(i64::MAX as u64);

/// From about 48 days on, an `f64` of seconds no longer resolves nanoseconds.
const F64_PRECISION_LIMIT: Duration = Duration::from_secs(1 << 22);
/// The largest floating-point error in a duration of up to [`MAX_DURATION`].
const MAX_ROUNDING_ERROR: Duration = Duration::from_micros(4);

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
    // kube multiplies in floating point, so a long duration with a fraction, such as `2000.1h`, can miss its whole
    // second by a few nanoseconds. A setting that needs whole seconds would then refuse it.
    if duration > F64_PRECISION_LIMIT && unsigned.contains('.') {
        let whole = Duration::from_secs(duration.saturating_add(MAX_ROUNDING_ERROR).as_secs());
        if whole.abs_diff(duration) <= MAX_ROUNDING_ERROR {
            duration = whole;
        }
    }
    (duration <= MAX_DURATION).then_some(duration)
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
