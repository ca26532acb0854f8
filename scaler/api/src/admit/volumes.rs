//! Validates volumes and their mounts.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, PodSpec, Volume};
use serde::Serialize;

use super::fields;
use super::syntax::{LABEL_SYNTAX, non_empty, one_of};
use crate::{FeatureGate, Features, Findings, closest, names, value};

const RESERVED_PATHS: [&str; 3] = ["/", "/dev", "/dev/log"];

/// Checks the volumes of the pod at `path`, and returns their names.
pub(super) fn validate<'a>(
    pod: &'a PodSpec,
    path: &str,
    features: &Features,
    findings: &mut Findings,
) -> BTreeSet<&'a str> {
    let containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    let mounted: BTreeSet<_> = containers
        .flat_map(|container| container.volume_mounts.iter().flatten())
        .map(|mount| &mount.name)
        .collect();
    let mut declared = BTreeSet::new();
    for (index, volume) in pod.volumes.iter().flatten().enumerate() {
        let (name, path) = (&volume.name, format!("{path}.volumes[{index}]"));
        if !declared.insert(name.as_str()) {
            findings.error(
                format!("{path}.name"),
                format!("two volumes are named {name:?}"),
                "rename one of the two",
            );
        } else if !names::is_label(name) {
            findings.invalid(format!("{path}.name"), name, LABEL_SYNTAX);
        } else if !mounted.contains(name) {
            let fix = "add it to a container's volumeMounts, or remove it";
            findings.error(format!("{path}.name"), format!("the volume {name:?} is not mounted"), fix);
        }
        validate_source(volume, &path, features, findings);
    }
    declared
}

pub(super) fn validate_mounts(
    container: &Container,
    volumes: &BTreeSet<&str>,
    path: &str,
    findings: &mut Findings,
) {
    let mut taken = BTreeSet::new();
    for (index, mount) in container.volume_mounts.iter().flatten().enumerate() {
        let path = format!("{path}.volumeMounts[{index}]");
        if !volumes.contains(mount.name.as_str()) {
            // A bounded search keeps a huge spec from costing quadratic time.
            let suggestion = closest(&mount.name, volumes.iter().copied().take(32));
            let fix = suggestion.map_or("declare it under volumes".into(), |suggestion| {
                format!("did you mean {suggestion:?}?")
            });
            findings.error(format!("{path}.name"), format!("no volume is named {:?}", mount.name), fix);
        }
        let modes = &["None", "HostToContainer"];
        one_of(&mount.mount_propagation, modes, format!("{path}.mountPropagation"), findings);
        let (mount_point, path) = (normalize(&mount.mount_path), format!("{path}.mountPath"));
        if !mount.mount_path.starts_with('/') || RESERVED_PATHS.contains(&mount_point.as_str()) {
            findings.invalid(path, &mount.mount_path, "an absolute path other than /, /dev and /dev/log");
        } else if !taken.insert(mount_point) {
            findings.error(path, format!("{:?} is mounted twice", mount.mount_path), "choose another path");
        }
    }
}

fn validate_source(volume: &Volume, path: &str, features: &Features, findings: &mut Findings) {
    if count_sources(volume) != 1 {
        findings.error(
            path,
            "a volume needs exactly one source",
            "give one of configMap, secret, projected, emptyDir and the like",
        );
    }
    let claim = volume.persistent_volume_claim.as_ref();
    let references = [
        ("configMap.name", volume.config_map.as_ref().map(|config_map| config_map.name.as_str())),
        (
            "secret.secretName",
            volume.secret.as_ref().map(|secret| non_empty(&secret.secret_name).unwrap_or_default()),
        ),
        ("persistentVolumeClaim.claimName", claim.map(|claim| claim.claim_name.as_str())),
    ];
    for (field, _) in references.iter().filter(|(_, name)| *name == Some("")) {
        findings.error(format!("{path}.{field}"), "missing field", "name the object to mount");
    }
    if claim.is_some_and(|claim| claim.read_only != Some(true)) {
        fields::require(
            FeatureGate::VolumeClaimWrite,
            &format!("{path}.persistentVolumeClaim"),
            features,
            findings,
        );
    }
    if let Some(size) = volume.empty_dir.as_ref().and_then(|empty_dir| empty_dir.size_limit.as_ref())
        && let Err(expected) = value::quantity(&size.0)
    {
        findings.invalid(format!("{path}.emptyDir.sizeLimit"), &size.0, &expected);
    }
    for (index, part) in
        volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()).enumerate()
    {
        if count_sources(part) != 1 {
            let fix = "give one of configMap, secret, serviceAccountToken and downwardAPI";
            findings.error(format!("{path}.projected.sources[{index}]"), "needs exactly one source", fix);
        }
    }
}

/// Counts the volume sources that are set. Each type of source is an optional field of its own and there are dozens,
/// so they are counted in the serialized form.
fn count_sources(choice: &impl Serialize) -> usize {
    let json = serde_json::to_value(choice).unwrap_or_default();
    json.as_object().map_or(0, |fields| fields.values().filter(|field| field.is_object()).count())
}

/// The path without `.`, `..` and repeated slashes.
fn normalize(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}
