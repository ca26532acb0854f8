//! Filters of built-in plugin types, for the annotations and Gateway API filters that have no `Filter` of their own.

use serde_json::Value;
use tidegate_proto::{Filter, PluginSpec, Unusable};

use crate::engine::View;

/// A filter of this type. It blocks the route if this program lacks the type.
pub(crate) fn filter(view: &View, type_name: &str, config: Value) -> Filter {
    filter_with(view, type_name, config, |spec| spec)
}

/// The same, where `complete` adds an identity, Secrets or back ends. An identity must have no slash, which only those
/// of Plugin objects have.
pub(crate) fn filter_with(
    view: &View,
    type_name: &str,
    config: Value,
    complete: impl FnOnce(PluginSpec) -> PluginSpec,
) -> Filter {
    let Ok(registration) = view.settings().plugins.types.registry.get(type_name) else {
        return Filter::Unusable(Unusable::Blocked);
    };
    let mut spec = PluginSpec::new(type_name, "", registration.phase(), config);
    spec.may_be_local = view.internal_service().is_none();
    Filter::Plugin(complete(spec).into())
}
