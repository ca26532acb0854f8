//! The record of one start from zero, and the stopwatch that makes it.
//!
//! Kubernetes' own timestamps have whole seconds, so each step is timed when the leader sees it.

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
    /// What brought it about, as one word.
    pub trigger: String,
    /// The same for people. It completes "woken by".
    pub cause: String,
    /// The request that did, if one did.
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
    /// None could.
    Failed,
    /// It was called off, as by a stop.
    Abandoned,
}

/// The time that one step took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lap {
    /// `scale_write`, `scheduled`, `image_pulled`, `started`, `ready` or `first_byte`.
    pub phase: String,
    /// Since the step before.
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

#[derive(Debug, Default)]
pub(crate) struct Stopwatch(BTreeMap<Step, Timestamp>);

impl Stopwatch {
    /// The earliest time counts.
    pub fn stamp(&mut self, step: Step, time: Timestamp) {
        self.0.entry(step).and_modify(|stamp| *stamp = time.min(*stamp)).or_insert(time);
    }

    /// A pod may pull several images, and waits for the last.
    pub fn pulled(&mut self, now: Timestamp) {
        if self.at(Step::Started).is_none() {
            self.0.remove(&Step::ImagePulled);
        }
        self.stamp(Step::ImagePulled, now);
    }

    pub fn at(&self, step: Step) -> Option<Timestamp> {
        self.0.get(&step).copied()
    }

    /// News of a step can come after news of a later one, which proves that it had happened by then.
    pub fn laps(&self, began: Timestamp) -> Vec<Lap> {
        let mut previous = began;
        let lap = |(step, seen): (&Step, &Timestamp)| {
            let time = self.0.range(step..).map(|(_, time)| *time).fold(*seen, Timestamp::min).max(began);
            let seconds = elapsed(std::mem::replace(&mut previous, time), time).as_micros() as f64 / 1e6;
            Lap { phase: step.name().into(), seconds }
        };
        self.0.iter().map(lap).collect()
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

/// A count for each [`Ending`](super::Ending).
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the fields are named after the variants")]
pub struct Endings {
    pub ready: u64,
    pub failed: u64,
    pub abandoned: u64,
}
