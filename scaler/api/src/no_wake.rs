//! Which requests neither wake a Service nor keep it awake.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_proto::NoWake;

use crate::value::{Parsed, items};
use crate::{Settings, keys};

/// Bounds the cost of a request, which is matched against every pattern of its Service.
const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 256;

/// Returns a Service's patterns. Each annotation replaces the default from the settings, even if it is empty.
pub fn no_wake(meta: &ObjectMeta, settings: &Settings) -> NoWake {
    let annotated = |key, read: fn(&str) -> Parsed<Vec<String>>| read(keys::annotation(meta, key)?).ok();
    let default = &settings.sleep.no_wake;
    NoWake {
        paths: annotated(keys::NO_WAKE_PATHS, paths).unwrap_or_else(|| default.paths.clone()),
        user_agents: annotated(keys::NO_WAKE_USER_AGENTS, patterns)
            .unwrap_or_else(|| default.user_agents.clone()),
    }
}

pub(crate) fn paths(text: &str) -> Parsed<Vec<String>> {
    let paths = patterns(text)?;
    match paths.iter().find(|path| !path.starts_with(['/', '*']) || path.contains(['?', ' '])) {
        Some(path) => {
            Err(format!("a path with no query, such as /healthz or /status/*, in place of {path:?}"))
        }
        None => Ok(paths),
    }
}

pub(crate) fn patterns(text: &str) -> Parsed<Vec<String>> {
    let all: Vec<_> = items(text).map(String::from).collect();
    let fits = all.len() <= MAX_PATTERNS && all.iter().all(|pattern| pattern.len() <= MAX_PATTERN_BYTES);
    fits.then_some(all)
        .ok_or_else(|| format!("at most {MAX_PATTERNS} patterns of {MAX_PATTERN_BYTES} bytes each"))
}
