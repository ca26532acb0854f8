//! Validates names, labels, annotations and owner references.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::annotations;
use super::syntax::{LABEL_SYNTAX, NAME_SYNTAX, non_empty};
use crate::{Findings, Kind, Settings, closest, keys, names};

const WORD_SYNTAX: &str = "at most 63 letters, digits and inner '-', '_' or '.'";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// Checks an object's own metadata.
pub(super) fn validate(
    meta: &ObjectMeta,
    old: Option<&ObjectMeta>,
    kind: Kind,
    settings: &Settings,
    findings: &mut Findings,
) {
    if kind == Kind::DomainMapping {
        validate_host_name(meta, settings, findings);
    } else {
        validate_name(meta, findings);
    }
    if let Some(namespace) = non_empty(&meta.namespace).filter(|namespace| !names::is_label(namespace)) {
        findings.invalid("metadata.namespace", namespace, LABEL_SYNTAX);
    }
    let parent = match kind {
        Kind::Configuration | Kind::Route => Some((keys::SERVICE, Kind::Service)),
        Kind::Revision => Some((keys::CONFIGURATION, Kind::Configuration)),
        _ => None,
    };
    let is_child = parent.is_some_and(|(label, parent)| has_parent(meta, label, parent, findings));
    let earlier_warnings = findings.warnings.len();
    validate_labels_and_annotations(meta, kind, "metadata", settings, findings);
    if is_child && old.is_none() {
        // A new child inherits its labels and annotations from its parent, which already got these warnings.
        findings.warnings.truncate(earlier_warnings);
    }
    if !is_child
        && old
            .is_some_and(|old| keys::annotation(old, keys::CREATOR) != keys::annotation(meta, keys::CREATOR))
    {
        let path = format!("metadata.annotations[{}]", keys::CREATOR);
        findings.error(path, "annotation value is immutable", "leave it as it is stored");
    }
}

/// Checks the metadata that a template gives its Revisions.
pub(super) fn validate_template(
    meta: &ObjectMeta,
    parent: &ObjectMeta,
    settings: &Settings,
    findings: &mut Findings,
) {
    const PATH: &str = "spec.template.metadata";
    validate_labels_and_annotations(meta, Kind::Revision, PATH, settings, findings);
    if let Some(name) = non_empty(&meta.name) {
        let path = format!("{PATH}.name");
        match non_empty(&parent.name).map(|parent| format!("{parent}-")) {
            None => findings.error(
                path,
                "a named template needs a named parent",
                "set metadata.name, or remove this name",
            ),
            Some(prefix) if !name.starts_with(&prefix) => {
                findings.invalid(path, name, &format!("a name that starts with {prefix:?}"))
            }
            Some(_) if !names::is_service_name(name) => findings.invalid(path, name, NAME_SYNTAX),
            Some(_) => {}
        }
    }
    let ignored = [
        ("generateName", non_empty(&meta.generate_name).is_some()),
        (
            "namespace",
            non_empty(&meta.namespace)
                .is_some_and(|namespace| Some(namespace) != non_empty(&parent.namespace)),
        ),
        ("finalizers", meta.finalizers.iter().flatten().next().is_some()),
        ("ownerReferences", meta.owner_references.iter().flatten().next().is_some()),
    ];
    for (field, _) in ignored.iter().filter(|(_, is_set)| *is_set) {
        findings.warn(format!("{PATH}.{field}"), "has no effect on a template", "remove it");
    }
}

fn validate_name(meta: &ObjectMeta, findings: &mut Findings) {
    match (non_empty(&meta.name), non_empty(&meta.generate_name)) {
        (Some(name), _) if !names::is_service_name(name) => {
            findings.invalid("metadata.name", name, NAME_SYNTAX)
        }
        (None, Some(prefix)) if !names::is_service_name(prefix.trim_end_matches('-')) => {
            findings.invalid("metadata.generateName", prefix, NAME_SYNTAX);
        }
        (None, None) => findings.error("metadata.name", "missing field", "give the object a name"),
        _ => {}
    }
}

fn validate_host_name(meta: &ObjectMeta, settings: &Settings, findings: &mut Findings) {
    let name = non_empty(&meta.name).unwrap_or_default();
    let cluster_domain = &settings.network.cluster_domain;
    if non_empty(&meta.generate_name).is_some() {
        findings.error(
            "metadata.generateName",
            "a host name cannot be generated",
            "set metadata.name to the host",
        );
    } else if !names::is_host(name) || !name.contains('.') {
        findings.invalid("metadata.name", name, "a full host name in lower case, such as app.example.com");
    } else if name.ends_with(&format!(".{cluster_domain}")) {
        findings.invalid("metadata.name", name, &format!("a host name outside {cluster_domain}"));
    }
}

/// Whether `label` names the object's parent. Other code trusts that label, so it is refused unless an owner
/// reference matches it.
fn has_parent(meta: &ObjectMeta, label: &str, parent: Kind, findings: &mut Findings) -> bool {
    let Some(name) = keys::label(meta, label) else { return false };
    let is_owned =
        meta.owner_references.iter().flatten().any(|owner| owner.kind == parent.name() && owner.name == name);
    if !is_owned {
        let message = format!("no owner reference matches the {parent} {name:?}");
        findings.error(
            format!("metadata.labels[{label}]"),
            message,
            "remove the label: the controller sets it",
        );
    }
    is_owned
}

fn validate_labels_and_annotations(
    meta: &ObjectMeta,
    kind: Kind,
    path: &str,
    settings: &Settings,
    findings: &mut Findings,
) {
    let key_syntax = format!("a key of {WORD_SYNTAX}, after an optional \"domain.name/\"");
    for (key, value) in meta.labels.iter().flatten() {
        let path = format!("{path}.labels[{key}]");
        if !names::is_label_key(key) {
            findings.invalid(path, key, &key_syntax);
        } else if !value.is_empty() && !names::is_label_word(value) {
            findings.invalid(path, value, WORD_SYNTAX);
        } else {
            validate_label(key, value, kind, path, findings);
        }
    }
    let Some(annotations) = &meta.annotations else { return };
    let path = format!("{path}.annotations");
    for key in annotations.keys().filter(|key| !names::is_label_key(&key.to_ascii_lowercase())) {
        findings.invalid(format!("{path}[{key}]"), key, &key_syntax);
    }
    if annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        findings.error(&path, "the annotations are larger than 256 KiB", "move large values to a ConfigMap");
    }
    annotations::validate(annotations, kind, &path, settings, findings);
}

/// Warns of labels that do not do what the user meant. A typo in the visibility label matters most, because it leaves
/// a private Service public.
fn validate_label(key: &str, value: &str, kind: Kind, path: String, findings: &mut Findings) {
    if key == keys::VISIBILITY {
        if !matches!(kind, Kind::Service | Kind::Route) {
            findings.warn(
                path,
                "has no effect here",
                "put it in the metadata.labels of the Service or Route",
            );
        } else if !value.is_empty() && value != keys::CLUSTER_LOCAL {
            findings.invalid(path, value, "cluster-local, or remove the label");
        }
    } else if key.ends_with("knative.dev/visibility") || closest(key, [keys::VISIBILITY]).is_some() {
        findings.warn(
            path,
            "unknown label, which leaves the Service public",
            format!("did you mean {:?}?", keys::VISIBILITY),
        );
    } else if annotations::known_annotations()
        .any(|known| known == key || keys::older_spelling(known) == Some(key))
    {
        findings.warn(path, "has no effect as a label", "move it to annotations");
    }
}
