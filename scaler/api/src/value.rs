//! Parsers for the text values of annotations and settings.
//!
//! Each returns the value, or describes what would have been accepted. Validation and use share one parser, so the
//! two cannot disagree.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use crate::{Key, duration, keys, names};

/// The value, or a noun phrase for what is expected instead.
pub(crate) type Parsed<T> = Result<T, String>;

/// Kubernetes keeps counts in 32 signed bits.
const MAX_COUNT: u32 = i32::MAX as u32;
const HOUR: Duration = Duration::from_secs(3600);
/// Bounds the cost of a request, which is matched against every no-wake pattern of its Service.
const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 256;

/// Reads typed values from an object's annotations.
pub(crate) struct AnnotationReader<'a>(pub &'a BTreeMap<String, String>);

impl AnnotationReader<'_> {
    /// The annotation's value, if it is present and valid.
    pub(crate) fn read<T>(&self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        parse(keys::lookup(self.0, key)?).ok()
    }
}

/// Builds a table that pairs each key with a function that parses its text into a field.
macro_rules! table {
    (|$target:ident, $text:ident| $($key:literal => $set:expr,)+) => {
        &[$(($key, |#[allow(unused_variables, reason = "some values are only checked")] $target, $text| {
            $set;
            Ok(())
        })),+]
    };
}
pub(crate) use table;

/// Splits a comma-separated list, and skips empty items.
pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Parses addresses and CIDR ranges. An empty list is refused, because an empty allow list would let everyone in.
pub(crate) fn ranges(text: &str) -> Parsed<Vec<IpNet>> {
    let range = |item: &str| item.parse().ok().or_else(|| item.parse::<IpAddr>().ok().map(IpNet::from));
    let all = items(text).map(range).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    all.ok_or_else(|| "addresses or ranges, such as 192.0.2.7, 10.0.0.0/8".into())
}

/// Parses a reference of the form `NAMESPACE/NAME`.
pub(crate) fn qualified_name(text: &str) -> Parsed<Key> {
    match text.split_once('/') {
        Some((namespace, name)) if names::is_label(namespace) && names::is_subdomain(name) => {
            Ok(Key::new(namespace, name))
        }
        _ => Err("a ConfigMap as NAMESPACE/NAME".into()),
    }
}

pub(crate) fn no_wake_paths(text: &str) -> Parsed<Vec<String>> {
    let paths = no_wake_patterns(text)?;
    match paths.iter().find(|path| !path.starts_with(['/', '*']) || path.contains(['?', ' '])) {
        Some(path) => {
            Err(format!("a path with no query, such as /healthz or /status/*, in place of {path:?}"))
        }
        None => Ok(paths),
    }
}

pub(crate) fn no_wake_patterns(text: &str) -> Parsed<Vec<String>> {
    let all: Vec<_> = items(text).map(String::from).collect();
    let fits = all.len() <= MAX_PATTERNS && all.iter().all(|pattern| pattern.len() <= MAX_PATTERN_BYTES);
    fits.then_some(all)
        .ok_or_else(|| format!("at most {MAX_PATTERNS} patterns of {MAX_PATTERN_BYTES} bytes each"))
}

/// Knative's `http-protocol`: whether plain HTTP is redirected.
pub(crate) fn redirected(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "redirected" => Ok(true),
        "enabled" => Ok(false),
        _ => Err("Enabled or Redirected".into()),
    }
}

pub(crate) fn boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" => Ok(true),
        "false" => Ok(false),
        _ => Err(r#""true" or "false""#.into()),
    }
}

/// Parses `Enabled` or `Disabled`, the values of Knative's feature annotations.
pub(crate) fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "enabled" => Ok(true),
        "disabled" => Ok(false),
        _ => Err("Enabled or Disabled".into()),
    }
}

pub(crate) fn count(text: &str) -> Parsed<u32> {
    count_at_least(text, 0)
}

pub(crate) fn count_at_least(text: &str, min: u32) -> Parsed<u32> {
    let number = text.parse().ok().filter(|number| (min..=MAX_COUNT).contains(number));
    number.ok_or_else(|| format!("a whole number from {min} to {MAX_COUNT}"))
}

pub(crate) fn number(text: &str, expected: &str, accept: impl Fn(f64) -> bool) -> Parsed<f64> {
    let number = text.parse().ok().filter(|&number: &f64| number.is_finite() && accept(number));
    number.ok_or_else(|| format!("a number {expected}"))
}

pub(crate) fn between(text: &str, min: f64, max: f64) -> Parsed<f64> {
    number(text, &format!("from {min} to {max}"), |number| (min..=max).contains(&number))
}

pub(crate) fn target(text: &str) -> Parsed<f64> {
    number(text, "of at least 0.01", |number| number >= 0.01)
}

pub(crate) fn percentage(text: &str) -> Parsed<f64> {
    between(text, 1.0, 100.0)
}

pub(crate) fn panic_threshold(text: &str) -> Parsed<f64> {
    between(text, 110.0, 1000.0)
}

pub(crate) fn burst_capacity(text: &str) -> Parsed<f64> {
    number(text, "of at least 0, or -1", |number| number >= 0.0 || number == -1.0)
}

pub(crate) fn any_duration(text: &str) -> Parsed<Duration> {
    duration_where(text, "with a unit", |_| true)
}

pub(crate) fn positive_duration(text: &str) -> Parsed<Duration> {
    duration_where(text, "above zero", |duration| !duration.is_zero())
}

/// Parses `waiting-page-delay`. The minimum keeps a request held until the gateway has reported it to the scaler, or
/// else the app would not wake.
pub(crate) fn waiting_page_delay(text: &str) -> Parsed<Duration> {
    duration_where(text, "from 100ms to 1h", |duration| {
        (Duration::from_millis(100)..=HOUR).contains(&duration)
    })
}

pub(crate) fn whole_seconds(text: &str) -> Parsed<Duration> {
    duration_where(text, "in whole seconds", is_whole)
}

pub(crate) fn deadline(text: &str) -> Parsed<Duration> {
    let seconds = 1..=u64::from(MAX_COUNT);
    duration_where(text, "above zero in whole seconds", |duration| {
        is_whole(duration) && seconds.contains(&duration.as_secs())
    })
}

pub(crate) fn window(text: &str) -> Parsed<Duration> {
    let range = Duration::from_secs(6)..=HOUR;
    duration_where(text, "from 6s to 1h in whole seconds", |duration| {
        is_whole(duration) && range.contains(&duration)
    })
}

pub(crate) fn down_delay(text: &str) -> Parsed<Duration> {
    duration_where(text, "from 0s to 1h in whole seconds", |duration| is_whole(duration) && duration <= HOUR)
}

pub(crate) fn retention(text: &str) -> Parsed<Duration> {
    duration_where(text, "from 0s to 1h", |duration| duration <= HOUR)
}

/// Parses a Kubernetes quantity such as `250m`, `1.5Gi` or `1e3`. The result is approximate, but close enough to
/// compare two quantities.
pub(crate) fn quantity(text: &str) -> Parsed<f64> {
    let (digits, suffix) =
        text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.' | '+')).unwrap_or(text.len()));
    let power = |all: &[&str]| (1..).zip(all).find_map(|(power, known)| (*known == suffix).then_some(power));
    let scale = (suffix.is_empty().then_some(1.0))
        .or_else(|| power(&["m", "u", "n"]).map(|power| 1e-3_f64.powi(power)))
        .or_else(|| power(&["k", "M", "G", "T", "P", "E"]).map(|power| 1e3_f64.powi(power)))
        .or_else(|| power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024_f64.powi(power)))
        .or_else(|| Some(10_f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)));
    let size = digits.parse::<f64>().ok().zip(scale).map(|(digits, scale)| digits * scale);
    size.ok_or_else(|| "a quantity, such as 250m, 2 or 512Mi".into())
}

/// The size of a Kubernetes quantity such as `250m` or `1.5Gi`, in cores or in bytes.
pub fn parse_quantity(text: &str) -> Option<f64> {
    quantity(text).ok()
}

fn duration_where(text: &str, expected: &str, accept: impl Fn(Duration) -> bool) -> Parsed<Duration> {
    let duration = duration::parse(text).filter(|&duration| accept(duration));
    duration.ok_or_else(|| format!("a duration {expected}, such as 30s or 5m"))
}

fn is_whole(duration: Duration) -> bool {
    duration.subsec_nanos() == 0
}
