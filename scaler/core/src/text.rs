//! Formats durations, sizes, counts and callers for the sentences that operators read.

use std::time::Duration;

use tidegate_proto::Caller;

/// A duration in its two largest units, such as `3h 12m`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (large, large_unit, small, small_unit) = match seconds {
        0..60 => return format!("{seconds}s"),
        60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => (seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => (seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    };
    if small == 0 {
        format!("{large}{large_unit}")
    } else {
        format!("{large}{large_unit} {small}{small_unit}")
    }
}

/// A number of bytes in whole mebibytes, such as `188 MiB`.
pub fn mebibytes(bytes: u64) -> String {
    format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20))
}

/// A number with its noun, such as `1 pod` or `2 pods`.
pub fn pluralize(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `GET /healthz from 10.0.0.7 (kube-probe/1.34)`.
pub(crate) fn caller(Caller { method, path, agent, client }: &Caller) -> String {
    let from = if client.is_empty() { String::new() } else { format!(" from {client}") };
    let by = if agent.is_empty() { String::new() } else { format!(" ({agent})") };
    format!("{method} {path}{from}{by}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_keep_their_two_largest_units() {
        let spans =
            [0, 59, 60, 61, 3599, 3660, 86_400, 90_061].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["0s", "59s", "1m", "1m 1s", "59m 59s", "1h 1m", "1d", "1d 1h"]);
    }
}
