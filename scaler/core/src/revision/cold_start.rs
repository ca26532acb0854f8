//! The record of one cold start, with the time that each of its steps took.
//!
//! Kubernetes' own timestamps have a resolution of one second, so each step is timed when the leader observes it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidegate_proto::Caller;

use crate::time::elapsed;

/// One start from zero.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ColdStart {
    /// When the first request arrived or, without one, when the start was decided.
    pub began: Timestamp,
    /// What caused it, as one word for programs.
    pub trigger: String,
    /// What caused it, as a phrase that completes "woken by".
    pub cause: String,
    /// The request that caused it, if one did.
    pub caller: Option<Caller>,
    /// `None` while it is under way.
    pub ending: Option<Ending>,
    /// The steps that were seen, in order.
    pub phases: Vec<Lap>,
}

/// How a start ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    /// A pod could take requests.
    Ready,
    /// No pod became ready.
    Failed,
    /// It was called off, as by a stop.
    Abandoned,
}

/// How many cold starts have had each [`Ending`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the fields are named after the variants")]
pub struct Endings {
    pub ready: u64,
    pub failed: u64,
    pub abandoned: u64,
}

/// The time that one step took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lap {
    /// `scale_write`, `scheduled`, `image_pulled`, `started`, `ready` or `first_byte`.
    pub phase: String,
    /// The time since the previous step.
    pub seconds: f64,
}

impl ColdStart {
    /// From its beginning to its last step.
    pub fn seconds(&self) -> f64 {
        self.phases.iter().fold(0.0, |sum, lap| sum + lap.seconds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    ScaleWrite,
    Scheduled,
    ImagePulled,
    Started,
    Ready,
    FirstByte,
}

/// When each step of a cold start was observed.
#[derive(Debug, Default)]
pub(crate) struct Stopwatch(BTreeMap<Step, Timestamp>);

impl Stopwatch {
    /// Records the time of a step, unless an earlier time is already recorded.
    pub fn stamp(&mut self, step: Step, time: Timestamp) {
        self.0.entry(step).and_modify(|stamp| *stamp = time.min(*stamp)).or_insert(time);
    }

    /// Records an image pull. A pod may pull several images, so the last pull before it starts is the one that
    /// counts.
    pub fn pulled(&mut self, now: Timestamp) {
        if self.at(Step::Started).is_none() {
            self.0.remove(&Step::ImagePulled);
        }
        self.stamp(Step::ImagePulled, now);
    }

    pub fn at(&self, step: Step) -> Option<Timestamp> {
        self.0.get(&step).copied()
    }

    /// The duration of each step. A step can be observed after a later one, which proves that it had happened by
    /// then, so its time is capped at that of every later step.
    pub fn laps(&self, began: Timestamp) -> Vec<Lap> {
        let mut previous = began;
        let mut laps = Vec::new();
        for (step, seen) in &self.0 {
            let time = self.0.range(step..).map(|(_, time)| *time).fold(*seen, Timestamp::min).max(began);
            let seconds = elapsed(previous, time).as_micros() as f64 / 1e6;
            laps.push(Lap { phase: step.name().into(), seconds });
            previous = time;
        }
        laps
    }
}

impl Step {
    fn name(self) -> &'static str {
        match self {
            Self::ScaleWrite => "scale_write",
            Self::Scheduled => "scheduled",
            Self::ImagePulled => "image_pulled",
            Self::Started => "started",
            Self::Ready => "ready",
            Self::FirstByte => "first_byte",
        }
    }
}
