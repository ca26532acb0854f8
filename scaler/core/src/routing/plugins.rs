//! Turns a reference to a Plugin into a filter, with the values of its Secrets.
//!
//! The filter has no back ends yet. A back end has plugins of its own, so the `plugins` module resolves them last.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Finding, Key, Source, keys, plugins};
use tidegate_proto::Filter;

use crate::engine::View;

/// A fault may quote a config, and the message of a condition or an Event has a limit.
const MAX_FAULT_BYTES: usize = 600;

/// Why a Plugin cannot run.
#[derive(Clone, Debug)]
pub(crate) enum PluginFault {
    /// One of its Secrets has not been fetched yet. That takes a moment, so nothing is reported.
    Pending,
    NotFound,
    InvalidSpec(Finding),
    InvalidSecret(Finding),
    /// Its back ends lead back to a Plugin on the way to them, or are too many.
    InvalidBackends(Finding),
}

impl PluginFault {
    /// Whole sentences about the Plugin with this key, which give the place, the cause and the fix.
    pub fn describe(&self, key: &Key) -> Option<String> {
        match self {
            Self::Pending => None,
            Self::NotFound => Some(format!("Plugin {key} does not exist. Create it, or correct the name.")),
            Self::InvalidSpec(finding) | Self::InvalidSecret(finding) | Self::InvalidBackends(finding) => {
                Some(format!("Plugin {key} cannot be used: {}", short_sentence(finding)))
            }
        }
    }
}

/// The filter of the Plugin with this key.
pub(crate) fn filter(view: &View, key: &Key) -> Result<Filter, PluginFault> {
    let cached = view.plugin(key).ok_or(if view.is_partial() {
        PluginFault::Pending
    } else {
        PluginFault::NotFound
    })?;
    let valid = cached.valid.as_ref().map_err(|finding| PluginFault::InvalidSpec(finding.clone()))?;
    let secrets = &valid.config.secrets;

    // Every Secret is asked for before any is judged, so that the back end fetches them all at once.
    let mut fetched = Vec::new();
    for secret in secrets {
        let source = Source::Secret(Key::new(&key.namespace, &secret.name));
        fetched.push(view.secret_data(&source).map(|data| plugins::secret_value(secret, &source, data)));
    }
    let mut values = Vec::new();
    for value in fetched {
        values.push(value.ok_or(PluginFault::Pending)?.map_err(PluginFault::InvalidSecret)?);
    }

    let spec = cached.spec_for(values, |values| {
        let mut spec = valid.config.spec.clone();
        spec.may_be_local = view.internal_service().is_none();
        for (secret, value) in secrets.iter().zip(values) {
            valid.validate_secret(secret, value)?;
            spec = spec.with_secret(&secret.name, &secret.key, value.clone());
        }
        Ok(Arc::new(spec))
    });
    spec.map(Filter::Plugin).map_err(PluginFault::InvalidSecret)
}

/// The filters of the Plugins in an object's annotation, in order. On an error the route must be blocked, and the
/// error says why unless a Secret is merely on its way.
pub(crate) fn annotated(view: &View, meta: &ObjectMeta) -> Result<Vec<Filter>, Option<String>> {
    let names = plugins::annotated(meta)
        .map_err(|finding| format!("The route is blocked: {}", short_sentence(&finding)))?;
    let namespace = meta.namespace.as_deref().unwrap_or_default();
    // Every Plugin is read before any is judged, for the same reason as its Secrets are.
    let resolved = names.into_iter().map(|name| {
        let key = Key::new(namespace, name);
        filter(view, &key).map_err(|fault| {
            let why = fault.describe(&key)?;
            Some(format!("The route is blocked by its annotation {}. {why}", keys::PLUGINS))
        })
    });
    Vec::from_iter(resolved).into_iter().collect()
}

/// The key of the Plugin that a filter was made from, if it was made from one.
pub(crate) fn plugin_key(filter: &Filter) -> Option<Key> {
    let Filter::Plugin(spec) = filter else { return None };
    spec.id.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
}

/// Whether a `model-router` is among the filters. It answers or reroutes every request, so its rule needs no back end.
pub(crate) fn has_model_router(filters: &[Filter]) -> bool {
    filters.iter().any(|filter| matches!(filter, Filter::Plugin(spec) if spec.type_name == "model-router"))
}

pub(crate) fn short_sentence(finding: &Finding) -> String {
    let mut sentence = finding.sentence();
    if sentence.len() > MAX_FAULT_BYTES {
        sentence.truncate(sentence.floor_char_boundary(MAX_FAULT_BYTES));
        sentence += "...";
    }
    sentence
}
