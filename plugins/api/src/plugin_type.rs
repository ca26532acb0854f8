//! The trait through which a type of plugin is registered, and what its factory is handed.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tidegate_proto::{Phase, PluginSpec, RouteId, SharedText};

use crate::backend::Backend;
use crate::config::{BackendRef, ConfigError, SecretKeyRef};
use crate::hooks::Plugin;
use crate::http_client::HttpClient;
use crate::services::Services;

/// A type of plugin: its name, its config and its factory.
///
/// One value serves a whole registry, so its fields are the place for what the type's plugins share. Create
/// anything costly lazily, since the scaler holds a registry only to validate.
///
/// ```
/// use tidegate_plugin::*;
///
/// /// Refuses requests that lack a header.
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct RequireHeader {
///     /// The header's name.
///     name: String,
/// }
///
/// impl Plugin for RequireHeader {
///     fn on_request(&self, request: &RequestHeader, _: &mut Context) -> Result<(), Refusal> {
///         if request.headers.contains_key(&self.name) { Ok(()) } else { Err(Refusal::FORBIDDEN) }
///     }
/// }
///
/// struct RequireHeaderType;
///
/// impl PluginType for RequireHeaderType {
///     const NAME: &str = "require-header";
///     const PHASE: Phase = Phase::Authentication;
///     type Config = RequireHeader;
///
///     fn build(&self, config: RequireHeader, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
///         Ok(Box::new(config))
///     }
/// }
///
/// let registry = Registry::default().register(RequireHeaderType);
/// let error = registry.get("require-header")?.validate(&serde_json::json!({"nmae": "X-Team"})).unwrap_err();
/// assert_eq!(error.to_string(), "nmae: there is no such key; did you mean name?");
/// # Ok::<(), UnknownType>(())
/// ```
pub trait PluginType: Send + Sync + 'static {
    /// What users write as a Plugin's `spec.type`, such as `rate-limit`.
    const NAME: &'static str;

    /// Where its plugins run among a rule's, which also says whether they are access rules.
    const PHASE: Phase;

    /// What users write as `spec.config`. Its doc comments become the reference, and unknown keys are refused.
    type Config: DeserializeOwned + JsonSchema;

    /// Checks what the config's type cannot express. The scaler calls it, and the gateway does not, so it may be slow.
    fn validate(&self, _config: &Self::Config) -> Result<(), ConfigError> {
        Ok(())
    }

    /// The values of Secrets that the factory will ask for. A route is blocked while one is missing.
    fn secrets(&self, _config: &Self::Config) -> Vec<SecretKeyRef> {
        Vec::new()
    }

    /// Checks the value of one of [`Self::secrets`]. Users see the error, so it must not quote the value.
    fn validate_secret(
        &self,
        _config: &Self::Config,
        _secret: &SecretKeyRef,
        _value: &str,
    ) -> Result<(), ConfigError> {
        Ok(())
    }

    /// The Services that the factory will ask for.
    fn backends(&self, _config: &Self::Config) -> Vec<BackendRef> {
        Vec::new()
    }

    /// Whether its plugins implement [`Plugin::on_connection`]. If not, an access rule closes each TCP route that has it,
    /// and any other plugin is left out there.
    fn runs_on_tcp(&self) -> bool {
        false
    }

    /// Builds the plugin of one rule. An error or a panic closes the rule.
    ///
    /// It runs inside a Tokio runtime, once for each rule that has the plugin, and holds up the gateway's update
    /// meanwhile. Share what is slow to build through a [`WeakCache`](crate::WeakCache).
    fn build(&self, config: Self::Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError>;
}

/// What a factory is handed beside its config.
#[non_exhaustive]
pub struct BuildContext<'a> {
    pub(crate) spec: &'a PluginSpec,
    pub(crate) route: &'a RouteId,
    pub(crate) backends: BTreeMap<String, Arc<dyn Backend>>,
    pub(crate) services: &'a Services,
}

impl BuildContext<'_> {
    /// The plugin's identity, which no config can choose. Use it as the key of state that its rules share.
    pub fn id(&self) -> &str {
        &self.spec.id
    }

    /// The route that the rule belongs to.
    pub fn route(&self) -> &RouteId {
        self.route
    }

    /// Metrics and background tasks.
    pub fn services(&self) -> &Services {
        self.services
    }

    /// An HTTP client that is bound by this route's limits.
    pub fn http_client(&self) -> HttpClient {
        self.services.http_client(self.route, self.spec.may_be_local)
    }

    /// The same, except that in a cluster it also refuses the gateways' own addresses. Use it for a URL that a
    /// tenant gives, which could otherwise lead to an admin port.
    pub fn external_http_client(&self) -> HttpClient {
        self.http_client().avoiding_gateways()
    }

    /// The value of one of [`PluginType::secrets`].
    pub fn secret(&self, secret: &SecretKeyRef) -> Result<&SharedText, ConfigError> {
        self.spec.secret(&secret.name, &secret.key).ok_or_else(|| {
            let cause = format!("the key {} of Secret {} was not provided", secret.key, secret.name);
            ConfigError::new("", cause, "create it, and have the plugin's type list it in `secrets`")
        })
    }

    /// One of [`PluginType::backends`].
    pub fn backend(&self, backend: &BackendRef) -> Result<Arc<dyn Backend>, ConfigError> {
        self.backends.get(&backend.key()).cloned().ok_or_else(|| {
            let cause = format!("Service {} was not provided", backend.key());
            ConfigError::new("", cause, "create it, and have the plugin's type list it in `backends`")
        })
    }
}
