//! The plugin types that this program has, and the Plugins that the operator puts on every public route.

use tidegate_plugin::{Registration, Registry};

use crate::object_key::Key;

/// The settings about plugins.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PluginSettings {
    /// The types that a Plugin may have. No key of the document sets them: they come from the program's `main`.
    pub types: PluginTypes,
    /// `default-plugins`, in order.
    pub defaults: Vec<Key>,
    /// `default-plugins-exempt-hosts`
    pub exempt_hosts: Vec<ExemptHost>,
}

/// The registry with which Plugins are validated. The default has the built-in types.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PluginTypes {
    /// The registry.
    pub registry: Registry,
}

/// A host whose routes do not get the default plugins.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExemptHost {
    /// If it is set, only this namespace's routes are exempt.
    pub namespace: Option<String>,
    /// A host name, or a wildcard that stands for one label.
    pub host: String,
}

impl PluginSettings {
    /// Whether the routes that `namespace` has for `host` do without the default plugins.
    pub fn is_exempt(&self, namespace: &str, host: &str) -> bool {
        let parent_domain = host.find('.').map(|dot| &host[dot..]);
        self.exempt_hosts.iter().any(|exempt| {
            let covers_host = exempt.host == host
                || parent_domain.is_some_and(|domain| exempt.host.strip_prefix('*') == Some(domain));
            covers_host && exempt.namespace.as_ref().is_none_or(|only| only == namespace)
        })
    }
}

impl Default for PluginTypes {
    fn default() -> Self {
        Self { registry: tidegate_builtin::registry() }
    }
}

/// A program has one registry for its whole life, so comparing the names is enough.
impl PartialEq for PluginTypes {
    fn eq(&self, other: &Self) -> bool {
        self.registry.types().map(Registration::name).eq(other.registry.types().map(Registration::name))
    }
}
