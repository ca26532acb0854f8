//! The cluster-wide settings: one flat document, grouped here by what each part governs.

mod acme;
mod capacity_groups;
mod external_backends;
mod features;
mod network;
mod plugins;
mod read;
mod scalar;
mod table;
mod template;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use tidegate_plugin::Registry;
use tidegate_proto::{EdgeSettings, NoWake, Tracing};

pub use acme::AcmeSettings;
pub use capacity_groups::CapacityGroup;
pub use external_backends::ExternalBackends;
pub use features::{FeatureGate, Features, SecurePodDefaults};
pub use network::{HostError, NetworkSettings};
pub use plugins::{ExemptHost, PluginSettings, PluginTypes};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{Class, Key, Source, keys, value};

/// The settings. [`Settings::from_document`] reads them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The autoscaler's defaults, which a Revision's annotations override.
    pub autoscaler: AutoscalerSettings,
    /// The defaults and bounds of a Revision's spec.
    pub defaults: DefaultsSettings,
    /// Which old Revisions are deleted.
    pub gc: GcSettings,
    /// Host names.
    pub network: NetworkSettings,
    /// Certificates, and redirects to HTTPS.
    pub tls: TlsSettings,
    /// Certificates that Tidegate orders itself.
    pub acme: AcmeSettings,
    /// How the gateway treats client connections.
    pub edge: EdgeSettings,
    /// How workloads are made.
    pub deployment: DeploymentSettings,
    /// Feature gates.
    pub features: Features,
    /// The bounds on waiting requests.
    pub holding: HoldingSettings,
    /// What stopped and sleeping apps answer.
    pub sleep: SleepSettings,
    /// What is logged.
    pub logging: LoggingSettings,
    /// The plugin types, and the Plugins of every public route.
    pub plugins: PluginSettings,
    /// The capacity groups, by name.
    pub capacity_groups: BTreeMap<String, CapacityGroup>,
}

impl Settings {
    /// The same settings, under which a Plugin may have the types of `registry` in place of the built-in ones.
    #[must_use = "it returns the settings that have the types"]
    pub fn with_plugin_types(mut self, registry: Registry) -> Self {
        self.plugins.types.registry = registry;
        self
    }
}

/// Knative's `config-autoscaler`. [`crate::Scaling`] merges it with a Revision's annotations.
#[derive(Clone, Debug, PartialEq)]
pub struct AutoscalerSettings {
    /// `pod-autoscaler-class`
    pub class: Class,
    /// `container-concurrency-target-default`
    pub concurrency_target: f64,
    /// `requests-per-second-target-default`
    pub rps_target: f64,
    /// `container-concurrency-target-percentage` as a fraction, if it is set.
    pub concurrency_utilization: Option<f64>,
    /// `min-scale`
    pub min_scale: u32,
    /// `max-scale`; 0 is unlimited.
    pub max_scale: u32,
    /// `max-scale-limit`; 0 is none.
    pub max_scale_limit: u32,
    /// `initial-scale`
    pub initial_scale: u32,
    /// `allow-zero-initial-scale`
    pub allow_zero_initial_scale: bool,
    /// `stable-window`
    pub stable_window: Duration,
    /// `panic-window-percentage`
    pub panic_window_percentage: f64,
    /// `panic-threshold-percentage`
    pub panic_threshold_percentage: f64,
    /// `max-scale-up-rate`
    pub max_scale_up_rate: f64,
    /// `max-scale-down-rate`
    pub max_scale_down_rate: f64,
    /// `scale-down-delay`
    pub scale_down_delay: Duration,
    /// `scale-to-zero-pod-retention-period`
    pub retention: Duration,
    /// `scale-to-zero-grace-period`
    pub grace: Duration,
    /// `enable-scale-to-zero`
    pub enable_scale_to_zero: bool,
    /// `target-burst-capacity`
    pub burst_capacity: f64,
}

impl Default for AutoscalerSettings {
    fn default() -> Self {
        Self {
            class: Class::Kpa,
            concurrency_target: 100.0,
            rps_target: 200.0,
            concurrency_utilization: None,
            min_scale: 0,
            max_scale: 0,
            max_scale_limit: 0,
            initial_scale: 1,
            allow_zero_initial_scale: true,
            stable_window: Duration::from_secs(60),
            panic_window_percentage: 10.0,
            panic_threshold_percentage: 200.0,
            max_scale_up_rate: 1000.0,
            max_scale_down_rate: 2.0,
            scale_down_delay: Duration::ZERO,
            retention: Duration::ZERO,
            grace: Duration::from_secs(30),
            enable_scale_to_zero: true,
            burst_capacity: 211.0,
        }
    }
}

/// Knative's `config-defaults`.
#[derive(Clone, Debug, PartialEq)]
pub struct DefaultsSettings {
    /// `revision-timeout-seconds`
    pub timeout: Duration,
    /// `max-revision-timeout-seconds`
    pub max_timeout: Duration,
    /// `revision-response-start-timeout-seconds`; `None` follows `timeout`, and zero is off.
    pub response_start_timeout: Option<Duration>,
    /// `revision-idle-timeout-seconds`; zero is off.
    pub idle_timeout: Duration,
    /// `container-concurrency`
    pub container_concurrency: u32,
    /// `container-concurrency-max-limit`
    pub container_concurrency_max_limit: u32,
    /// `allow-container-concurrency-zero`
    pub allow_container_concurrency_zero: bool,
    /// `enable-service-links`; `None` leaves it to Kubernetes.
    pub enable_service_links: Option<bool>,
    /// `revision-*-request`, by resource name.
    pub requests: BTreeMap<String, Quantity>,
    /// `revision-*-limit`, by resource name.
    pub limits: BTreeMap<String, Quantity>,
}

impl Default for DefaultsSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(300),
            max_timeout: Duration::from_secs(600),
            response_start_timeout: None,
            idle_timeout: Duration::ZERO,
            container_concurrency: 0,
            container_concurrency_max_limit: 1000,
            allow_container_concurrency_zero: true,
            enable_service_links: Some(false),
            requests: BTreeMap::new(),
            limits: BTreeMap::new(),
        }
    }
}

/// Knative's `config-gc`. `None` stands for `disabled`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GcSettings {
    /// `retain-since-create-time`
    pub retain_since_create: Option<Duration>,
    /// `retain-since-last-active-time`
    pub retain_since_last_active: Option<Duration>,
    /// `min-non-active-revisions`
    pub min_non_active: u32,
    /// `max-non-active-revisions`
    pub max_non_active: Option<u32>,
}

impl Default for GcSettings {
    fn default() -> Self {
        Self {
            retain_since_create: Some(Duration::from_hours(48)),
            retain_since_last_active: Some(Duration::from_hours(15)),
            min_non_active: 20,
            max_non_active: Some(1000),
        }
    }
}

/// Knative's `config-deployment`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeploymentSettings {
    /// `progress-deadline`
    pub progress_deadline: Duration,
    /// `registries-skipping-tag-resolving`
    pub registries_skipping_tag_resolving: BTreeSet<String>,
    /// `registries-using-plain-http`
    pub registries_using_plain_http: BTreeSet<String>,
    /// `registry-ca-certificates`, as PEM; empty if there are none.
    pub registry_ca_certificates: String,
}

impl Default for DeploymentSettings {
    fn default() -> Self {
        Self {
            progress_deadline: Duration::from_secs(600),
            registries_skipping_tag_resolving: ["kind.local", "ko.local", "dev.local"]
                .map(String::from)
                .into(),
            registries_using_plain_http: BTreeSet::new(),
            registry_ca_certificates: String::new(),
        }
    }
}

/// How many requests one gateway lets wait for an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HoldingSettings {
    /// `max-held`, for each Revision.
    pub max_held: u32,
    /// `max-held-total`, for all Revisions together.
    pub max_held_total: u32,
}

impl Default for HoldingSettings {
    fn default() -> Self {
        Self { max_held: 10_000, max_held_total: 20_000 }
    }
}

/// The defaults for how stopped and sleeping apps answer. A Service's annotations override them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SleepSettings {
    /// `stop-page`
    pub stop_page: Option<Key>,
    /// `no-wake-paths` and `no-wake-user-agents`
    pub no_wake: NoWake,
    /// `waiting-page-delay`
    pub waiting_page_delay: Duration,
}

impl Default for SleepSettings {
    fn default() -> Self {
        Self { stop_page: None, no_wake: NoWake::default(), waiting_page_delay: Duration::from_secs(1) }
    }
}

/// The cluster-wide certificates, which no Route or Ingress names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsSettings {
    /// `default-certificate`: for names that have no other.
    pub default_certificate: Option<Source>,
    /// `certificates`: each for the names that it lists.
    pub certificates: Vec<Source>,
    /// `http-protocol`
    pub redirect: bool,
}

impl TlsSettings {
    /// Whether plain HTTP to a Route or DomainMapping is redirected.
    pub fn redirects(&self, meta: &ObjectMeta) -> bool {
        let own = keys::annotation(meta, keys::HTTP_PROTOCOL).and_then(|text| value::redirected(text).ok());
        own.unwrap_or(self.redirect)
    }
}

/// The part of Knative's `config-observability` that applies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoggingSettings {
    /// `logging.enable-request-log`
    pub enable_request_log: bool,
    /// `tracing-endpoint`
    pub tracing_endpoint: Option<String>,
    /// `tracing-sampling-rate`; `None` is 1.
    pub tracing_sampling_rate: Option<f64>,
}

impl LoggingSettings {
    /// Where traces go, if anywhere.
    pub fn tracing(&self) -> Option<Tracing> {
        let per_million = (self.tracing_sampling_rate.unwrap_or(1.0) * 1e6).round() as u32;
        Some(Tracing { endpoint: self.tracing_endpoint.clone()?, per_million })
    }
}
