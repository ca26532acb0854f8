//! Validates the annotations under Tidegate's and Knative's prefixes: the kinds that each applies to, and its values.

use std::collections::BTreeMap;

use crate::scaled::ScaleTarget;
use crate::scaling::Given;
use crate::value::{self, Parsed};
use crate::{
    Aggregation, Class, Findings, Kind, Metric, Settings, Surge, closest, dependencies, keys, no_wake, pages,
    reserve, rollout, schedule,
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
const NO_SIDECAR: Support = NoEffect("app pods have no sidecar");
const NO_ISSUING: Support = NoEffect("Tidegate issues no certificates; name them in the settings");
const ONE_INGRESS: Support = NoEffect("Tidegate is the only ingress");

const KNOWN: &[(&str, Support)] = &[
    (keys::CLASS, On(REVISION, |text| Class::parse(text).map(drop))),
    // The valid metrics depend on the class, so `validate_scaling` checks this value.
    (keys::METRIC, On(REVISION, |_| Ok(()))),
    (keys::TARGET, On(REVISION, |text| value::target(text).map(drop))),
    (keys::TARGET_UTILIZATION, On(REVISION, |text| value::percentage(text).map(drop))),
    (keys::MIN_SCALE, On(REVISION, |text| value::count(text).map(drop))),
    (keys::MAX_SCALE, On(REVISION, |text| value::count(text).map(drop))),
    (keys::INITIAL_SCALE, On(REVISION, |text| value::count(text).map(drop))),
    (keys::ACTIVATION_SCALE, on!(REVISION, |text| value::count_from(text, 2))),
    (keys::WINDOW, On(REVISION, |text| value::window(text).map(drop))),
    (keys::PANIC_WINDOW, On(REVISION, |text| value::percentage(text).map(drop))),
    (keys::PANIC_THRESHOLD, On(REVISION, |text| value::panic_threshold(text).map(drop))),
    (keys::SCALE_DOWN_DELAY, On(REVISION, |text| value::down_delay(text).map(drop))),
    (keys::RETENTION, On(REVISION, |text| value::retention(text).map(drop))),
    (keys::BURST_CAPACITY, On(REVISION, |text| value::burst_capacity(text).map(drop))),
    (keys::AGGREGATION, On(REVISION, |text| Aggregation::parse(text).map(drop))),
    (keys::PROGRESS_DEADLINE, On(REVISION, |text| value::deadline(text).map(drop))),
    (keys::NO_GC, On(REVISION, |text| value::boolean(text).map(drop))),
    (keys::STOPPED, On(&[Kind::Service, Kind::Revision], |text| value::boolean(text).map(drop))),
    (keys::MAX_HELD, on!(REVISION, |text| value::count_from(text, 1))),
    (keys::HOLD_TIMEOUT, On(REVISION, |text| value::positive_duration(text).map(drop))),
    (keys::DRAIN_TIMEOUT, On(REVISION, |text| value::any_duration(text).map(drop))),
    (keys::WAKE_WITH, On(&[Kind::Service], |text| dependencies::parse(text).map(drop))),
    (keys::RESERVE, On(REVISION, |text| reserve::switch(text).map(drop))),
    (keys::RESERVE_REPLICAS, On(REVISION, |text| reserve::replicas(text).map(drop))),
    (keys::RESERVED_CPU, On(REVISION, |text| value::quantity(text).map(drop))),
    (keys::RESERVED_MEMORY, On(REVISION, |text| value::quantity(text).map(drop))),
    (keys::RESERVED_NODE_SELECTOR, On(REVISION, |text| reserve::node_selector(text).map(drop))),
    (keys::ROLLOUT_DURATION, On(ROUTING, |text| value::whole_seconds(text).map(drop))),
    (keys::ROLLOUT_SURGE, On(ROUTING, |text| Surge::parse(text).map(drop))),
    (keys::ROLLBACK_ERROR_RATE, On(ROUTING, |text| rollout::error_limit(text).map(drop))),
    (
        keys::SKIP_MIN_SCALE,
        On(&[Kind::Service, Kind::Route, Kind::Revision], |text| value::switch(text).map(drop)),
    ),
    (keys::CREATOR, Written),
    (keys::LAST_MODIFIER, Written),
    (keys::LAST_PINNED, Written),
    (keys::ROUTES, Written),
    (keys::ROUTING_STATE_MODIFIED, Written),
    (keys::STOP_PAGE, On(&[Kind::Service], pages::name)),
    (keys::STOP_REVISION, On(&[Kind::Service], pages::name)),
    (keys::OPEN_HOURS, On(&[Kind::Service], |text| schedule::windows(text).map(drop))),
    (keys::WARM_HOURS, On(&[Kind::Service], |text| schedule::windows(text).map(drop))),
    (keys::CLOSED_DATES, On(&[Kind::Service], |text| schedule::dates(text).map(drop))),
    (keys::WAITING_PAGE, On(&[Kind::Service], pages::switch_or_name)),
    (keys::NO_WAKE_PATHS, On(&[Kind::Service], |text| no_wake::paths(text).map(drop))),
    (keys::NO_WAKE_USER_AGENTS, On(&[Kind::Service], |text| no_wake::patterns(text).map(drop))),
    (keys::SCALE_TARGET, On(KUBE_SERVICE, |text| ScaleTarget::parse(text).map(drop))),
    ("features.knative.dev/http-full-duplex", NoEffect("the gateway always streams in both directions")),
    ("features.knative.dev/queueproxy-podinfo", NO_SIDECAR),
    (
        keys::HTTP_PROTOCOL,
        on!(&[Kind::Service, Kind::Configuration, Kind::Route, Kind::DomainMapping], value::redirected),
    ),
    ("networking.knative.dev/certificate-class", NO_ISSUING),
    ("networking.knative.dev/certificate.class", NO_ISSUING),
    ("networking.knative.dev/disable-external-domain-tls", NO_ISSUING),
    ("networking.knative.dev/disable-auto-tls", NO_ISSUING),
    ("networking.knative.dev/disableAutoTLS", NO_ISSUING),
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
    out: &mut Findings,
) {
    let is_scaled = matches!(kind, Kind::Revision | Kind::KubeService);
    for (key, text) in annotations {
        let path = format!("{path}[{key}]");
        let known = KNOWN.iter().find(|(name, _)| name == key || keys::older_spelling(name) == Some(key));
        match known {
            _ if !is_scaled && key.starts_with(keys::AUTOSCALING_PREFIX) => {
                misplaced(key, REVISION, path, out)
            }
            Some((name, On(..))) if kind == Kind::KubeService && !works_on_kube_service(name) => {
                out.warn(path, "has no effect on a Kubernetes Service", "remove it");
            }
            Some((_, On(kinds, _))) if kind != Kind::KubeService && !kinds.contains(&kind) => {
                misplaced(key, kinds, path, out)
            }
            Some((name, On(..))) if annotations.get(*name).is_some_and(|winner| winner != text) => {
                out.warn(path, format!("has no effect: {name} overrides it"), "remove it");
            }
            Some((_, On(_, check))) => {
                if let Err(expected) = check(text) {
                    out.invalid(path, text, &expected);
                }
            }
            Some((_, support)) => support.remark(path, out),
            None if key.starts_with(SIDECAR_PREFIX) => NO_SIDECAR.remark(path, out),
            None => unknown(key, kind, path, out),
        }
    }
    if is_scaled {
        scaling_agrees(annotations, path, settings, out);
    }
}

/// Whether the annotation has an effect on a Kubernetes Service that has a `scale-target`.
fn works_on_kube_service(key: &str) -> bool {
    let limits = [keys::MAX_HELD, keys::HOLD_TIMEOUT, keys::DRAIN_TIMEOUT, keys::PROGRESS_DEADLINE];
    let of_an_app = keys::SERVICE_ONLY.iter().chain(&limits).chain(&[keys::SCALE_TARGET, keys::STOPPED]);
    (key.starts_with(keys::AUTOSCALING_PREFIX) || of_an_app.into_iter().any(|known| *known == key))
        && ![keys::STOP_REVISION, keys::CLASS, keys::INITIAL_SCALE].contains(&key)
}

impl Support {
    fn remark(self, path: String, out: &mut Findings) {
        if let NoEffect(reason) = self {
            out.warn(path, format!("has no effect: {reason}"), "remove it, unless another tool reads it");
        }
    }
}

/// Reports an annotation that only applies to `kinds`, but was found on another kind.
fn misplaced(key: &str, kinds: &[Kind], path: String, out: &mut Findings) {
    let (place, fix) = match kinds {
        REVISION => ("the revision template", "move it to spec.template.metadata.annotations"),
        KUBE_SERVICE => ("a Kubernetes Service", "move it to the Service in front of the Deployment"),
        _ => ("the Service", "move it to the Service's own metadata.annotations"),
    };
    // Knative accepts its other annotations in the wrong place. Refusing them would break manifests that work there,
    // so they only get a warning.
    if key.starts_with(keys::AUTOSCALING_PREFIX) || key.starts_with(OUR_PREFIX) {
        out.error(path, format!("this annotation belongs on {place}"), fix);
    } else {
        out.warn(path, "has no effect here", fix);
    }
}

/// Reports an unknown annotation if its prefix is, or resembles, Tidegate's or Knative's. Other prefixes belong to
/// other tools.
fn unknown(key: &str, kind: Kind, path: String, out: &mut Findings) {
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
        Some(meant) => format!("did you mean {meant:?}?"),
        None => "remove it; docs/annotations.md lists the annotations".into(),
    };
    if prefix == OUR_PREFIX || (prefix == NETWORKING_PREFIX && kind == Kind::Revision) {
        out.error(path, "unknown annotation", fix);
    } else {
        out.warn(path, "unknown annotation, which has no effect", fix);
    }
}

/// Checks that the autoscaling annotations agree with one another and with the settings.
fn scaling_agrees(annotations: &Annotations, path: &str, settings: &Settings, out: &mut Findings) {
    let (given, cluster) = (Given(annotations), &settings.autoscaler);
    // A finding names the annotation in the spelling that the user wrote.
    let at = |key: &str| {
        let older = keys::older_spelling(key)
            .filter(|legacy| annotations.contains_key(*legacy) && !annotations.contains_key(key));
        format!("{path}[{}]", older.unwrap_or(key))
    };
    let class = given.read(keys::CLASS, Class::parse).unwrap_or(cluster.class);
    if let Some(metric) = annotations.get(keys::METRIC)
        && let Err(expected) = Metric::parse(metric, class)
    {
        out.invalid(at(keys::METRIC), metric, &expected);
    }
    let count = |key| given.read(key, value::count);
    let (min, max) = (count(keys::MIN_SCALE).unwrap_or(0), count(keys::MAX_SCALE));
    let exceeds = |number: u32, bound: u32| bound != 0 && number > bound;
    match max {
        Some(max) if exceeds(min, max) => {
            out.error(
                at(keys::MAX_SCALE),
                format!("max-scale {max} is below min-scale {min}"),
                "change one of the two",
            );
        }
        Some(max) if cluster.max_scale_limit != 0 && !(1..=cluster.max_scale_limit).contains(&max) => {
            let expected = format!("1 to {}, the max-scale-limit in the settings", cluster.max_scale_limit);
            out.invalid(at(keys::MAX_SCALE), max, &expected);
        }
        None if exceeds(min, cluster.max_scale) => {
            let message = format!("is capped at {}, the max-scale in the settings", cluster.max_scale);
            out.warn(at(keys::MIN_SCALE), message, "set max-scale beside it");
        }
        _ => {}
    }
    if let Some(floor) =
        count(keys::ACTIVATION_SCALE).filter(|&floor| floor < min || exceeds(floor, max.unwrap_or(0)))
    {
        out.invalid(at(keys::ACTIVATION_SCALE), floor, "a count from min-scale to max-scale");
    }
    if count(keys::INITIAL_SCALE) == Some(0) && !cluster.allow_zero_initial_scale {
        out.invalid(
            at(keys::INITIAL_SCALE),
            0,
            "1 or more, or turn on allow-zero-initial-scale in the settings",
        );
    }
}
