//! Validates names, labels, annotations and owner references.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::annotations;
use super::syntax::{LABEL_SYNTAX, NAME_SYNTAX, given};
use crate::{Findings, Kind, Settings, closest, keys, names};

const WORD_SYNTAX: &str = "at most 63 letters, digits and inner '-', '_' or '.'";
const MOST_ANNOTATION_BYTES: usize = 256 << 10;

/// Checks an object's own metadata.
pub(super) fn validate(
    meta: &ObjectMeta,
    old: Option<&ObjectMeta>,
    kind: Kind,
    settings: &Settings,
    out: &mut Findings,
) {
    if kind == Kind::DomainMapping {
        host_name(meta, settings, out);
    } else {
        validate_name(meta, out);
    }
    if let Some(namespace) = given(&meta.namespace).filter(|namespace| !names::is_label(namespace)) {
        out.invalid("metadata.namespace", namespace, LABEL_SYNTAX);
    }
    let parent = match kind {
        Kind::Configuration | Kind::Route => Some((keys::SERVICE, Kind::Service)),
        Kind::Revision => Some((keys::CONFIGURATION, Kind::Configuration)),
        _ => None,
    };
    let is_child = parent.is_some_and(|(label, parent)| has_parent(meta, label, parent, out));
    let warned = out.warnings.len();
    maps(meta, kind, "metadata", settings, out);
    if is_child && old.is_none() {
        // A new child inherits its labels and annotations from its parent, which already got these warnings.
        out.warnings.truncate(warned);
    }
    if !is_child
        && old
            .is_some_and(|old| keys::annotation(old, keys::CREATOR) != keys::annotation(meta, keys::CREATOR))
    {
        let path = format!("metadata.annotations[{}]", keys::CREATOR);
        out.error(path, "annotation value is immutable", "leave it as it is stored");
    }
}

/// Checks the metadata that a template gives its Revisions.
pub(super) fn validate_template(
    meta: &ObjectMeta,
    parent: &ObjectMeta,
    settings: &Settings,
    out: &mut Findings,
) {
    const PATH: &str = "spec.template.metadata";
    maps(meta, Kind::Revision, PATH, settings, out);
    if let Some(name) = given(&meta.name) {
        let path = format!("{PATH}.name");
        match given(&parent.name).map(|parent| format!("{parent}-")) {
            None => out.error(
                path,
                "a named template needs a named parent",
                "set metadata.name, or remove this name",
            ),
            Some(prefix) if !name.starts_with(&prefix) => {
                out.invalid(path, name, &format!("a name that starts with {prefix:?}"))
            }
            Some(_) if !names::is_service_name(name) => out.invalid(path, name, NAME_SYNTAX),
            Some(_) => {}
        }
    }
    let ignored = [
        ("generateName", given(&meta.generate_name).is_some()),
        (
            "namespace",
            given(&meta.namespace).is_some_and(|namespace| Some(namespace) != given(&parent.namespace)),
        ),
        ("finalizers", meta.finalizers.iter().flatten().next().is_some()),
        ("ownerReferences", meta.owner_references.iter().flatten().next().is_some()),
    ];
    for (field, _) in ignored.iter().filter(|(_, is_set)| *is_set) {
        out.warn(format!("{PATH}.{field}"), "has no effect on a template", "remove it");
    }
}

fn validate_name(meta: &ObjectMeta, out: &mut Findings) {
    match (given(&meta.name), given(&meta.generate_name)) {
        (Some(name), _) if !names::is_service_name(name) => out.invalid("metadata.name", name, NAME_SYNTAX),
        (None, Some(prefix)) if !names::is_service_name(prefix.trim_end_matches('-')) => {
            out.invalid("metadata.generateName", prefix, NAME_SYNTAX);
        }
        (None, None) => out.error("metadata.name", "missing field", "give the object a name"),
        _ => {}
    }
}

fn host_name(meta: &ObjectMeta, settings: &Settings, out: &mut Findings) {
    let name = given(&meta.name).unwrap_or_default();
    let cluster_domain = &settings.network.cluster_domain;
    if given(&meta.generate_name).is_some() {
        out.error(
            "metadata.generateName",
            "a host name cannot be generated",
            "set metadata.name to the host",
        );
    } else if !names::is_host(name) || !name.contains('.') {
        out.invalid("metadata.name", name, "a full host name in lower case, such as app.example.com");
    } else if name.ends_with(&format!(".{cluster_domain}")) {
        out.invalid("metadata.name", name, &format!("a host name outside {cluster_domain}"));
    }
}

/// Whether `label` names the object's parent. Other code trusts that label, so it is refused unless an owner
/// reference matches it.
fn has_parent(meta: &ObjectMeta, label: &str, parent: Kind, out: &mut Findings) -> bool {
    let Some(name) = keys::label(meta, label) else { return false };
    let is_owned =
        meta.owner_references.iter().flatten().any(|owner| owner.kind == parent.name() && owner.name == name);
    if !is_owned {
        let message = format!("no owner reference matches the {parent} {name:?}");
        out.error(format!("metadata.labels[{label}]"), message, "remove the label: the controller sets it");
    }
    is_owned
}

fn maps(meta: &ObjectMeta, kind: Kind, path: &str, settings: &Settings, out: &mut Findings) {
    let key_syntax = format!("a key of {WORD_SYNTAX}, after an optional \"domain.name/\"");
    for (key, value) in meta.labels.iter().flatten() {
        let path = format!("{path}.labels[{key}]");
        if !names::is_label_key(key) {
            out.invalid(path, key, &key_syntax);
        } else if !value.is_empty() && !names::is_label_word(value) {
            out.invalid(path, value, WORD_SYNTAX);
        } else {
            validate_label(key, value, kind, path, out);
        }
    }
    let Some(annotations) = &meta.annotations else { return };
    let path = format!("{path}.annotations");
    for key in annotations.keys().filter(|key| !names::is_label_key(&key.to_ascii_lowercase())) {
        out.invalid(format!("{path}[{key}]"), key, &key_syntax);
    }
    if annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MOST_ANNOTATION_BYTES {
        out.error(&path, "the annotations are larger than 256 KiB", "move large values to a ConfigMap");
    }
    annotations::validate(annotations, kind, &path, settings, out);
}

/// Warns of labels that do not do what the user meant. A typo in the visibility label matters most, because it leaves
/// a private Service public.
fn validate_label(key: &str, value: &str, kind: Kind, path: String, out: &mut Findings) {
    if key == keys::VISIBILITY {
        if !matches!(kind, Kind::Service | Kind::Route) {
            out.warn(path, "has no effect here", "put it in the metadata.labels of the Service or Route");
        } else if !value.is_empty() && value != keys::CLUSTER_LOCAL {
            out.invalid(path, value, "cluster-local, or remove the label");
        }
    } else if key.ends_with("knative.dev/visibility") || closest(key, [keys::VISIBILITY]).is_some() {
        out.warn(
            path,
            "unknown label, which leaves the Service public",
            format!("did you mean {:?}?", keys::VISIBILITY),
        );
    } else if annotations::known_annotations()
        .any(|known| known == key || keys::older_spelling(known) == Some(key))
    {
        out.warn(path, "has no effect as a label", "move it to annotations");
    }
}
