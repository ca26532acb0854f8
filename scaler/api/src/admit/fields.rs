//! The allow-list of pod fields. A field that Kubernetes gains later is refused until it is listed here.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::Value;

use crate::{FeatureGate, Features, Findings};

/// The fields of one struct that users may set.
struct Fields {
    /// Fields that are allowed with everything inside them.
    allowed: &'static [&'static str],
    /// Fields that are allowed if their feature gate is enabled.
    gated: &'static [(&'static str, FeatureGate)],
    /// Fields whose contents are checked against an allow-list of their own. A field may be both gated and nested.
    nested: &'static [(&'static str, &'static Fields)],
}

const fn only(allowed: &'static [&'static str]) -> Fields {
    Fields { allowed, gated: &[], nested: &[] }
}

const POD: Fields = Fields {
    allowed: &[
        "automountServiceAccountToken",
        "enableServiceLinks",
        "imagePullSecrets",
        "serviceAccountName",
    ],
    gated: &[
        ("affinity", FeatureGate::Affinity),
        ("dnsConfig", FeatureGate::DnsConfig),
        ("dnsPolicy", FeatureGate::DnsPolicy),
        ("hostAliases", FeatureGate::HostAliases),
        ("hostIPC", FeatureGate::HostIpc),
        ("hostNetwork", FeatureGate::HostNetwork),
        ("hostPID", FeatureGate::HostPid),
        ("initContainers", FeatureGate::InitContainers),
        ("nodeSelector", FeatureGate::NodeSelector),
        ("priorityClassName", FeatureGate::PriorityClassName),
        ("runtimeClassName", FeatureGate::RuntimeClassName),
        ("schedulerName", FeatureGate::SchedulerName),
        ("securityContext", FeatureGate::SecurityContext),
        ("shareProcessNamespace", FeatureGate::ShareProcessNamespace),
        ("tolerations", FeatureGate::Tolerations),
        ("topologySpreadConstraints", FeatureGate::TopologySpread),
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
    allowed: &["configMap", "name", "secret"],
    gated: &[
        ("csi", FeatureGate::CsiVolume),
        ("emptyDir", FeatureGate::EmptyDir),
        ("ephemeral", FeatureGate::EphemeralVolume),
        ("hostPath", FeatureGate::HostPath),
        ("image", FeatureGate::ImageVolume),
        ("persistentVolumeClaim", FeatureGate::VolumeClaim),
    ],
    nested: &[("projected", &Fields { nested: &[("sources", &PROJECTION)], ..only(&["defaultMode"]) })],
};

const PROJECTION: Fields = only(&["configMap", "downwardAPI", "secret", "serviceAccountToken"]);

const CONTAINER: Fields = Fields {
    allowed: &[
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
    gated: &[("fieldRef", FeatureGate::FieldRef), ("resourceFieldRef", FeatureGate::FieldRef)],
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
    gated: &[("mountPropagation", FeatureGate::MountPropagation)],
    ..only(&["mountPath", "name", "readOnly", "subPath"])
};

/// Refuses every field of `pod` that is not allowed.
pub(super) fn validate(pod: &PodSpec, path: &str, features: &Features, findings: &mut Findings) {
    match serde_json::to_value(pod) {
        Ok(pod) => POD.check(&pod, path, features, findings),
        Err(error) => findings.error(path, error.to_string(), "correct the pod's fields"),
    }
}

/// Refuses the field at `path` unless `gate` is enabled.
pub(super) fn require(gate: FeatureGate, path: &str, features: &Features, findings: &mut Findings) {
    if !features.allows(gate) {
        let fix = format!("remove it, or set \"{}: enabled\" in the settings", gate.key());
        findings.error(path, "this is switched off", fix);
    }
}

impl Fields {
    fn check(&self, value: &Value, path: &str, features: &Features, findings: &mut Findings) {
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.check(item, &format!("{path}[{index}]"), features, findings);
        }
        for (name, value) in value.as_object().into_iter().flatten() {
            if self.allowed.contains(&name.as_str()) || is_default_value(name, value) {
                continue;
            }
            let path = format!("{path}.{name}");
            let gate = self.gated.iter().find(|(gated, _)| gated == name);
            let inner = self.nested.iter().find(|(nested, _)| nested == name);
            if let Some((_, gate)) = gate {
                require(*gate, &path, features, findings);
            }
            match inner {
                Some((_, inner)) => inner.check(value, &path, features, findings),
                None if gate.is_none() => {
                    findings.error(path, "a Revision may not set this field", suggested_fix(name))
                }
                None => {}
            }
        }
    }
}

/// Whether a field is set to its default. Helm charts often spell that out, and it means the same as leaving the
/// field out. `hostUsers` is the one flag whose default is true.
fn is_default_value(name: &str, value: &Value) -> bool {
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

fn suggested_fix(name: &str) -> &'static str {
    match name {
        "terminationGracePeriodSeconds" => "remove it: timeoutSeconds is the grace period",
        "lifecycle" => "remove it: instances are drained before they get SIGTERM",
        "nodeName" => "use nodeSelector or affinity",
        "priority" => "use priorityClassName",
        "serviceAccount" => "use serviceAccountName",
        _ => "remove it",
    }
}
