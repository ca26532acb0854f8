//! Validates the annotations under Tidegate's and Knative's prefixes: the kinds that each applies to, and its values.

use std::collections::BTreeMap;

use crate::scaled::ScaleTarget;
use crate::value::{self, AnnotationReader, Parsed};
use crate::{
    Aggregation, Class, Findings, Kind, Metric, Rollback, Settings, Surge, capacity, closest, dependencies,
    keys, pages, plugins, reserve, rollout, schedule, sleep, splitting, tcp,
};

type Annotations = BTreeMap<String, String>;

/// What Tidegate does with an annotation.
#[derive(Clone, Copy)]
enum Support {
    /// The annotation applies to these kinds, and the function checks its value. A template counts as a Revision.
    On(&'static [Kind], fn(&str) -> Parsed<()>),
    /// The controller or the webhook writes the annotation, so it is not checked.
    Written,
    /// The annotation is accepted, with a warning that gives this reason.
    NoEffect(&'static str),
}

use Support::{NoEffect, On, Written};

/// Builds a [`Support::On`] that accepts the values which `$parse` can parse.
macro_rules! on {
    ($kinds:expr, $parse:expr) => {
        On($kinds, |text| {
            $parse(text)?;
            Ok(())
        })
    };
}

const REVISION: &[Kind] = &[Kind::Revision];
const KUBE_SERVICE: &[Kind] = &[Kind::KubeService];
const ROUTING: &[Kind] = &[Kind::Service, Kind::Route];
const FOREIGN_ROUTES: &[Kind] = &[Kind::Ingress, Kind::HttpRoute, Kind::GrpcRoute];
const NO_SIDECAR: Support = NoEffect("app pods have no sidecar");
const ONE_ISSUER: Support = NoEffect("Tidegate orders certificates itself, from the setting acme-directory");
/// As in Knative, any value is accepted, and only `true` counts.
const AUTO_TLS_SWITCH: Support = On(
    &[
        Kind::Service,
        Kind::Configuration,
        Kind::Revision,
        Kind::Route,
        Kind::DomainMapping,
        Kind::Ingress,
        Kind::KubeService,
    ],
    |_| Ok(()),
);
const ONE_INGRESS: Support = NoEffect("Tidegate is the only ingress");

const KNOWN: &[(&str, Support)] = &[
    (keys::CLASS, on!(REVISION, Class::parse)),
    // The valid metrics depend on the class, so `validate_scaling` checks this value.
    (keys::METRIC, On(REVISION, |_| Ok(()))),
    (keys::TARGET, on!(REVISION, value::target)),
    (keys::TARGET_UTILIZATION, on!(REVISION, value::percentage)),
    (keys::MIN_SCALE, on!(REVISION, value::count)),
    (keys::MAX_SCALE, on!(REVISION, value::count)),
    (keys::INITIAL_SCALE, on!(REVISION, value::count)),
    (keys::ACTIVATION_SCALE, on!(REVISION, |text| value::count_at_least(text, 2))),
    (keys::WINDOW, on!(REVISION, value::window)),
    (keys::PANIC_WINDOW, on!(REVISION, value::percentage)),
    (keys::PANIC_THRESHOLD, on!(REVISION, value::panic_threshold)),
    (keys::SCALE_DOWN_DELAY, on!(REVISION, value::down_delay)),
    (keys::RETENTION, on!(REVISION, value::retention)),
    (keys::BURST_CAPACITY, on!(REVISION, value::burst_capacity)),
    (keys::AGGREGATION, on!(REVISION, Aggregation::parse)),
    (keys::PROGRESS_DEADLINE, on!(REVISION, value::deadline)),
    (keys::NO_GC, on!(REVISION, value::boolean)),
    (keys::STOPPED, on!(&[Kind::Service, Kind::Revision], value::boolean)),
    (keys::MAX_HELD, on!(REVISION, |text| value::count_at_least(text, 1))),
    (keys::HOLD_TIMEOUT, on!(REVISION, value::positive_duration)),
    (keys::DRAIN_TIMEOUT, on!(REVISION, value::any_duration)),
    (keys::WAKE_WITH, on!(&[Kind::Service], dependencies::parse)),
    (keys::WAKE_AFTER, on!(&[Kind::Service], dependencies::parse)),
    (keys::AWAKE_UNTIL, on!(&[Kind::Service], sleep::time)),
    (keys::SLEEP, on!(REVISION, sleep::dozes)),
    (keys::DOZE_FOR, on!(REVISION, sleep::period)),
    (keys::IDLE_TIMEOUT, on!(REVISION, sleep::period)),
    (keys::BUSY_PATH, on!(REVISION, sleep::path)),
    (keys::BUSY_PATTERN, On(REVISION, sleep::pattern)),
    (keys::BUSY_SECRET, on!(REVISION, sleep::secret_name)),
    (keys::BUSY_SECRET_KEY, On(REVISION, sleep::secret_key)),
    (keys::BUSY_HEADER, on!(REVISION, sleep::header)),
    (keys::BUSY_LIMIT, on!(REVISION, sleep::period)),
    (keys::RESERVE, on!(REVISION, reserve::switch)),
    (keys::RESERVE_REPLICAS, on!(REVISION, reserve::replicas)),
    (keys::RESERVED_CPU, on!(REVISION, value::quantity)),
    (keys::RESERVED_MEMORY, on!(REVISION, value::quantity)),
    (keys::RESERVED_NODE_SELECTOR, on!(REVISION, reserve::node_selector)),
    (keys::ROLLOUT_DURATION, on!(ROUTING, value::whole_seconds)),
    (keys::ROLLOUT_SURGE, on!(ROUTING, Surge::parse)),
    (keys::ROLLBACK_ERROR_RATE, on!(ROUTING, rollout::error_limit)),
    (keys::ROLLBACK, on!(&[Kind::Service], Rollback::parse)),
    (keys::ROLLED_BACK, Written),
    (keys::STICKY_SPLIT, on!(ROUTING, value::boolean)),
    (keys::STICKY_SPLIT_HEADER, on!(ROUTING, splitting::header_name)),
    (keys::TAG_ROUTING, on!(FOREIGN_ROUTES, value::boolean)),
    // Which groups there are depends on the settings, so `capacity::validate` checks this value.
    (keys::CAPACITY_GROUP, On(&[Kind::Service], |_| Ok(()))),
    (keys::CAPACITY_UNITS, on!(&[Kind::Service], capacity::units)),
    (keys::SKIP_MIN_SCALE, on!(&[Kind::Service, Kind::Route, Kind::Revision], value::switch)),
    (keys::CREATOR, Written),
    (keys::LAST_MODIFIER, Written),
    (keys::LAST_PINNED, Written),
    (keys::ROUTES, Written),
    (keys::ROUTING_STATE_MODIFIED, Written),
    (keys::STOP_PAGE, On(&[Kind::Service], pages::name)),
    (keys::STOP_REVISION, On(&[Kind::Service], pages::name)),
    (keys::OPEN_HOURS, on!(&[Kind::Service], schedule::windows)),
    (keys::WARM_HOURS, on!(&[Kind::Service], schedule::windows)),
    (keys::CLOSED_DATES, on!(&[Kind::Service], schedule::dates)),
    (keys::WAITING_PAGE, On(&[Kind::Service], pages::boolean_or_name)),
    (keys::NO_WAKE_PATHS, on!(&[Kind::Service], value::no_wake_paths)),
    (keys::NO_WAKE_USER_AGENTS, on!(&[Kind::Service], value::no_wake_patterns)),
    (keys::PLUGINS, on!(plugins::ANNOTATED_KINDS, plugins::parse_names)),
    (keys::SCALE_TARGET, on!(KUBE_SERVICE, ScaleTarget::parse)),
    (keys::TCP_PORTS, on!(KUBE_SERVICE, tcp::port_list)),
    (keys::TCP_IDLE_AFTER, on!(&[Kind::Service], sleep::period)),
    (keys::TCP_PROXY_PROTOCOL, on!(&[Kind::Service], tcp::proxy_protocol)),
    ("features.knative.dev/http-full-duplex", NoEffect("the gateway always streams in both directions")),
    ("features.knative.dev/queueproxy-podinfo", NO_SIDECAR),
    (
        keys::HTTP_PROTOCOL,
        on!(&[Kind::Service, Kind::Configuration, Kind::Route, Kind::DomainMapping], value::redirected),
    ),
    ("networking.knative.dev/certificate-class", ONE_ISSUER),
    ("networking.knative.dev/certificate.class", ONE_ISSUER),
    (keys::DISABLE_AUTO_TLS[0], AUTO_TLS_SWITCH),
    (keys::DISABLE_AUTO_TLS[1], AUTO_TLS_SWITCH),
    (keys::DISABLE_AUTO_TLS[2], AUTO_TLS_SWITCH),
    ("networking.knative.dev/ingress-class", ONE_INGRESS),
    ("networking.knative.dev/ingress.class", ONE_INGRESS),
];

const OUR_PREFIX: &str = "tidegate.dev/";
const SIDECAR_PREFIX: &str = "queue.sidecar.serving.knative.dev/";
const NETWORKING_PREFIX: &str = "networking.knative.dev/";
const KNATIVE_PREFIXES: [&str; 4] =
    [keys::AUTOSCALING_PREFIX, NETWORKING_PREFIX, "serving.knative.dev/", "features.knative.dev/"];

/// Lists every annotation that validation knows, without the legacy camelCase spellings.
pub fn known_annotations() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().map(|(key, _)| *key)
}

/// Checks the annotations of an object of `kind`, which are at `path`.
pub(super) fn validate(
    annotations: &Annotations,
    kind: Kind,
    path: &str,
    settings: &Settings,
    findings: &mut Findings,
) {
    let is_scaled = matches!(kind, Kind::Revision | Kind::KubeService);
    for (key, text) in annotations {
        let path = format!("{path}[{key}]");
        let known = KNOWN.iter().find(|(name, _)| name == key || keys::older_spelling(name) == Some(key));
        match known {
            _ if !is_scaled && key.starts_with(keys::AUTOSCALING_PREFIX) => {
                report_misplaced(key, REVISION, path, findings)
            }
            Some((name, On(..))) if kind == Kind::KubeService && !works_on_kube_service(name) => {
                findings.warn(path, "has no effect on a Kubernetes Service", "remove it");
            }
            Some((_, On(kinds, _))) if kind != Kind::KubeService && !kinds.contains(&kind) => {
                report_misplaced(key, kinds, path, findings)
            }
            Some((name, On(..))) if annotations.get(*name).is_some_and(|winner| winner != text) => {
                findings.warn(path, format!("has no effect: {name} overrides it"), "remove it");
            }
            Some((_, On(_, check))) => {
                if let Err(expected) = check(text) {
                    findings.invalid(path, text, &expected);
                }
            }
            Some((_, support)) => support.warn_if_ignored(path, findings),
            None if key.starts_with(SIDECAR_PREFIX) => NO_SIDECAR.warn_if_ignored(path, findings),
            None => report_unknown(key, kind, path, findings),
        }
    }
    if ROUTING.contains(&kind)
        && annotations.contains_key(keys::STICKY_SPLIT_HEADER)
        && !annotations.contains_key(keys::STICKY_SPLIT)
    {
        let fix = format!("add {}: \"true\"", keys::STICKY_SPLIT);
        findings.warn(format!("{path}[{}]", keys::STICKY_SPLIT_HEADER), "has no effect", fix);
    }
    if is_scaled {
        validate_scaling(annotations, path, settings, findings);
        sleep::validate(annotations, path, settings, findings);
    }
}

/// Whether the annotation has an effect on a Kubernetes Service that has a `scale-target`.
fn works_on_kube_service(key: &str) -> bool {
    let limits = [keys::MAX_HELD, keys::HOLD_TIMEOUT, keys::DRAIN_TIMEOUT, keys::PROGRESS_DEADLINE];
    let of_app = [keys::SCALE_TARGET, keys::STOPPED, keys::PLUGINS, keys::TCP_PORTS];
    let app_keys = [keys::SERVICE_ONLY, &limits, &of_app, &sleep::KEYS];
    (key.starts_with(keys::AUTOSCALING_PREFIX) || app_keys.iter().any(|known| known.contains(&key)))
        && ![keys::STOP_REVISION, keys::ROLLBACK, keys::CLASS].contains(&key)
}

impl Support {
    fn warn_if_ignored(self, path: String, findings: &mut Findings) {
        if let NoEffect(reason) = self {
            findings.warn(
                path,
                format!("has no effect: {reason}"),
                "remove it, unless another tool reads it",
            );
        }
    }
}

/// Reports an annotation that only applies to `kinds`, but was found on another kind.
fn report_misplaced(key: &str, kinds: &[Kind], path: String, findings: &mut Findings) {
    let (place, fix) = match kinds {
        REVISION => ("the revision template", "move it to spec.template.metadata.annotations"),
        KUBE_SERVICE => ("a Kubernetes Service", "move it to the Service in front of the Deployment"),
        FOREIGN_ROUTES => {
            ("an Ingress, an HTTPRoute or a GRPCRoute", "move it to the one in front of the Service")
        }
        _ => ("the Service", "move it to the Service's own metadata.annotations"),
    };
    // Knative accepts its other annotations in the wrong place. Refusing them would break manifests that work there,
    // so they only get a warning.
    if key.starts_with(keys::AUTOSCALING_PREFIX) || key.starts_with(OUR_PREFIX) {
        findings.error(path, format!("this annotation belongs on {place}"), fix);
    } else {
        findings.warn(path, "has no effect here", fix);
    }
}

/// Reports an unknown annotation if its prefix is, or resembles, Tidegate's or Knative's. Other prefixes belong to
/// other tools.
fn report_unknown(key: &str, kind: Kind, path: String, findings: &mut Findings) {
    let prefix = key.split_inclusive('/').next().unwrap_or_default();
    let prefixes = || KNATIVE_PREFIXES.into_iter().chain([OUR_PREFIX]);
    if closest(prefix, prefixes().chain(["knative.dev/"])).is_none() {
        return;
    }
    let name_of = |key: &'static str| key.rsplit('/').next().unwrap_or(key);
    let similar = closest(&key[prefix.len()..], known_annotations().map(name_of));
    let fix = match known_annotations().find(|known| Some(name_of(known)) == similar) {
        _ if key == keys::VISIBILITY => {
            "make it a label: as an annotation it leaves the Service public".into()
        }
        Some(suggestion) => format!("did you mean {suggestion:?}?"),
        None => "remove it; docs/reference/annotations.md lists the annotations".into(),
    };
    if prefix == OUR_PREFIX || (prefix == NETWORKING_PREFIX && kind == Kind::Revision) {
        findings.error(path, "unknown annotation", fix);
    } else {
        findings.warn(path, "unknown annotation, which has no effect", fix);
    }
}

/// Checks that the autoscaling annotations agree with one another and with the settings.
fn validate_scaling(annotations: &Annotations, path: &str, settings: &Settings, findings: &mut Findings) {
    let (reader, defaults) = (AnnotationReader(annotations), &settings.autoscaler);
    // A finding names the annotation in the spelling that the user wrote.
    let path_of = |key: &str| {
        let legacy_key = keys::older_spelling(key)
            .filter(|legacy| annotations.contains_key(*legacy) && !annotations.contains_key(key));
        format!("{path}[{}]", legacy_key.unwrap_or(key))
    };
    let class = reader.read(keys::CLASS, Class::parse).unwrap_or(defaults.class);
    if let Some(metric) = annotations.get(keys::METRIC)
        && let Err(expected) = Metric::parse(metric, class)
    {
        findings.invalid(path_of(keys::METRIC), metric, &expected);
    }
    let count = |key| reader.read(key, value::count);
    let (min, max) = (count(keys::MIN_SCALE).unwrap_or(0), count(keys::MAX_SCALE));
    let exceeds = |number: u32, bound: u32| bound != 0 && number > bound;
    match max {
        Some(max) if exceeds(min, max) => {
            findings.error(
                path_of(keys::MAX_SCALE),
                format!("max-scale {max} is below min-scale {min}"),
                "change one of the two",
            );
        }
        Some(max) if defaults.max_scale_limit != 0 && !(1..=defaults.max_scale_limit).contains(&max) => {
            let expected = format!("1 to {}, the max-scale-limit in the settings", defaults.max_scale_limit);
            findings.invalid(path_of(keys::MAX_SCALE), max, &expected);
        }
        None if exceeds(min, defaults.max_scale) => {
            let message = format!("is capped at {}, the max-scale in the settings", defaults.max_scale);
            findings.warn(path_of(keys::MIN_SCALE), message, "set max-scale beside it");
        }
        _ => {}
    }
    if let Some(floor) =
        count(keys::ACTIVATION_SCALE).filter(|&floor| floor < min || exceeds(floor, max.unwrap_or(0)))
    {
        findings.invalid(path_of(keys::ACTIVATION_SCALE), floor, "a count from min-scale to max-scale");
    }
    if count(keys::INITIAL_SCALE) == Some(0) && !defaults.allow_zero_initial_scale {
        findings.invalid(
            path_of(keys::INITIAL_SCALE),
            0,
            "1 or more, or turn on allow-zero-initial-scale in the settings",
        );
    }
}
