//! The autoscaler's parameters for one Revision. Its annotations override the settings.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::value::{self, AnnotationReader, Parsed};
use crate::{Class, Settings, keys};

const DEFAULT_UTILIZATION: f64 = 0.7;

/// What a Revision is scaled by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Metric {
    /// Requests in flight, held ones included.
    Concurrency,
    /// Requests per second.
    Rps,
    /// A metric of another class, such as `cpu`.
    Other(String),
}

/// How the samples in a window are averaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    /// All samples have the same weight.
    Linear,
    /// Recent samples have more weight.
    WeightedExponential,
}

/// Everything that the autoscaler needs to know about a Revision.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaling {
    /// Which autoscaler scales the Revision.
    pub class: Class,
    /// What is measured.
    pub metric: Metric,
    /// The `target` annotation as written.
    pub target: Option<f64>,
    /// The load that one instance can take.
    pub capacity: f64,
    /// The fraction of `capacity` to aim for.
    pub utilization: f64,
    /// Whether an annotation or the settings chose `utilization`.
    pub utilization_is_explicit: bool,
    /// The fewest instances while the Revision is reachable.
    pub min: u32,
    /// The most instances; never below `min`.
    pub max: Option<u32>,
    /// The instances that a new Revision needs to become ready.
    pub initial: u32,
    /// The minimum number of instances whenever there is any load.
    pub activation: Option<u32>,
    /// The stable window.
    pub window: Duration,
    /// The panic window, in whole seconds.
    pub panic_window: Duration,
    /// The ratio of needed to ready instances that starts a panic.
    pub panic_threshold: f64,
    /// The largest ratio of wanted to ready instances.
    pub max_up_rate: f64,
    /// The largest ratio of ready to wanted instances.
    pub max_down_rate: f64,
    /// How long a lower scale must hold before it is applied.
    pub down_delay: Duration,
    /// How long the last instance is kept after traffic ends.
    pub retention: Duration,
    /// The longest wait for routing to be ready for zero instances.
    pub grace: Duration,
    /// Whether the Revision may scale to zero.
    pub scale_to_zero: bool,
    /// Knative's `target-burst-capacity`; -1 is unlimited.
    pub burst_capacity: f64,
    /// How windows are averaged.
    pub aggregation: Aggregation,
}

impl Scaling {
    /// Reads a Revision's annotations. A value that validation would refuse counts as absent.
    pub fn resolve(
        annotations: &BTreeMap<String, String>,
        container_concurrency: u32,
        settings: &Settings,
    ) -> Self {
        let defaults = &settings.autoscaler;
        let reader = AnnotationReader(annotations);
        let class = reader.read(keys::CLASS, Class::parse).unwrap_or(defaults.class);
        let metric = reader.read(keys::METRIC, |text| Metric::parse(text, class)).unwrap_or(match class {
            Class::Hpa => Metric::Other("cpu".into()),
            Class::Kpa | Class::Other => Metric::Concurrency,
        });
        let target = reader.read(keys::TARGET, value::target);
        let limit = f64::from(container_concurrency);
        let capacity = match metric {
            Metric::Rps => target.unwrap_or(defaults.rps_target),
            _ if container_concurrency > 0 => target.map_or(limit, |target| target.min(limit)),
            _ => target.unwrap_or(defaults.concurrency_target),
        };
        let utilization = (reader.read(keys::TARGET_UTILIZATION, value::percentage))
            .map(|percentage| percentage / 100.0)
            .or(defaults.concurrency_utilization.filter(|_| metric != Metric::Rps));
        let max = Some(reader.read(keys::MAX_SCALE, value::count).unwrap_or(defaults.max_scale))
            .filter(|&max| max > 0);
        let min = reader.read(keys::MIN_SCALE, value::count).unwrap_or(defaults.min_scale);
        let initial = (reader.read(keys::INITIAL_SCALE, value::count))
            .filter(|&initial| initial > 0 || defaults.allow_zero_initial_scale);
        let window = reader.read(keys::WINDOW, value::window).unwrap_or(defaults.stable_window);
        let panic_share =
            reader.read(keys::PANIC_WINDOW, value::percentage).unwrap_or(defaults.panic_window_percentage);
        let panic_threshold = reader.read(keys::PANIC_THRESHOLD, value::panic_threshold);
        Self {
            class,
            metric,
            target,
            capacity,
            utilization: utilization.unwrap_or(DEFAULT_UTILIZATION),
            utilization_is_explicit: utilization.is_some(),
            min: min.min(max.unwrap_or(min)),
            max,
            initial: initial.unwrap_or(defaults.initial_scale),
            activation: reader.read(keys::ACTIVATION_SCALE, |text| value::count_at_least(text, 2)),
            window,
            panic_window: Duration::from_secs(
                (window.as_secs_f64() * panic_share / 100.0).round().max(1.0) as u64
            ),
            panic_threshold: panic_threshold.unwrap_or(defaults.panic_threshold_percentage) / 100.0,
            max_up_rate: defaults.max_scale_up_rate,
            max_down_rate: defaults.max_scale_down_rate,
            down_delay: reader
                .read(keys::SCALE_DOWN_DELAY, value::down_delay)
                .unwrap_or(defaults.scale_down_delay),
            retention: reader.read(keys::RETENTION, value::retention).unwrap_or(defaults.retention),
            grace: defaults.grace,
            scale_to_zero: defaults.enable_scale_to_zero,
            burst_capacity: reader
                .read(keys::BURST_CAPACITY, value::burst_capacity)
                .unwrap_or(defaults.burst_capacity),
            aggregation: reader.read(keys::AGGREGATION, Aggregation::parse).unwrap_or(Aggregation::Linear),
        }
    }
}

impl Metric {
    pub(crate) fn parse(text: &str, class: Class) -> Parsed<Self> {
        match (text, class) {
            ("concurrency", Class::Kpa | Class::Other) => Ok(Self::Concurrency),
            ("rps", Class::Kpa | Class::Other) => Ok(Self::Rps),
            (_, Class::Kpa) => Err("concurrency or rps; other metrics need another class".into()),
            ("", _) => Err("the name of a metric".into()),
            (other, _) => Ok(Self::Other(other.into())),
        }
    }
}

impl Aggregation {
    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        match text {
            "linear" => Ok(Self::Linear),
            "weighted-exponential" | "weightedExponential" => Ok(Self::WeightedExponential),
            _ => Err("linear or weighted-exponential".into()),
        }
    }
}
