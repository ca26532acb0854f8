//! Validates a Plugin, and the form of other objects' references to Plugins.

use crate::plugins::{self, ValidPlugin};
use crate::{Findings, Object, Plugin, Settings, keys, names};

pub(super) fn validate_plugin(plugin: &Plugin, settings: &Settings) -> Findings {
    let mut findings = Findings::default();
    if let Some(name) = plugin.metadata.name.as_ref().filter(|name| !names::is_subdomain(name)) {
        findings.invalid("metadata.name", name, "lower-case letters, digits, and inner hyphens and dots");
    }
    if let Err(error) = ValidPlugin::new(plugin, &settings.plugins.types.registry) {
        findings.errors.push(error);
    }
    findings
}

/// Adds the faults in an object's annotation and `ExtensionRef` filters, unless `findings` has them already.
pub(super) fn validate_references(object: &Object, findings: &mut Findings) {
    let mut reported = findings.errors.iter().chain(&findings.warnings).map(|finding| &finding.path);
    let (meta, path) = (object.meta(), plugins::annotation_path(keys::PLUGINS));
    if !plugins::ANNOTATED_KINDS.contains(&object.kind()) {
        if keys::annotation(meta, keys::PLUGINS).is_some() && reported.all(|other| *other != path) {
            let cause = format!("has no effect on a {}", object.kind());
            findings.warn(path, cause, "move it to the Services or routes that need the Plugins");
        }
        return;
    }
    let label_path = format!("metadata.labels[{}]", keys::PLUGINS);
    let is_label =
        keys::label(meta, keys::PLUGINS).is_some() && reported.clone().all(|other| *other != label_path);
    if let Err(error) = plugins::annotated(meta)
        && reported.all(|other| *other != error.path)
    {
        findings.errors.push(error);
    }
    if is_label {
        findings.warn(label_path, "has no effect as a label", "move it to annotations");
    }
    // As in a cluster, a route with such a filter is accepted, and only the filter's own rule answers with a 500.
    for (path, reference) in plugins::extension_refs(object) {
        if let Some(fault) = plugins::extension_fault(reference, &path) {
            findings.warn(
                fault.path,
                format!("{}, so its rule answers with a 500", fault.message),
                fault.fix,
            );
        }
    }
}
