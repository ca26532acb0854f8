//! The names of labels and annotations, and how to read them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Label: the Service that an object belongs to.
pub const SERVICE: &str = "serving.knative.dev/service";
/// Label: that Service's UID.
pub const SERVICE_UID: &str = "serving.knative.dev/serviceUID";
/// Label: the Configuration that made a Revision.
pub const CONFIGURATION: &str = "serving.knative.dev/configuration";
/// Label: that Configuration's UID.
pub const CONFIGURATION_UID: &str = "serving.knative.dev/configurationUID";
/// Label: the generation that a Revision was made from.
pub const CONFIGURATION_GENERATION: &str = "serving.knative.dev/configurationGeneration";
/// Label: the Revision that a workload runs.
pub const REVISION: &str = "serving.knative.dev/revision";
/// Label: that Revision's UID, which selects its pods.
pub const REVISION_UID: &str = "serving.knative.dev/revisionUID";
/// Label: the Revision's UID on a reserved pod. It replaces [`REVISION_UID`], so that the Revision's full-size
/// Deployment does not select the pod.
pub const RESERVED_FOR: &str = "tidegate.dev/reserved-for";
/// Label: the Route that an object belongs to.
pub const ROUTE: &str = "serving.knative.dev/route";
/// Label: `pending`, `active` or `reserve`.
pub const ROUTING_STATE: &str = "serving.knative.dev/routingState";
/// Label: the UID of the DomainMapping that made a claim.
pub const DOMAIN_MAPPING_UID: &str = "serving.knative.dev/domainMappingUID";
/// Label: that DomainMapping's namespace.
pub const DOMAIN_MAPPING_NAMESPACE: &str = "serving.knative.dev/domainMappingNamespace";
/// Label: [`CLUSTER_LOCAL`] keeps a Route off the external listener.
pub const VISIBILITY: &str = "networking.knative.dev/visibility";

/// Annotation: who created the object.
pub const CREATOR: &str = "serving.knative.dev/creator";
/// Annotation: who last changed its spec.
pub const LAST_MODIFIER: &str = "serving.knative.dev/lastModifier";
/// Annotation: the Routes that name the object, sorted and joined by commas.
pub const ROUTES: &str = "serving.knative.dev/routes";
/// Annotation: when [`ROUTING_STATE`] last changed.
pub const ROUTING_STATE_MODIFIED: &str = "serving.knative.dev/routingStateModified";
/// Annotation: left on Revisions by old releases of Knative.
pub const LAST_PINNED: &str = "serving.knative.dev/lastPinned";
/// Annotation: `true` keeps a Revision from garbage collection.
pub const NO_GC: &str = "serving.knative.dev/no-gc";
/// Annotation: `true` stops a Service or Revision.
pub const STOPPED: &str = "serving.knative.dev/stopped";
/// Annotation: the ConfigMap that holds the stop page.
pub const STOP_PAGE: &str = "tidegate.dev/stop-page";
/// Annotation: the Revision that serves while the Service is stopped.
pub const STOP_REVISION: &str = "tidegate.dev/stop-revision";
/// Annotation: the hours outside which a Service is stopped.
pub const OPEN_HOURS: &str = "tidegate.dev/open-hours";
/// Annotation: the hours in which a Service keeps instances running.
pub const WARM_HOURS: &str = "tidegate.dev/warm-hours";
/// Annotation: the dates on which a Service is stopped.
pub const CLOSED_DATES: &str = "tidegate.dev/closed-dates";
/// Annotation: `true`, or the ConfigMap of the page that browsers get during a start.
pub const WAITING_PAGE: &str = "tidegate.dev/waiting-page";
/// Annotation: the paths that do not count as load.
pub const NO_WAKE_PATHS: &str = "tidegate.dev/no-wake-paths";
/// Annotation: the user agents whose requests do not count as load.
pub const NO_WAKE_USER_AGENTS: &str = "tidegate.dev/no-wake-user-agents";
/// Status annotation: when the Service's schedule next changes.
pub const NEXT_CHANGE: &str = "tidegate.dev/next-change";
/// The annotations that are read from the Service itself, and not handed down to its children.
pub const SERVICE_ONLY: &[&str] = &[
    STOP_PAGE,
    STOP_REVISION,
    OPEN_HOURS,
    WARM_HOURS,
    CLOSED_DATES,
    WAITING_PAGE,
    NO_WAKE_PATHS,
    NO_WAKE_USER_AGENTS,
    WAKE_WITH,
    WAKE_AFTER,
    AWAKE_UNTIL,
    TCP_IDLE_AFTER,
    TCP_PROXY_PROTOCOL,
    CAPACITY_GROUP,
    CAPACITY_UNITS,
    ROLLBACK,
];
/// Annotation: the ports of a Kubernetes Service that its `-tidegate` name carries as TCP.
pub const TCP_PORTS: &str = "tidegate.dev/tcp-ports";
/// Annotation: how long a silent TCP connection counts as load.
pub const TCP_IDLE_AFTER: &str = "tidegate.dev/tcp-idle-after";
/// Annotation: the version of the PROXY protocol header with which each TCP connection to the app begins.
pub const TCP_PROXY_PROTOCOL: &str = "tidegate.dev/tcp-proxy-protocol";
/// Annotation: the workload behind a Kubernetes Service that Tidegate is to scale.
pub const SCALE_TARGET: &str = "tidegate.dev/scale-target";
/// Annotation: the Plugins that run on the requests of an object, in order.
pub const PLUGINS: &str = "tidegate.dev/plugins";
/// Annotation: `Redirected` sends plain HTTP to HTTPS.
pub const HTTP_PROTOCOL: &str = "networking.knative.dev/http-protocol";
/// Annotation: how long an instance may take to start.
pub const PROGRESS_DEADLINE: &str = "serving.knative.dev/progress-deadline";
/// Annotation: how long it takes to move traffic to a new Revision.
pub const ROLLOUT_DURATION: &str = "serving.knative.dev/rollout-duration";
/// Annotation: how many instances a rollout may add.
pub const ROLLOUT_SURGE: &str = "tidegate.dev/rollout-surge";
/// Annotation: the share of 5xx answers at which a rollout is undone.
pub const ROLLBACK_ERROR_RATE: &str = "tidegate.dev/rollback-error-rate";
/// Annotation: `NEWEST to EARLIER`, for the Revision that serves until the next deploy. `tidegate rollback` sets it.
pub const ROLLBACK: &str = "tidegate.dev/rollback";
/// Annotation: written on a Revision whose traffic was taken back, so that no later rollback returns to it.
pub const ROLLED_BACK: &str = "tidegate.dev/rolled-back";
/// Annotation: `true` keeps each visitor on one Revision of a split.
pub const STICKY_SPLIT: &str = "tidegate.dev/sticky-split";
/// Annotation: the request header by which a sticky split recognises a client that has no cookie.
pub const STICKY_SPLIT_HEADER: &str = "tidegate.dev/sticky-split-header";
/// Annotation: `true` lets `Knative-Serving-Tag` choose a tag through an Ingress, an HTTPRoute or a GRPCRoute.
pub const TAG_ROUTING: &str = "tidegate.dev/tag-routing";
/// Annotation: the capacity group whose units an app's instances take.
pub const CAPACITY_GROUP: &str = "tidegate.dev/capacity-group";
/// Annotation: how many units one instance takes.
pub const CAPACITY_UNITS: &str = "tidegate.dev/capacity-units";
/// Annotation: `Enabled` suspends `min-scale` during a rollout.
pub const SKIP_MIN_SCALE: &str = "features.knative.dev/skip-min-scale-during-rollout";
/// Annotation: kubectl's copy of what it applied.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Annotation: the most requests that may wait for a Revision.
pub const MAX_HELD: &str = "tidegate.dev/max-held";
/// Annotation: how long a request may wait.
pub const HOLD_TIMEOUT: &str = "tidegate.dev/hold-timeout";
/// Annotation: how long a draining instance may take to finish its requests.
pub const DRAIN_TIMEOUT: &str = "tidegate.dev/drain-timeout";
/// Annotation: the Services that start with this one, and stay up while it is.
pub const WAKE_WITH: &str = "tidegate.dev/wake-with";
/// Annotation: like [`WAKE_WITH`], but this Service starts only once they are ready.
pub const WAKE_AFTER: &str = "tidegate.dev/wake-after";
/// Annotation: the time until which a Service is kept awake. `tidegate wake` sets it.
pub const AWAKE_UNTIL: &str = "tidegate.dev/awake-until";
/// Annotation: `zero` or `doze`, for what becomes of the last instance of an idle app.
pub const SLEEP: &str = "tidegate.dev/sleep";
/// Annotation: how long the last instance dozes before it is removed.
pub const DOZE_FOR: &str = "tidegate.dev/doze-for";
/// Annotation: how long the last instance stays awake after the last request.
pub const IDLE_TIMEOUT: &str = "tidegate.dev/idle-timeout";
/// Annotation: the path at which an instance says whether it is busy.
pub const BUSY_PATH: &str = "tidegate.dev/busy-path";
/// Annotation: a regular expression that the body of a busy instance's answer matches.
pub const BUSY_PATTERN: &str = "tidegate.dev/busy-pattern";
/// Annotation: the Secret that holds the busy check's credential.
pub const BUSY_SECRET: &str = "tidegate.dev/busy-secret";
/// Annotation: the credential's key in that Secret.
pub const BUSY_SECRET_KEY: &str = "tidegate.dev/busy-secret-key";
/// Annotation: the header that carries the credential, if it is not a bearer token.
pub const BUSY_HEADER: &str = "tidegate.dev/busy-header";
/// Annotation: the longest time for which a busy check keeps an instance.
pub const BUSY_LIMIT: &str = "tidegate.dev/busy-limit";
/// Annotation: `enable` keeps a small reserved instance running instead of scaling to zero.
pub const RESERVE: &str = "knative.aliyun.com/reserve-instance";
/// Annotation: the number of reserved instances.
pub const RESERVE_REPLICAS: &str = "knative.aliyun.com/reserve-instance-replicas";
/// Annotation: the CPU request of a reserved pod's serving container.
pub const RESERVED_CPU: &str = "tidegate.dev/reserved-cpu";
/// Annotation: the memory request of a reserved pod's serving container.
pub const RESERVED_MEMORY: &str = "tidegate.dev/reserved-memory";
/// Annotation: the labels of the nodes for reserved pods.
pub const RESERVED_NODE_SELECTOR: &str = "tidegate.dev/reserved-node-selector";
/// Annotation: which autoscaler decides.
pub const CLASS: &str = "autoscaling.knative.dev/class";
/// Annotation: what is measured.
pub const METRIC: &str = "autoscaling.knative.dev/metric";
/// Annotation: the load that one instance can take.
pub const TARGET: &str = "autoscaling.knative.dev/target";
/// Annotation: the share of [`TARGET`] to aim for.
pub const TARGET_UTILIZATION: &str = "autoscaling.knative.dev/target-utilization-percentage";
/// Annotation: the fewest instances.
pub const MIN_SCALE: &str = "autoscaling.knative.dev/min-scale";
/// Annotation: the most instances.
pub const MAX_SCALE: &str = "autoscaling.knative.dev/max-scale";
/// Annotation: the instances that a new Revision needs to become ready.
pub const INITIAL_SCALE: &str = "autoscaling.knative.dev/initial-scale";
/// Annotation: the minimum number of instances whenever there is any load.
pub const ACTIVATION_SCALE: &str = "autoscaling.knative.dev/activation-scale";
/// Annotation: the stable window.
pub const WINDOW: &str = "autoscaling.knative.dev/window";
/// Annotation: the panic window, as a share of the stable one.
pub const PANIC_WINDOW: &str = "autoscaling.knative.dev/panic-window-percentage";
/// Annotation: the overload that starts a panic.
pub const PANIC_THRESHOLD: &str = "autoscaling.knative.dev/panic-threshold-percentage";
/// Annotation: how long a lower scale must hold before it is applied.
pub const SCALE_DOWN_DELAY: &str = "autoscaling.knative.dev/scale-down-delay";
/// Annotation: how long the last instance is kept after traffic ends.
pub const RETENTION: &str = "autoscaling.knative.dev/scale-to-zero-pod-retention-period";
/// Annotation: the burst that Knative absorbs without its activator.
pub const BURST_CAPACITY: &str = "autoscaling.knative.dev/target-burst-capacity";
/// Annotation: how a window is averaged.
pub const AGGREGATION: &str = "autoscaling.knative.dev/metric-aggregation-algorithm";

/// The prefix of every annotation that configures scaling.
pub const AUTOSCALING_PREFIX: &str = "autoscaling.knative.dev/";
/// The one value of [`VISIBILITY`].
pub const CLUSTER_LOCAL: &str = "cluster-local";

/// The value of a label.
pub fn label<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(key).map(String::as_str)
}

/// The value of an annotation, under its name or else its [`older_spelling`].
pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    lookup(meta.annotations.as_ref()?, key)
}

/// The camelCase name that Knative still honours for an annotation.
pub fn older_spelling(key: &str) -> Option<&'static str> {
    Some(match key {
        TARGET_UTILIZATION => "autoscaling.knative.dev/targetUtilizationPercentage",
        MIN_SCALE => "autoscaling.knative.dev/minScale",
        MAX_SCALE => "autoscaling.knative.dev/maxScale",
        INITIAL_SCALE => "autoscaling.knative.dev/initialScale",
        PANIC_WINDOW => "autoscaling.knative.dev/panicWindowPercentage",
        PANIC_THRESHOLD => "autoscaling.knative.dev/panicThresholdPercentage",
        SCALE_DOWN_DELAY => "autoscaling.knative.dev/scaleDownDelay",
        RETENTION => "autoscaling.knative.dev/scaleToZeroPodRetentionPeriod",
        BURST_CAPACITY => "autoscaling.knative.dev/targetBurstCapacity",
        AGGREGATION => "autoscaling.knative.dev/metricAggregationAlgorithm",
        ROLLOUT_DURATION => "serving.knative.dev/rolloutDuration",
        HTTP_PROTOCOL => "networking.knative.dev/httpOption",
        _ => return None,
    })
}

/// Like [`annotation`], for a bare map of annotations.
pub(crate) fn lookup<'a>(annotations: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    annotations.get(key).or_else(|| annotations.get(older_spelling(key)?)).map(String::as_str)
}

/// With `true`, no certificate is ordered for the object's hosts. Knative has had these three names for it.
pub const DISABLE_AUTO_TLS: [&str; 3] = [
    "networking.knative.dev/disable-external-domain-tls",
    "networking.knative.dev/disable-auto-tls",
    "networking.knative.dev/disableAutoTLS",
];
