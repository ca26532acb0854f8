//! Warns of the fields that have no effect on a local process, so that nothing is ignored silently.

use serde_json::{Value, json};
use tidegate_api::{Finding, Object, RevisionSpec, keys};

use crate::instance::env;

/// The pod fields that work locally, or that make no difference there.
const POD_FIELDS: &[&str] =
    &["containers", "enableServiceLinks", "automountServiceAccountToken", "imagePullSecrets"];
const CONTAINER_FIELDS: &[&str] = &[
    "name",
    "image",
    "imagePullPolicy",
    "command",
    "args",
    "workingDir",
    "env",
    "envFrom",
    "ports",
    "readinessProbe",
    "livenessProbe",
    "startupProbe",
    "terminationMessagePolicy",
];

const ONLY_IN_A_CLUSTER: &str = "it takes effect in a cluster; remove it to silence this";

/// Warnings about the parts of an object that `tidegate run` does not carry out.
pub(crate) fn warnings(object: &Object) -> Vec<Finding> {
    let (prefix, meta, spec) = match object {
        Object::Service(service) => {
            ("spec.template.", &service.spec.template.metadata, &service.spec.template.spec)
        }
        Object::Configuration(configuration) => {
            ("spec.template.", &configuration.spec.template.metadata, &configuration.spec.template.spec)
        }
        Object::Revision(revision) => ("", &revision.metadata, &revision.spec),
        _ => return Vec::new(),
    };
    let mut found = spec_warnings(&format!("{prefix}spec"), spec);
    if keys::annotation(meta, keys::CLASS).is_some_and(|class| !class.starts_with("kpa.")) {
        let path = format!("{prefix}metadata.annotations[{}]", keys::CLASS);
        let message = "no other autoscaler runs locally, so the app is woken but not scaled by its load";
        found.push(Finding::new(path, message, ONLY_IN_A_CLUSTER));
    }
    for key in [keys::RESERVED_CPU, keys::RESERVED_MEMORY, keys::RESERVED_NODE_SELECTOR] {
        if keys::annotation(meta, key).is_some() {
            let path = format!("{prefix}metadata.annotations[{key}]");
            found.push(Finding::new(path, "a reserved process is like any other", ONLY_IN_A_CLUSTER));
        }
    }
    found
}

fn spec_warnings(path: &str, spec: &RevisionSpec) -> Vec<Finding> {
    let mut found = unsupported_fields(path, &json!(spec.pod), POD_FIELDS);
    for (index, container) in spec.pod.containers.iter().enumerate() {
        let path = format!("{path}.containers[{index}]");
        if Some(index) != spec.serving_index() {
            let fix = "make it a Service of its own, or start it from the serving container's `command`";
            found.push(Finding::new(path, "only the container with the port runs locally", fix));
            continue;
        }
        let json = json!(container);
        found.extend(unsupported_fields(&path, &json, CONTAINER_FIELDS));
        for probe in ["readinessProbe", "livenessProbe", "startupProbe"] {
            if json[probe]["httpGet"]["scheme"]
                .as_str()
                .is_some_and(|scheme| scheme.eq_ignore_ascii_case("https"))
            {
                let message = "locally an HTTPS probe only checks that the port is open";
                found.push(Finding::new(format!("{path}.{probe}.httpGet.scheme"), message, "use HTTP"));
            }
        }
        for (index, var) in container.env.iter().flatten().enumerate() {
            if var.value_from.as_ref().is_some_and(|from| !env::is_known(from)) {
                let message = format!("{} stays unset: a process has no such field", var.name);
                found.push(Finding::new(
                    format!("{path}.env[{index}].valueFrom"),
                    message,
                    ONLY_IN_A_CLUSTER,
                ));
            }
        }
    }
    found
}

fn unsupported_fields(path: &str, json: &Value, known: &[&str]) -> Vec<Finding> {
    let is_set = |value: &Value| *value != json!({}) && *value != json!([]);
    let fields = json.as_object().into_iter().flatten();
    fields
        .filter(|(field, value)| !known.contains(&field.as_str()) && is_set(value))
        .map(|(field, _)| {
            Finding::new(
                format!("{path}.{field}"),
                "this has no effect on a local process",
                ONLY_IN_A_CLUSTER,
            )
        })
        .collect()
}
