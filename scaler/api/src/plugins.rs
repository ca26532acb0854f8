//! The validation of Plugins, and the two ways in which a route names them: the annotation `tidegate.dev/plugins`
//! and Gateway API's `ExtensionRef` filter.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;
use tidegate_plugin::config::SecretKeyRef;
use tidegate_plugin::{ConfigError, Registration, Registry, ValidConfig};
use tidegate_proto::SharedText;

use crate::findings::{Finding, closest};
use crate::gateway::RouteSpec;
use crate::object::{Kind, Object};
use crate::object_key::Key;
use crate::resources::Plugin;
use crate::secret_data::{SecretData, Source};
use crate::value::{self, Parsed};
use crate::{keys, names};

/// The API group of the Plugin resource.
pub const GROUP: &str = "tidegate.dev";

/// The kinds on which `tidegate.dev/plugins` has an effect.
pub const ANNOTATED_KINDS: &[Kind] = &[
    Kind::Service,
    Kind::Route,
    Kind::DomainMapping,
    Kind::KubeService,
    Kind::Ingress,
    Kind::Gateway,
    Kind::HttpRoute,
    Kind::GrpcRoute,
    Kind::ListenerSet,
    Kind::TcpRoute,
    Kind::TlsRoute,
];

/// How many Plugins one annotation or the setting `default-plugins` may list.
pub(crate) const MAX_LISTED: usize = 16;
/// Each rule that has the Plugin gets a copy of its config, and parses it.
const MAX_CONFIG_BYTES: usize = 256 << 10;
/// Each of a Plugin's Secrets is polled, and each of its back ends is compiled for every route that has it.
const MAX_REFERENCES: usize = 64;
const CONFIG_PATH: &str = "spec.config";

/// A Plugin whose type is known and whose config is valid.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ValidPlugin {
    /// The spec for the gateway, and the Secrets and Services that must be resolved for it.
    pub config: ValidConfig,
    registration: Registration,
}

/// A place where an object names a Plugin of its own namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginReference {
    /// The field.
    pub path: String,
    /// The Plugin's name.
    pub name: String,
}

impl ValidPlugin {
    /// Validates a Plugin's spec.
    pub fn new(plugin: &Plugin, registry: &Registry) -> Result<Self, Finding> {
        let (type_name, json) = (&plugin.spec.type_, &plugin.spec.config);
        let registration = registry.get(type_name).map_err(|unknown| match type_name.as_str() {
            "" => Finding::new("spec.type", "missing field", unknown.fix),
            _ => Finding::new("spec.type", format!("there is no plugin type {type_name:?}"), unknown.fix),
        })?;
        if json.to_string().len() > MAX_CONFIG_BYTES {
            let cause = format!("it is larger than {} KiB", MAX_CONFIG_BYTES >> 10);
            return Err(Finding::new(CONFIG_PATH, cause, "shorten it"));
        }
        let mut config = registration.validate(json).map_err(config_finding)?;
        if config.secrets.len().max(config.backends.len()) > MAX_REFERENCES {
            let cause = format!("it names more than {MAX_REFERENCES} Secrets or Services");
            return Err(Finding::new(CONFIG_PATH, cause, "split it into several Plugins"));
        }
        config.spec.id = Key::from_meta(&plugin.metadata).to_string();
        Ok(Self { config, registration: registration.clone() })
    }

    /// Has the Plugin's type check the value of one of its Secrets.
    pub fn validate_secret(&self, secret: &SecretKeyRef, value: &SharedText) -> Result<(), Finding> {
        let json = &self.config.spec.config;
        self.registration.validate_secret(json, secret, value.text()).map_err(config_finding)
    }
}

/// The value of a Plugin's Secret, from the data that was read from `source`.
pub fn secret_value(
    secret: &SecretKeyRef,
    source: &Source,
    data: &SecretData,
) -> Result<SharedText, Finding> {
    data.shared_entry(source, &secret.key).map_err(|why| {
        let (cause, fix) = why.split_once("; ").unwrap_or((&why, "correct it"));
        Finding::new(CONFIG_PATH, format!("{source} {cause}"), fix)
    })
}

/// The names in an object's `tidegate.dev/plugins`, in order.
///
/// A misspelt key is an error too, because the route would otherwise be served without its protection.
pub fn annotated(meta: &ObjectMeta) -> Result<Vec<&str>, Finding> {
    let is_misspelt = |key: &&String| {
        let name = key.strip_prefix(GROUP).and_then(|rest| rest.strip_prefix('/'));
        *key != keys::PLUGINS && name.is_some_and(|name| closest(name, ["plugins"]).is_some())
    };
    if let Some(key) = meta.annotations.iter().flat_map(|all| all.keys()).find(is_misspelt) {
        let fix = format!("did you mean {:?}?", keys::PLUGINS);
        return Err(Finding::new(annotation_path(key), "unknown annotation", fix));
    }
    let text = keys::annotation(meta, keys::PLUGINS).unwrap_or_default();
    parse_names(text).map_err(|expected| {
        let cause = format!("invalid value {:?}", &text[..text.floor_char_boundary(200)]);
        Finding::new(annotation_path(keys::PLUGINS), cause, format!("use {expected}"))
    })
}

/// The name of the Plugin that an `ExtensionRef` filter refers to, or `None` if it refers to another kind.
pub fn extension_name(reference: &Value) -> Option<&str> {
    let is_plugin = reference["group"] == GROUP && reference["kind"] == Kind::Plugin.name();
    is_plugin.then(|| reference["name"].as_str().unwrap_or_default())
}

/// Why an `ExtensionRef` filter at `path` can never be resolved, whichever Plugins exist.
pub fn extension_fault(reference: &Value, path: &str) -> Option<Finding> {
    let Some(name) = extension_name(reference) else {
        let fix = format!("use the group {GROUP} and the kind {}", Kind::Plugin);
        let kind = reference["kind"].as_str().unwrap_or_default();
        return Some(Finding::new(
            path,
            format!("it names no kind of extension that Tidegate has, but \"{kind:.63}\""),
            fix,
        ));
    };
    if !names::is_subdomain(name) || !reference["namespace"].is_null() {
        let fix = "give the name of a Plugin in the route's own namespace, and no namespace";
        return Some(Finding::new(path, "it cannot name a Plugin of this namespace", fix));
    }
    None
}

/// Every well-formed reference that an object makes to a Plugin.
pub fn references(object: &Object) -> Vec<PluginReference> {
    let listed = annotated(object.meta()).unwrap_or_default().into_iter();
    let mut references: Vec<_> = listed
        .map(|name| PluginReference { path: annotation_path(keys::PLUGINS), name: name.into() })
        .collect();
    for (path, reference) in extension_refs(object) {
        if let Some(name) = extension_name(reference).filter(|_| extension_fault(reference, &path).is_none())
        {
            references.push(PluginReference { path: format!("{path}.name"), name: name.into() });
        }
    }
    references
}

/// The `extensionRef` of each filter of a Gateway API route, with its path.
pub(crate) fn extension_refs(object: &Object) -> Vec<(String, &Value)> {
    match object {
        Object::HttpRoute(route) => extension_refs_in(&route.spec),
        Object::GrpcRoute(route) => extension_refs_in(&route.spec),
        _ => Vec::new(),
    }
}

pub(crate) fn parse_names(text: &str) -> Parsed<Vec<&str>> {
    let names: Vec<_> = value::items(text).collect();
    if names.len() <= MAX_LISTED && names.iter().all(|name| names::is_subdomain(name)) {
        return Ok(names);
    }
    Err(format!(
        "the names of up to {MAX_LISTED} Plugins in this object's own namespace, separated by commas"
    ))
}

pub(crate) fn annotation_path(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

fn extension_refs_in<Match: Default>(spec: &RouteSpec<Match>) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    for (rule_index, rule) in spec.rules.iter().enumerate() {
        let mut lists = vec![(format!("spec.rules[{rule_index}]"), &rule.filters)];
        for (index, backend) in rule.backend_refs.iter().enumerate() {
            lists.push((format!("spec.rules[{rule_index}].backendRefs[{index}]"), &backend.filters));
        }
        for (path, filters) in lists {
            for (index, filter) in filters.iter().enumerate() {
                if let Some(reference) = &filter.extension_ref {
                    found.push((format!("{path}.filters[{index}].extensionRef"), reference));
                }
            }
        }
    }
    found
}

fn config_finding(error: ConfigError) -> Finding {
    let separator = if error.field.is_empty() || error.field.starts_with('[') { "" } else { "." };
    Finding::new(format!("{CONFIG_PATH}{separator}{}", error.field), error.cause, error.fix)
}
