//! Which requests neither wake a Service nor keep it awake.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_proto::NoWake;

use crate::value::{Parsed, no_wake_paths, no_wake_patterns};
use crate::{Settings, keys};

/// Returns a Service's patterns. Each annotation replaces the default from the settings, even if it is empty.
pub fn no_wake(meta: &ObjectMeta, settings: &Settings) -> NoWake {
    let annotated = |key, read: fn(&str) -> Parsed<Vec<String>>| read(keys::annotation(meta, key)?).ok();
    let default = &settings.sleep.no_wake;
    NoWake {
        paths: annotated(keys::NO_WAKE_PATHS, no_wake_paths).unwrap_or_else(|| default.paths.clone()),
        user_agents: annotated(keys::NO_WAKE_USER_AGENTS, no_wake_patterns)
            .unwrap_or_else(|| default.user_agents.clone()),
    }
}
