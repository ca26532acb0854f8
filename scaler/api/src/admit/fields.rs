//! The allow-list of pod fields. A field that Kubernetes gains later is refused until it is listed here.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::Value;

use crate::{Features, Findings, Gate};

/// The fields of one struct that users may set.
struct Fields {
    /// Fields that are allowed with everything inside them.
    open: &'static [&'static str],
    /// Fields that are allowed if their feature gate is enabled.
    gated: &'static [(&'static str, Gate)],
    /// Fields whose contents are checked against an allow-list of their own. A field may be both gated and nested.
    nested: &'static [(&'static str, &'static Fields)],
}

const fn only(open: &'static [&'static str]) -> Fields {
    Fields { open, gated: &[], nested: &[] }
}

const POD: Fields = Fields {
    open: &["automountServiceAccountToken", "enableServiceLinks", "imagePullSecrets", "serviceAccountName"],
    gated: &[
        ("affinity", Gate::Affinity),
        ("dnsConfig", Gate::DnsConfig),
        ("dnsPolicy", Gate::DnsPolicy),
        ("hostAliases", Gate::HostAliases),
        ("hostIPC", Gate::HostIpc),
        ("hostNetwork", Gate::HostNetwork),
        ("hostPID", Gate::HostPid),
        ("initContainers", Gate::InitContainers),
        ("nodeSelector", Gate::NodeSelector),
        ("priorityClassName", Gate::PriorityClassName),
        ("runtimeClassName", Gate::RuntimeClassName),
        ("schedulerName", Gate::SchedulerName),
        ("securityContext", Gate::SecurityContext),
        ("shareProcessNamespace", Gate::ShareProcessNamespace),
        ("tolerations", Gate::Tolerations),
        ("topologySpreadConstraints", Gate::TopologySpread),
    ],
    nested: &[
        ("containers", &CONTAINER),
        ("initContainers", &CONTAINER),
        ("securityContext", &POD_SECURITY),
        ("volumes", &VOLUME),
    ],
};

const POD_SECURITY: Fields = only(&[
    "fsGroup",
    "fsGroupChangePolicy",
    "runAsGroup",
    "runAsNonRoot",
    "runAsUser",
    "seccompProfile",
    "supplementalGroups",
]);

const VOLUME: Fields = Fields {
    open: &["configMap", "name", "secret"],
    gated: &[
        ("csi", Gate::CsiVolume),
        ("emptyDir", Gate::EmptyDir),
        ("ephemeral", Gate::EphemeralVolume),
        ("hostPath", Gate::HostPath),
        ("image", Gate::ImageVolume),
        ("persistentVolumeClaim", Gate::VolumeClaim),
    ],
    nested: &[("projected", &Fields { nested: &[("sources", &PROJECTION)], ..only(&["defaultMode"]) })],
};

const PROJECTION: Fields = only(&["configMap", "downwardAPI", "secret", "serviceAccountToken"]);

const CONTAINER: Fields = Fields {
    open: &[
        "args",
        "command",
        "envFrom",
        "image",
        "imagePullPolicy",
        "name",
        "terminationMessagePath",
        "terminationMessagePolicy",
        "workingDir",
    ],
    gated: &[],
    nested: &[
        ("env", &Fields { nested: &[("valueFrom", &ENV_SOURCE)], ..only(&["name", "value"]) }),
        ("livenessProbe", &PROBE),
        ("ports", &only(&["containerPort", "name", "protocol"])),
        ("readinessProbe", &PROBE),
        ("resources", &only(&["limits", "requests"])),
        ("securityContext", &CONTAINER_SECURITY),
        ("startupProbe", &PROBE),
        ("volumeMounts", &MOUNT),
    ],
};

const ENV_SOURCE: Fields = Fields {
    gated: &[("fieldRef", Gate::FieldRef), ("resourceFieldRef", Gate::FieldRef)],
    ..only(&["configMapKeyRef", "secretKeyRef"])
};

const PROBE: Fields = only(&[
    "exec",
    "failureThreshold",
    "grpc",
    "httpGet",
    "initialDelaySeconds",
    "periodSeconds",
    "successThreshold",
    "tcpSocket",
    "timeoutSeconds",
]);

/// Whether `capabilities.add` is allowed depends on its value, so `container.rs` checks it.
const CONTAINER_SECURITY: Fields = only(&[
    "allowPrivilegeEscalation",
    "capabilities",
    "readOnlyRootFilesystem",
    "runAsGroup",
    "runAsNonRoot",
    "runAsUser",
    "seccompProfile",
]);

const MOUNT: Fields = Fields {
    gated: &[("mountPropagation", Gate::MountPropagation)],
    ..only(&["mountPath", "name", "readOnly", "subPath"])
};

/// Refuses every field of `pod` that is not allowed.
pub(super) fn validate(pod: &PodSpec, path: &str, features: &Features, out: &mut Findings) {
    match serde_json::to_value(pod) {
        Ok(pod) => POD.check(&pod, path, features, out),
        Err(error) => out.error(path, error.to_string(), "correct the pod's fields"),
    }
}

/// Refuses the field at `path` unless `gate` is enabled.
pub(super) fn require(gate: Gate, path: &str, features: &Features, out: &mut Findings) {
    if !features.allows(gate) {
        let fix = format!("remove it, or set \"{}: enabled\" in the settings", gate.key());
        out.error(path, "this is switched off", fix);
    }
}

impl Fields {
    fn check(&self, value: &Value, path: &str, features: &Features, out: &mut Findings) {
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.check(item, &format!("{path}[{index}]"), features, out);
        }
        for (name, value) in value.as_object().into_iter().flatten() {
            if self.open.contains(&name.as_str()) || asks_for_nothing(name, value) {
                continue;
            }
            let path = format!("{path}.{name}");
            let gate = self.gated.iter().find(|(gated, _)| gated == name);
            let inner = self.nested.iter().find(|(nested, _)| nested == name);
            if let Some((_, gate)) = gate {
                require(*gate, &path, features, out);
            }
            match inner {
                Some((_, inner)) => inner.check(value, &path, features, out),
                None if gate.is_none() => out.error(path, "a Revision may not set this field", advice(name)),
                None => {}
            }
        }
    }
}

/// Whether a field is set to its default. Helm charts often spell that out, and it means the same as leaving the
/// field out. `hostUsers` is the one flag whose default is true.
fn asks_for_nothing(name: &str, value: &Value) -> bool {
    match value {
        Value::Bool(flag) => *flag == (name == "hostUsers"),
        Value::Number(_) => name == "hostPort" && value == 0,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => {
            fields.is_empty() && ["affinity", "lifecycle", "nodeSelector", "securityContext"].contains(&name)
        }
        Value::Null => true,
    }
}

fn advice(name: &str) -> &'static str {
    match name {
        "terminationGracePeriodSeconds" => "remove it: timeoutSeconds is the grace period",
        "lifecycle" => "remove it: instances are drained before they get SIGTERM",
        "nodeName" => "use nodeSelector or affinity",
        "priority" => "use priorityClassName",
        "serviceAccount" => "use serviceAccountName",
        _ => "remove it",
    }
}
