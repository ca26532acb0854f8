//! What the table and the explanation write alike.

use tidegate_core::overview::State;
use tidegate_manifest::Printable;

/// Text from callers and apps must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    Printable(text).to_string()
}

pub(super) fn state(state: State) -> &'static str {
    match state {
        State::Failing => "failing",
        State::RollingOut => "rolling out",
        State::Awake => "awake",
        State::Starting => "starting",
        State::Draining => "draining",
        State::Reserved => "in reserve",
        State::Asleep => "asleep",
        State::Stopped => "stopped",
        State::Closed => "closed",
        State::Unknown => "unknown",
    }
}

pub(super) fn pods(ready: u32, desired: u32, reserved: u32) -> String {
    let reserved = if reserved > 0 { format!(" +{reserved} reserved") } else { String::new() };
    format!("{ready}/{desired}{reserved}")
}
