//! Lets rules share the specs that are the same. Every Knative Service has one, whose JSON takes kilobytes.

use std::hash::{BuildHasher, RandomState};

use tidegate_plugin::WeakCache;
use tidegate_proto::{Filter, PluginSpec, Rule};

/// The specs that some rule has, by their hash.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SharedSpecs {
    specs: WeakCache<u64, PluginSpec>,
    hasher: RandomState,
}

impl SharedSpecs {
    /// Replaces each of the rule's own specs with an equal one that other rules have. The rule's meaning stays.
    pub fn share(&self, rule: &mut Rule) {
        for filter in &mut rule.filters {
            if let Filter::Plugin(spec) = filter
                && spec.secrets.is_empty()
                && spec.backends.is_empty()
            {
                let shared = self.specs.get_or_build(self.hasher.hash_one(&spec), || PluginSpec::clone(spec));
                if shared == *spec {
                    *spec = shared;
                }
            }
        }
    }
}
