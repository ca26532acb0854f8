//! When an idle app sleeps and how deeply, and the busy check with which it can put that off.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderName;
use http::uri::PathAndQuery;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_proto::Pattern;

use crate::value::{AnnotationReader, Parsed};
use crate::{Class, Findings, Settings, duration, keys, names, reserve};

const DEFAULT_BUSY_LIMIT: Duration = Duration::from_hours(24);
const DEFAULT_SECRET_KEY: &str = "token";

/// The annotations that are read here. They go on a revision template, or beside a `scale-target`.
pub(crate) const KEYS: [&str; 9] = [
    keys::SLEEP,
    keys::DOZE_FOR,
    keys::IDLE_TIMEOUT,
    keys::BUSY_PATH,
    keys::BUSY_PATTERN,
    keys::BUSY_SECRET,
    keys::BUSY_SECRET_KEY,
    keys::BUSY_HEADER,
    keys::BUSY_LIMIT,
];

/// What a Revision's annotations say about its sleep.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SleepPolicy {
    /// Whether the last instance stays and shrinks, instead of being removed.
    pub dozes: bool,
    /// How long it dozes before it is removed after all.
    pub doze_for: Option<Duration>,
    /// How long it stays awake after the last request. Without it, the autoscaler's window decides.
    pub idle_timeout: Option<Duration>,
    /// How to ask an instance whether it has work of its own.
    pub busy: Option<BusyCheck>,
}

/// A GET that asks an instance whether it is busy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BusyCheck {
    /// What to ask for.
    pub path: PathAndQuery,
    /// The instance is busy while the body matches this or, without it, while the status is 200.
    pub pattern: Option<String>,
    /// What proves to the app that it may answer.
    pub credential: Option<BusyCredential>,
    /// The longest time for which the check keeps an instance.
    pub limit: Duration,
}

/// Where a busy check's credential comes from, and how it is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BusyCredential {
    /// A Secret in the app's namespace.
    pub secret: String,
    /// The key in it.
    pub key: String,
    /// The header whose whole value it is. Without one, it is a bearer token.
    pub header: Option<HeaderName>,
}

impl SleepPolicy {
    /// Reads a Revision's annotations. A value that validation would refuse counts as absent.
    pub fn from_meta(meta: &ObjectMeta) -> Self {
        let Some(annotations) = &meta.annotations else { return Self::default() };
        let reader = AnnotationReader(annotations);
        let credential = reader.read(keys::BUSY_SECRET, secret_name).map(|secret| BusyCredential {
            secret,
            key: annotations.get(keys::BUSY_SECRET_KEY).map_or(DEFAULT_SECRET_KEY, String::as_str).into(),
            header: reader.read(keys::BUSY_HEADER, header),
        });
        let busy = reader.read(keys::BUSY_PATH, path).map(|path| BusyCheck {
            path,
            // An invalid pattern is kept, so that its check fails and no instance is taken for idle.
            pattern: annotations.get(keys::BUSY_PATTERN).map(|text| text.trim_end_matches('\n').into()),
            credential,
            limit: reader.read(keys::BUSY_LIMIT, period).unwrap_or(DEFAULT_BUSY_LIMIT),
        });
        Self {
            dozes: reader.read(keys::SLEEP, dozes).unwrap_or(false),
            doze_for: reader.read(keys::DOZE_FOR, period),
            idle_timeout: reader.read(keys::IDLE_TIMEOUT, period),
            busy,
        }
    }
}

/// The time until which `tidegate wake` keeps this Service awake. It may have passed.
pub fn awake_until(service: &ObjectMeta) -> Option<Timestamp> {
    time(keys::annotation(service, keys::AWAKE_UNTIL)?).ok()
}

pub(crate) fn dozes(text: &str) -> Parsed<bool> {
    match text {
        "doze" => Ok(true),
        "zero" => Ok(false),
        _ => Err("zero or doze".into()),
    }
}

pub(crate) fn period(text: &str) -> Parsed<Duration> {
    let period = duration::parse_with_days(text).filter(|period| !period.is_zero());
    period.ok_or_else(|| "a duration above zero, such as 15m, 8h or 3d".into())
}

pub(crate) fn path(text: &str) -> Parsed<PathAndQuery> {
    let path = text.parse().ok().filter(|_| text.starts_with('/'));
    path.ok_or_else(|| "a path, such as /api/jobs?state=running".into())
}

pub(crate) fn pattern(text: &str) -> Parsed<()> {
    if text.trim().is_empty() {
        return Err("a regular expression; an empty one would match every answer".into());
    }
    Pattern::measure(text).map(drop).map_err(|why| format!("a regular expression ({why})"))
}

pub(crate) fn secret_name(text: &str) -> Parsed<String> {
    names::is_subdomain(text)
        .then(|| text.into())
        .ok_or_else(|| "the name of a Secret in this namespace".into())
}

pub(crate) fn secret_key(text: &str) -> Parsed<()> {
    let is_key = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_key.then_some(()).ok_or_else(|| "a key of the Secret, such as token".into())
}

pub(crate) fn header(text: &str) -> Parsed<HeaderName> {
    text.parse().map_err(|_| "the name of a header, such as X-Api-Key".into())
}

pub(crate) fn time(text: &str) -> Parsed<Timestamp> {
    text.parse().map_err(|_| "a time with its zone, such as 2030-01-31T18:00:00Z".into())
}

/// Checks that the annotations at `path` agree with one another.
pub(crate) fn validate(
    annotations: &BTreeMap<String, String>,
    path: &str,
    settings: &Settings,
    findings: &mut Findings,
) {
    let (reader, at) = (AnnotationReader(annotations), |key: &str| format!("{path}[{key}]"));
    let has = |key| annotations.contains_key(key);
    // A busy check that is silently absent would lose work, so half of one is refused.
    for (key, needed) in [
        (keys::BUSY_PATTERN, keys::BUSY_PATH),
        (keys::BUSY_SECRET, keys::BUSY_PATH),
        (keys::BUSY_LIMIT, keys::BUSY_PATH),
        (keys::BUSY_SECRET_KEY, keys::BUSY_SECRET),
        (keys::BUSY_HEADER, keys::BUSY_SECRET),
    ] {
        if has(key) && !has(needed) {
            findings.error(at(key), format!("has no effect without {needed}"), "add that, or remove this");
        }
    }
    let dozes = reader.read(keys::SLEEP, dozes) == Some(true);
    if has(keys::DOZE_FOR) && !dozes {
        let fix = format!("add \"{}: doze\"", keys::SLEEP);
        findings.warn(at(keys::DOZE_FOR), "has no effect: the app does not doze", fix);
    }
    if dozes && reader.read(keys::RESERVE, reserve::switch) == Some(true) {
        let fix = format!("remove it, or {}", keys::RESERVE);
        findings.error(at(keys::SLEEP), "an app cannot both doze and keep a reserved instance", fix);
    }
    if reader.read(keys::CLASS, Class::parse).unwrap_or(settings.autoscaler.class) != Class::Kpa {
        for key in [keys::SLEEP, keys::IDLE_TIMEOUT, keys::BUSY_PATH].into_iter().filter(|key| has(key)) {
            findings.warn(
                at(key),
                "has no effect: another autoscaler decides the scale",
                "remove it, or the class",
            );
        }
    }
}
