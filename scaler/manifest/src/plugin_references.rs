//! Finds references that lead nowhere: from routes to Plugins, and from Plugins to Secrets and Services.
//!
//! These are warnings and not errors, because a cluster may have objects that the files do not declare.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Secret;
use tidegate_api::plugins::{self, ValidPlugin};
use tidegate_api::{Finding, Key, Kind, Object, Plugin, SecretData, Settings, Source, closest};

/// What a set of files declares.
pub(crate) struct Declared<'a> {
    pub objects: &'a BTreeSet<(Kind, Key)>,
    pub secrets: &'a BTreeMap<Key, Secret>,
}

impl Declared<'_> {
    /// A warning for each of the object's references that the files do not satisfy.
    pub fn warnings(&self, object: &Object, settings: &Settings) -> Vec<Finding> {
        match object {
            Object::Plugin(plugin) => self.plugin_warnings(plugin, settings),
            _ => self.route_warnings(object),
        }
    }

    fn route_warnings(&self, object: &Object) -> Vec<Finding> {
        let (namespace, mut warnings) = (object.key().namespace, Vec::new());
        for reference in plugins::references(object) {
            let key = Key::new(&namespace, &reference.name);
            if self.has(Kind::Plugin, &key) {
                continue;
            }
            let siblings = self
                .objects
                .range((Kind::Plugin, Key::new(&namespace, ""))..)
                .take_while(|(kind, other)| *kind == Kind::Plugin && other.namespace == namespace);
            let fix = match closest(&key.name, siblings.map(|(_, other)| other.name.as_str())) {
                Some(similar) => format!("did you mean {similar:?}?"),
                None => "declare it in this namespace, unless the cluster has it already".into(),
            };
            let cause = format!("these files have no Plugin {key}, and the route is blocked without it");
            warnings.push(Finding::new(reference.path, cause, fix));
        }
        warnings
    }

    fn plugin_warnings(&self, plugin: &Plugin, settings: &Settings) -> Vec<Finding> {
        let Ok(valid) = ValidPlugin::new(plugin, &settings.plugins.types.registry) else { return Vec::new() };
        let (namespace, mut warnings) = (Key::from_meta(&plugin.metadata).namespace, Vec::new());
        let undeclared = |kind: &str, key: &Key| {
            let fix = "declare it, unless the cluster has it already";
            Finding::new("spec.config", format!("these files have no {kind} {key}"), fix)
        };
        for reference in &valid.config.secrets {
            let key = Key::new(&namespace, &reference.name);
            let Some(secret) = self.secrets.get(&key) else {
                warnings.push(undeclared("Secret", &key));
                continue;
            };
            let value = plugins::secret_value(
                reference,
                &Source::Secret(key),
                &SecretData::from_secret(Some(secret)),
            );
            if let Err(fault) = value.and_then(|value| valid.validate_secret(reference, &value)) {
                warnings.push(fault);
            }
        }
        for backend in &valid.config.backends {
            let key = Key::new(&namespace, &backend.name);
            let is_declared = self.has(Kind::Service, &key)
                || self.has(Kind::Route, &key)
                || !backend.is_knative() && self.has(Kind::KubeService, &key);
            if !is_declared {
                warnings.push(undeclared("Service", &key));
            }
        }
        warnings
    }

    fn has(&self, kind: Kind, key: &Key) -> bool {
        self.objects.contains(&(kind, key.clone()))
    }
}
