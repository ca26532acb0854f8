//! The state of a Route's rollouts. It is stored as JSON in the Route's status, so that a new leader can continue
//! them and every scaler applies the same bounds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidegate_api::Route;

use crate::object::conditions::HasStatus;

const ROLLOUTS: &str = "tidegate.dev/rollouts";

/// The state of each Configuration that has a rollout or a rejected Revision, by the Configuration's name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RolloutStates(pub(super) BTreeMap<String, RolloutState>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RolloutState {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<Rejection>,
    /// Set while a bad target keeps the Route from moving traffic. No Revision may be made to give up instances then.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
}

/// A move of traffic to the Revision `to`. Shares are percentages of the traffic that goes to the latest Revision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rollout {
    pub to: String,
    /// The Revisions that still have a share, oldest first. `to` has the rest.
    pub from: Vec<(String, u32)>,
    /// Where traffic returns if `to` fails.
    pub fallback: String,
    /// The share that the `rollout-duration` allows `to` by now.
    pub due: u32,
    /// How many instances `to` needs for all of the traffic.
    pub need: u32,
    /// How many instances `to` must have now.
    pub floor: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    pub began: Timestamp,
    /// When it last made progress. `None` while the Service is stopped or the Route is frozen, which pauses its
    /// timers.
    pub moved: Option<Timestamp>,
}

/// The instances that all Revisions of the Configuration may have together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Budget {
    pub instances: u32,
    /// How many of them are on top of those that ran before.
    pub surge: u32,
    /// Each Revision's part. One that is left out has none.
    pub parts: BTreeMap<String, u32>,
}

/// A Revision that was rolled back, and gets no traffic although it is the latest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rejection {
    pub revision: String,
    pub fallback: String,
    pub why: String,
    /// It comes from the Service's rollback annotation, and lasts only as long as that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_hand: bool,
}

impl RolloutStates {
    pub fn from_status(route: &Route) -> Self {
        let stored = route.common().and_then(|status| status.annotations.get(ROLLOUTS));
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The stored states, with their timers paused and their budgets suspended.
    pub fn frozen(route: &Route) -> Self {
        let mut states = Self::from_status(route);
        for state in states.0.values_mut() {
            state.frozen = true;
            if let Some(rollout) = &mut state.rollout {
                rollout.moved = None;
            }
        }
        states
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        let json = serde_json::to_string(self).ok().filter(|_| !self.0.is_empty());
        json.map(|json| (ROLLOUTS.to_owned(), json)).into_iter().collect()
    }

    /// Whether this Revision has been rolled back.
    pub fn rejects(&self, revision: &str) -> bool {
        self.0.values().any(|state| state.rejection(revision).is_some())
    }

    /// The Revision that serves in place of this one, which has been rolled back by hand.
    pub fn replacement_by_hand(&self, revision: &str) -> Option<&str> {
        let rejection = self.0.values().find_map(|state| state.rejection(revision))?;
        rejection.by_hand.then_some(&rejection.fallback)
    }

    /// Whether traffic may yet go or return to this Revision.
    pub fn may_send_to(&self, revision: &str) -> bool {
        let mut rollouts = self.0.values().filter_map(|state| state.rollout.as_ref());
        rollouts.any(|rollout| rollout.to == revision || rollout.fallback == revision)
    }
}

impl RolloutState {
    pub fn rejection(&self, revision: &str) -> Option<&Rejection> {
        self.rejected.iter().find(|rejection| rejection.revision == revision)
    }

    /// The Revision that serves when `revision` is the latest: itself, unless it was rejected.
    pub fn effective_revision<'a>(&'a self, revision: &'a str) -> &'a str {
        self.rejection(revision).map_or(revision, |rejection| &rejection.fallback)
    }
}

impl Rollout {
    /// The share that `to` has.
    pub fn share(&self) -> u32 {
        self.from.iter().fold(100, |rest, (_, share)| rest.saturating_sub(*share))
    }

    pub fn is_shifting(&self) -> bool {
        !self.from.is_empty()
    }

    /// Every Revision with its share, oldest first.
    pub fn shares(&self) -> Vec<(String, u32)> {
        self.from.iter().cloned().chain([(self.to.clone(), self.share())]).collect()
    }
}

impl Budget {
    pub fn part(&self, revision: &str) -> u32 {
        self.parts.get(revision).copied().unwrap_or(0)
    }
}
