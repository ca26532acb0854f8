//! How traffic moves to a new Revision. The annotations of a Service or Route override the settings.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::value::{self, AnnotationReader, Parsed};
use crate::{Settings, keys};

/// What the user has asked of a rollout.
#[derive(Clone, Debug, PartialEq)]
pub struct RolloutPolicy {
    /// How long the shift takes at least. With zero, it goes as fast as instances start.
    pub duration: Duration,
    /// How many instances a rollout may add; `None` is no limit.
    pub surge: Option<Surge>,
    /// The share of 5xx answers above which traffic returns to the old Revision.
    pub error_limit: Option<f64>,
    /// Whether `min-scale` is suspended while traffic shifts.
    pub skip_min_scale: bool,
}

/// Extra instances during a rollout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Surge {
    /// A fixed number of instances.
    Count(u32),
    /// A fraction of the running instances, rounded up.
    Share(f64),
}

impl RolloutPolicy {
    /// Reads a Service or Route, and the Revision that is being rolled out. A value that validation
    /// would refuse counts as absent.
    pub fn resolve(owner: &ObjectMeta, revision: &ObjectMeta, settings: &Settings) -> Self {
        let empty = BTreeMap::new();
        let reader = AnnotationReader(owner.annotations.as_ref().unwrap_or(&empty));
        let on_revision = AnnotationReader(revision.annotations.as_ref().unwrap_or(&empty));
        let skip = |reader: AnnotationReader| reader.read(keys::SKIP_MIN_SCALE, value::switch);
        Self {
            duration: reader
                .read(keys::ROLLOUT_DURATION, value::whole_seconds)
                .unwrap_or(settings.network.rollout_duration),
            surge: reader.read(keys::ROLLOUT_SURGE, Surge::parse),
            error_limit: reader.read(keys::ROLLBACK_ERROR_RATE, error_limit),
            skip_min_scale: skip(on_revision).or(skip(reader)).unwrap_or(false),
        }
    }
}

impl Surge {
    /// The number of extra instances that are allowed when `running` instances already run.
    pub fn extra_instances(self, running: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            // The margin keeps 7% of 100 from rounding up to 8.
            Self::Share(share) => (f64::from(running) * share - 1e-9).ceil() as u32,
        }
    }

    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        let surge = share(text, 1000.0).map(Self::Share).or_else(|| value::count(text).ok().map(Self::Count));
        surge.ok_or_else(|| r#"a count or a percentage, such as "0", "1" or "25%""#.into())
    }
}

pub(crate) fn error_limit(text: &str) -> Parsed<f64> {
    let limit = share(text, 100.0).filter(|&limit| limit < 1.0);
    limit.ok_or_else(|| r#"a percentage below 100 with its sign, such as "5%""#.into())
}

fn share(text: &str, max_percent: f64) -> Option<f64> {
    value::between(text.strip_suffix('%')?.trim_end(), 0.0, max_percent).ok().map(|percent| percent / 100.0)
}
