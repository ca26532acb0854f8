//! The plugin types of one program. The scaler validates with the same registry from which the gateway builds.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use schemars::generate::SchemaSettings;
use serde_json::Value;
use tidegate_proto::{Phase, PluginSpec, RouteId};

use crate::backend::Backend;
use crate::config::{self, BackendRef, ConfigError, SecretKeyRef};
use crate::hooks::Plugin;
use crate::plugin_type::{BuildContext, PluginType};
use crate::services::Services;

/// Plugin types by name. The default is empty. Clones are cheap, and share their types' state.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Registry(Arc<BTreeMap<&'static str, Registration>>);

/// One type of a [`Registry`].
#[derive(Clone)]
#[non_exhaustive]
pub struct Registration {
    name: &'static str,
    phase: Phase,
    runs_on_tcp: bool,
    plugin_type: Arc<dyn ErasedType>,
}

/// A config that has passed validation, and what the scaler must resolve for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValidConfig {
    /// The spec, as yet with no identity, Secrets or back ends.
    pub spec: PluginSpec,
    /// The values to put into [`PluginSpec::secrets`].
    pub secrets: Vec<SecretKeyRef>,
    /// The Services to put into [`PluginSpec::backends`], each under its [`BackendRef::key`].
    pub backends: Vec<BackendRef>,
}

/// No type of this name is registered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no plugin type {name:?}; {fix}")]
#[non_exhaustive]
pub struct UnknownType {
    /// The name that was asked for.
    pub name: String,
    /// The closest known name, or else all of them, as advice.
    pub fix: String,
}

/// Why a plugin could not be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// Its type is not registered.
    #[error(transparent)]
    UnknownType(#[from] UnknownType),
    /// Its config was refused.
    #[error(transparent)]
    Config(#[from] ConfigError),
}

/// A [`PluginType`] with its config as JSON, so that one map can hold every type.
trait ErasedType: Send + Sync {
    fn schema(&self) -> &Value;
    fn validate(&self, config: &Value) -> Result<ValidConfig, ConfigError>;
    fn validate_secret(&self, config: &Value, secret: &SecretKeyRef, value: &str) -> Result<(), ConfigError>;
    fn build(&self, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError>;
}

struct Erased<T> {
    inner: T,
    schema: OnceLock<Value>,
}

impl Registry {
    /// The same with one more type, which replaces any of the same name.
    #[must_use = "it returns the registry that has the type"]
    pub fn register<T: PluginType>(mut self, plugin_type: T) -> Self {
        let runs_on_tcp = plugin_type.runs_on_tcp();
        let plugin_type = Arc::new(Erased { inner: plugin_type, schema: OnceLock::new() });
        Arc::make_mut(&mut self.0)
            .insert(T::NAME, Registration { name: T::NAME, phase: T::PHASE, runs_on_tcp, plugin_type });
        self
    }

    /// The type of this name.
    pub fn get(&self, name: &str) -> Result<&Registration, UnknownType> {
        let unknown =
            || UnknownType { name: name.into(), fix: config::suggest(name, self.0.keys().copied()) };
        self.0.get(name).ok_or_else(unknown)
    }

    /// Every type, ordered by name.
    pub fn types(&self) -> impl Iterator<Item = &Registration> {
        self.0.values()
    }

    /// Builds the plugin of one rule of `route`. `backends` has an entry for each of the spec's.
    ///
    /// It refuses a config that does not fit its type, but leaves [`PluginType::validate`] to the scaler.
    pub fn build(
        &self,
        spec: &PluginSpec,
        route: &RouteId,
        backends: BTreeMap<String, Arc<dyn Backend>>,
        services: &Services,
    ) -> Result<Box<dyn Plugin>, BuildError> {
        let registration = self.get(&spec.type_name)?;
        let context = BuildContext { spec, route, backends, services };
        Ok(registration.catch_panic(|plugin_type| plugin_type.build(&context))?)
    }

    /// Builds a plugin that is a part of another. It gets the Secrets, the back ends and the limits of the whole.
    pub fn build_part(
        &self,
        mut part: PluginSpec,
        whole: &BuildContext,
    ) -> Result<Box<dyn Plugin>, BuildError> {
        part.secrets.clone_from(&whole.spec.secrets);
        part.may_be_local = whole.spec.may_be_local;
        self.build(&part, whole.route, whole.backends.clone(), whole.services)
    }

    /// Validates a config that names no Secrets or Services, and builds its plugin, as a test or a proxy with no
    /// scaler does. `id` is the plugin's identity and its route's.
    pub fn build_standalone(
        &self,
        type_name: &str,
        id: &str,
        config: &Value,
        services: &Services,
    ) -> Result<Box<dyn Plugin>, BuildError> {
        let mut spec = self.get(type_name)?.validate(config)?.spec;
        spec.id = id.into();
        self.build(&spec, &RouteId::new(id), BTreeMap::new(), services)
    }
}

impl Registration {
    /// The type's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Where its plugins run.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// As [`PluginType::runs_on_tcp`].
    pub fn runs_on_tcp(&self) -> bool {
        self.runs_on_tcp
    }

    /// The JSON Schema of its config, with descriptions and defaults. Only a recursive config has references in it.
    pub fn schema(&self) -> &Value {
        self.plugin_type.schema()
    }

    /// Checks a config, and that all that it names is in its own namespace.
    pub fn validate(&self, config: &Value) -> Result<ValidConfig, ConfigError> {
        let valid = self.catch_panic(|plugin_type| plugin_type.validate(config))?;
        // A type may forget to check its references, and the scaler must still never follow `other/name`.
        for secret in &valid.secrets {
            secret.validate("")?;
        }
        for backend in &valid.backends {
            backend.validate("")?;
        }
        Ok(valid)
    }

    /// Checks the value of one of [`ValidConfig::secrets`].
    pub fn validate_secret(
        &self,
        config: &Value,
        secret: &SecretKeyRef,
        value: &str,
    ) -> Result<(), ConfigError> {
        self.catch_panic(|plugin_type| plugin_type.validate_secret(config, secret, value))
    }

    /// The caller serves every tenant, so it must outlive a faulty plugin.
    fn catch_panic<T>(
        &self,
        call: impl FnOnce(&dyn ErasedType) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        catch_unwind(AssertUnwindSafe(|| call(&*self.plugin_type))).unwrap_or_else(|_| {
            let cause = format!("the plugin type {} panicked on this config", self.name);
            Err(ConfigError::new("", cause, "report this to its author"))
        })
    }
}

impl<T: PluginType> ErasedType for Erased<T> {
    fn schema(&self) -> &Value {
        self.schema.get_or_init(|| {
            let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
            settings.into_generator().into_root_schema_for::<T::Config>().to_value()
        })
    }

    fn validate(&self, json: &Value) -> Result<ValidConfig, ConfigError> {
        let config = config::parse(json, self.schema())?;
        self.inner.validate(&config)?;
        Ok(ValidConfig {
            spec: PluginSpec::new(T::NAME, "", T::PHASE, json.clone()),
            secrets: self.inner.secrets(&config),
            backends: self.inner.backends(&config),
        })
    }

    fn validate_secret(&self, config: &Value, secret: &SecretKeyRef, value: &str) -> Result<(), ConfigError> {
        self.inner.validate_secret(&config::parse(config, self.schema())?, secret, value)
    }

    fn build(&self, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        self.inner.build(config::parse(&context.spec.config, self.schema())?, context)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
