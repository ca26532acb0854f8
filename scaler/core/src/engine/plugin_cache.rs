//! The outcome of validating one Plugin. A type's validation may be slow, and a thousand routes may name the same
//! Plugin, so it runs once for each change of the Plugin or of its Secrets.

use std::sync::{Arc, Mutex, PoisonError};

use tidegate_api::plugins::ValidPlugin;
use tidegate_api::{Finding, Plugin, Settings};
use tidegate_proto::{PluginSpec, SharedText};

type SpecOrFault = Result<Arc<PluginSpec>, Finding>;

#[derive(Debug)]
pub(crate) struct CachedPlugin {
    pub valid: Result<ValidPlugin, Finding>,
    /// The last result of [`Self::spec_for`], with the values that it was made from.
    last_spec: Mutex<Option<(Vec<SharedText>, SpecOrFault)>>,
}

impl CachedPlugin {
    pub fn new(plugin: &Plugin, settings: &Settings) -> Self {
        Self {
            valid: ValidPlugin::new(plugin, &settings.plugins.types.registry),
            last_spec: Mutex::default(),
        }
    }

    /// The spec for these values of the Plugin's Secrets. `build` runs only if they differ from the last ones.
    pub fn spec_for(
        &self,
        values: Vec<SharedText>,
        build: impl FnOnce(&[SharedText]) -> SpecOrFault,
    ) -> SpecOrFault {
        let mut last_spec = self.last_spec.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((last_values, spec)) = &*last_spec
            && *last_values == values
        {
            return spec.clone();
        }
        let spec = build(&values);
        *last_spec = Some((values, spec.clone()));
        spec
    }
}
