//! Which requests neither wake a Service nor keep it awake.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_proto::NoWake;

use crate::value::{Parsed, items};
use crate::{Settings, keys};

/// Bounds the cost of a request, which is matched against every pattern of its Service.
const MOST_PATTERNS: usize = 64;
const LONGEST_PATTERN: usize = 256;

/// Returns a Service's patterns. Each annotation replaces the default from the settings, even if it is empty.
pub fn no_wake(meta: &ObjectMeta, settings: &Settings) -> NoWake {
    let given = |key, read: fn(&str) -> Parsed<Vec<String>>| read(keys::annotation(meta, key)?).ok();
    let default = &settings.sleep.no_wake;
    NoWake {
        paths: given(keys::NO_WAKE_PATHS, paths).unwrap_or_else(|| default.paths.clone()),
        user_agents: given(keys::NO_WAKE_USER_AGENTS, patterns)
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
    let fits = all.len() <= MOST_PATTERNS && all.iter().all(|pattern| pattern.len() <= LONGEST_PATTERN);
    fits.then_some(all)
        .ok_or_else(|| format!("at most {MOST_PATTERNS} patterns of {LONGEST_PATTERN} bytes each"))
}
