//! Validates one container of a Revision.

use k8s_openapi::api::core::v1::{Container, ContainerPort, EnvVar, ResourceRequirements, SecurityContext};

use super::probes::Role;
use super::syntax::{LABEL_SYNTAX, non_empty, one_of};
use super::{fields, probes};
use crate::{FeatureGate, Features, Findings, SecurePodDefaults, names, value};

/// Knative's sidecar takes this name and these ports. Refusing them keeps a manifest valid for both systems.
const RESERVED_NAME: &str = "queue-proxy";
const RESERVED_PORTS: [i32; 6] = [8008, 8012, 8013, 8022, 9090, 9091];
const RESERVED_ENV: [&str; 3] = ["K_SERVICE", "K_CONFIGURATION", "K_REVISION"];

/// Checks the container at `path`.
pub(super) fn validate(
    container: &Container,
    role: Role,
    path: &str,
    features: &Features,
    findings: &mut Findings,
) {
    if container.name == RESERVED_NAME {
        findings.error(
            format!("{path}.name"),
            format!("the name {RESERVED_NAME} is reserved"),
            "choose another",
        );
    } else if !container.name.is_empty() && !names::is_label(&container.name) {
        findings.invalid(format!("{path}.name"), &container.name, LABEL_SYNTAX);
    }
    match non_empty(&container.image) {
        None => {
            let fix = "name the image; `tidegate run` starts `command` and pulls nothing, so there any name will do";
            findings.error(format!("{path}.image"), "missing field", fix);
        }
        Some(image) if !is_image_reference(image) => {
            findings.invalid(
                format!("{path}.image"),
                image,
                "[registry/]lower-case-name[:tag][@sha256:digest]",
            );
        }
        Some(_) => {}
    }
    one_of(
        &container.image_pull_policy,
        &["Always", "IfNotPresent", "Never"],
        format!("{path}.imagePullPolicy"),
        findings,
    );
    let policies = &["File", "FallbackToLogsOnError"];
    one_of(
        &container.termination_message_policy,
        policies,
        format!("{path}.terminationMessagePolicy"),
        findings,
    );
    for (index, declared) in container.ports.iter().flatten().enumerate().filter(|_| role != Role::Init) {
        validate_port(declared, &format!("{path}.ports[{index}]"), findings);
    }
    for (index, variable) in container.env.iter().flatten().enumerate() {
        validate_env(variable, role, &format!("{path}.env[{index}]"), findings);
    }
    for (index, from) in container.env_from.iter().flatten().enumerate() {
        let sources = [
            from.config_map_ref.as_ref().map(|source| &source.name),
            from.secret_ref.as_ref().map(|source| &source.name),
        ];
        if !matches!(sources, [Some(name), None] | [None, Some(name)] if !name.is_empty()) {
            let fix = "give either a configMapRef or a secretRef, with a name";
            findings.error(format!("{path}.envFrom[{index}]"), "needs exactly one source", fix);
        }
    }
    if let Some(amounts) = &container.resources {
        validate_resources(amounts, &format!("{path}.resources"), findings);
    }
    if let Some(context) = &container.security_context {
        validate_security_context(context, path, features, findings);
    }
    probes::validate(container, role, path, features, findings);
}

/// Checks user and group ids in the `securityContext` under `path`.
pub(super) fn validate_ids(
    ids: impl IntoIterator<Item = (&'static str, Option<i64>)>,
    path: &str,
    findings: &mut Findings,
) {
    for (field, id) in ids {
        if let Some(id) = id.filter(|id| !(0..=i32::MAX.into()).contains(id)) {
            findings.invalid(format!("{path}.securityContext.{field}"), id, &format!("0 to {}", i32::MAX));
        }
    }
}

fn validate_port(port: &ContainerPort, path: &str, findings: &mut Findings) {
    one_of(&port.name, &["http1", "h2c"], format!("{path}.name"), findings);
    one_of(&port.protocol, &["TCP"], format!("{path}.protocol"), findings);
    let (number, path) = (port.container_port, format!("{path}.containerPort"));
    if u16::try_from(number).is_err() {
        findings.invalid(path, number, "a port from 1 to 65535");
    } else if RESERVED_PORTS.contains(&number) {
        findings.error(
            path,
            format!("port {number} is reserved"),
            format!("use a port other than {RESERVED_PORTS:?}"),
        );
    }
}

fn validate_env(variable: &EnvVar, role: Role, path: &str, findings: &mut Findings) {
    let name = variable.name.as_str();
    if name.is_empty() || !name.bytes().all(|c| matches!(c, b' '..=b'~') && c != b'=') {
        findings.invalid(format!("{path}.name"), name, "a name of printable ASCII characters other than =");
    } else if name == "PORT" && role == Role::Serving {
        findings.error(
            format!("{path}.name"),
            "PORT is reserved",
            "remove it, and choose the port with ports[0].containerPort",
        );
    } else if RESERVED_ENV.contains(&name) {
        findings.error(
            format!("{path}.name"),
            format!("{name} is reserved"),
            "remove it: every container gets it",
        );
    }
    let Some(from) = &variable.value_from else { return };
    let key_refs = [
        from.config_map_key_ref.as_ref().map(|selector| (&selector.name, &selector.key)),
        from.secret_key_ref.as_ref().map(|selector| (&selector.name, &selector.key)),
    ];
    let other_sources =
        [non_empty(&variable.value).is_some(), from.field_ref.is_some(), from.resource_field_ref.is_some()];
    if key_refs.iter().flatten().count() + other_sources.iter().filter(|is_set| **is_set).count() != 1 {
        findings.error(
            format!("{path}.valueFrom"),
            "needs exactly one source",
            "give either a value or one reference",
        );
    } else if key_refs.iter().flatten().any(|(name, key)| name.is_empty() || key.is_empty()) {
        findings.error(
            format!("{path}.valueFrom"),
            "the reference is incomplete",
            "give both a name and a key",
        );
    }
}

fn validate_resources(resources: &ResourceRequirements, path: &str, findings: &mut Findings) {
    for (field, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        for (name, amount) in amounts.iter().flatten() {
            let path = format!("{path}.{field}[{name}]");
            let is_standard = ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str());
            if !is_standard && !name.contains('/') && !name.starts_with("hugepages-") {
                findings.invalid(
                    &path,
                    name,
                    "cpu, memory, ephemeral-storage or a name such as example.com/gpu",
                );
            }
            let limit =
                resources.limits.as_ref().and_then(|limits| value::quantity(&limits.get(name)?.0).ok());
            match value::quantity(&amount.0) {
                Err(expected) => findings.invalid(path, &amount.0, &expected),
                // The margin absorbs rounding between spellings such as 0.3 and 300m.
                Ok(size) if limit.is_some_and(|limit| size > limit * (1.0 + 1e-12)) => {
                    findings.error(
                        path,
                        "the request exceeds the limit",
                        "lower the request, or raise the limit",
                    );
                }
                Ok(_) => {}
            }
        }
    }
}

fn validate_security_context(
    context: &SecurityContext,
    path: &str,
    features: &Features,
    findings: &mut Findings,
) {
    validate_ids([("runAsUser", context.run_as_user), ("runAsGroup", context.run_as_group)], path, findings);
    // `secure-pod-defaults` drops every capability and then adds `NET_BIND_SERVICE` for a port below 1024. That
    // addition must pass even when users may not add capabilities.
    let is_hardened = features.secure_pod_defaults != SecurePodDefaults::Disabled;
    let mut added = context.capabilities.iter().flat_map(|capabilities| capabilities.add.iter().flatten());
    if added.any(|capability| !(is_hardened && capability == "NET_BIND_SERVICE")) {
        fields::require(
            FeatureGate::AddCapabilities,
            &format!("{path}.securityContext.capabilities.add"),
            features,
            findings,
        );
    }
}

fn is_image_reference(reference: &str) -> bool {
    let made_of = |text: &str, extra: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
    };
    let is_digest = |digest: &str| match digest.split_once(':') {
        Some((algorithm, hex)) => {
            matches!((algorithm, hex.len()), ("sha256", 64) | ("sha512", 128))
                && hex.bytes().all(|c| c.is_ascii_hexdigit())
        }
        None => false,
    };
    let (name, digest) =
        reference.split_once('@').map_or((reference, None), |(name, digest)| (name, Some(digest)));
    let (registry, rest) =
        name.split_once('/').filter(|(host, _)| host.contains(['.', ':'])).unwrap_or(("docker.io", name));
    let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    made_of(registry, ".-_:[]")
        && repository.split('/').all(|part| made_of(part, "._-") && !part.contains(char::is_uppercase))
        && made_of(tag, "._-")
        && tag.len() <= 128
        && digest.is_none_or(is_digest)
}
