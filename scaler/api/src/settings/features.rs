//! Feature gates: Knative's `config-features`.

use std::collections::BTreeSet;

macro_rules! gates {
    ($($(#[$doc:meta])* $gate:ident: $key:literal = $enabled:literal,)+) => {
        /// A feature that the operator can enable or disable.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum FeatureGate {
            $($(#[$doc])* $gate),+
        }

        impl FeatureGate {
            /// Every gate.
            pub const ALL: &[FeatureGate] = &[$(Self::$gate),+];

            /// The gate's key in the settings.
            pub fn key(self) -> &'static str {
                match self { $(Self::$gate => $key),+ }
            }

            fn is_enabled_by_default(self) -> bool {
                match self { $(Self::$gate => $enabled),+ }
            }
        }
    };
}

gates! {
    /// The `Knative-Serving-Tag` header selects a traffic target.
    TagHeaderBasedRouting: "tag-header-based-routing" = true,
    /// Several containers.
    MultiContainer: "multi-container" = true,
    /// Probes on containers that do not serve.
    MultiContainerProbing: "multi-container-probing" = true,
    /// `initContainers`.
    InitContainers: "kubernetes.podspec-init-containers" = true,
    /// `affinity`.
    Affinity: "kubernetes.podspec-affinity" = true,
    /// `topologySpreadConstraints`.
    TopologySpread: "kubernetes.podspec-topologyspreadconstraints" = true,
    /// `nodeSelector`.
    NodeSelector: "kubernetes.podspec-nodeselector" = true,
    /// `tolerations`.
    Tolerations: "kubernetes.podspec-tolerations" = true,
    /// `runtimeClassName`.
    RuntimeClassName: "kubernetes.podspec-runtimeclassname" = true,
    /// `priorityClassName`.
    PriorityClassName: "kubernetes.podspec-priorityclassname" = true,
    /// `schedulerName`.
    SchedulerName: "kubernetes.podspec-schedulername" = true,
    /// The pod's `securityContext`.
    SecurityContext: "kubernetes.podspec-securitycontext" = true,
    /// `fieldRef` and `resourceFieldRef` in `env`.
    FieldRef: "kubernetes.podspec-fieldref" = true,
    /// `emptyDir` volumes.
    EmptyDir: "kubernetes.podspec-volumes-emptydir" = true,
    /// `persistentVolumeClaim` volumes.
    VolumeClaim: "kubernetes.podspec-persistent-volume-claim" = true,
    /// Writing to a claimed volume.
    VolumeClaimWrite: "kubernetes.podspec-persistent-volume-write" = true,
    /// `ephemeral` volumes.
    EphemeralVolume: "kubernetes.podspec-volumes-ephemeral" = true,
    /// `csi` volumes.
    CsiVolume: "kubernetes.podspec-volumes-csi" = false,
    /// `image` volumes.
    ImageVolume: "kubernetes.podspec-volumes-image" = false,
    /// `hostPath` volumes.
    HostPath: "kubernetes.podspec-volumes-hostpath" = false,
    /// `mountPropagation`.
    MountPropagation: "kubernetes.podspec-volumes-mount-propagation" = false,
    /// `hostAliases`.
    HostAliases: "kubernetes.podspec-hostaliases" = false,
    /// `dnsPolicy`.
    DnsPolicy: "kubernetes.podspec-dnspolicy" = false,
    /// `dnsConfig`.
    DnsConfig: "kubernetes.podspec-dnsconfig" = false,
    /// `shareProcessNamespace`.
    ShareProcessNamespace: "kubernetes.podspec-shareprocessnamespace" = false,
    /// `hostIPC`.
    HostIpc: "kubernetes.podspec-hostipc" = false,
    /// `hostPID`.
    HostPid: "kubernetes.podspec-hostpid" = false,
    /// `hostNetwork`.
    HostNetwork: "kubernetes.podspec-hostnetwork" = false,
    /// `capabilities.add`.
    AddCapabilities: "kubernetes.containerspec-addcapabilities" = false,
}

/// The feature gates that are enabled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Features {
    enabled: BTreeSet<FeatureGate>,
    /// `secure-pod-defaults`
    pub secure_pod_defaults: SecurePodDefaults,
}

/// The security defaults for the fields that a container's `securityContext` leaves unset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecurePodDefaults {
    /// No defaults are applied.
    Disabled,
    /// No privilege escalation, no capabilities, and the runtime's seccomp profile.
    AllowRootBounded,
    /// The same, and not as root.
    Enabled,
}

impl Features {
    /// Whether `gate` is enabled.
    pub fn allows(&self, gate: FeatureGate) -> bool {
        self.enabled.contains(&gate)
    }

    /// Enables or disables `gate`.
    pub fn set(&mut self, gate: FeatureGate, enabled: bool) {
        if enabled {
            self.enabled.insert(gate);
        } else {
            self.enabled.remove(&gate);
        }
    }
}

impl Default for Features {
    fn default() -> Self {
        Self {
            enabled: FeatureGate::ALL.iter().copied().filter(|gate| gate.is_enabled_by_default()).collect(),
            secure_pod_defaults: SecurePodDefaults::Disabled,
        }
    }
}
