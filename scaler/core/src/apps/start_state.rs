//! Whether a Revision has ever started, and how often its starts have failed.
//!
//! This is stored in the annotations of the Revision's status, so that every scaler sees it and it survives a change
//! of leader.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::Revision;

use crate::backoff;
use crate::engine::View;
use crate::object::conditions::{ConditionState, HasStatus, READY};

const VERIFIED: &str = "tidegate.dev/verified";
/// The annotations that hold a failure's count and its time.
const FAILURE: [&str; 2] = ["tidegate.dev/failed-starts", "tidegate.dev/failed-at"];
const RESERVE_FAILURE: [&str; 2] = ["tidegate.dev/reserved-failed-starts", "tidegate.dev/reserved-failed-at"];

/// After a failed start, requests are refused for at most this long. The next request then starts it again.
pub(crate) const MAX_REFUSAL: Duration = Duration::from_secs(30);
/// Without any request, a failed start is retried after at most this long.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StartState {
    pub stage: Stage,
    /// Set if the last start of its full-size instances failed.
    pub failure: Option<Failure>,
    /// Set if the last start of its reserved instances failed.
    pub reserve_failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It has not been ready yet.
    Deploying,
    /// It is ready because its initial scale is zero, and has never run.
    Unverified,
    /// It has reached its initial scale.
    Verified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// Failed starts in a row.
    pub count: u32,
    pub at: Timestamp,
}

impl StartState {
    pub fn from_status(revision: &Revision) -> Self {
        let annotation =
            |key| revision.common().and_then(|status| status.annotations.get(key)).map(String::as_str);
        let stage = match annotation(VERIFIED) {
            Some("true") => Stage::Verified,
            Some(_) => Stage::Unverified,
            // A Revision that was taken over from Knative has no such annotation, so `Ready` decides.
            None if ConditionState::stored(revision.common(), READY).is_ok() => Stage::Verified,
            None => Stage::Deploying,
        };
        let failure = |[count, at]: [&'static str; 2]| {
            Some(Failure { count: annotation(count)?.parse().ok()?, at: annotation(at)?.parse().ok()? })
        };
        Self { stage, failure: failure(FAILURE), reserve_failure: failure(RESERVE_FAILURE) }
    }

    pub fn annotations(self) -> BTreeMap<String, String> {
        let mut annotations = BTreeMap::new();
        if self.stage != Stage::Deploying {
            annotations.insert(VERIFIED.into(), (self.stage == Stage::Verified).to_string());
        }
        for ([count, at], failure) in [(FAILURE, self.failure), (RESERVE_FAILURE, self.reserve_failure)] {
            let Some(failure) = failure else { continue };
            annotations.insert(count.into(), failure.count.to_string());
            annotations.insert(at.into(), failure.at.to_string());
        }
        annotations
    }
}

impl Failure {
    /// The failure that happens `now`, counted on top of the `earlier` ones.
    pub fn after(earlier: Option<Self>, now: Timestamp) -> Self {
        Self { count: earlier.map_or(1, |failure| failure.count.saturating_add(1)), at: now }
    }

    /// For how long requests are refused and nothing is started.
    pub fn refusal_period(self) -> Duration {
        self.back_off(MAX_REFUSAL)
    }

    pub fn is_refusing(self, view: &View) -> bool {
        !view.has_elapsed(self.at, self.refusal_period())
    }

    /// Whether to try again although no request asks for it, so that status recovers by itself.
    pub fn is_retry_due(self, view: &View) -> bool {
        view.has_elapsed(self.at, self.back_off(MAX_RETRY_DELAY))
    }

    /// Two seconds after the first failure, and twice as long after each further one.
    fn back_off(self, max: Duration) -> Duration {
        backoff::delay(Duration::from_secs(1), max, self.count)
    }
}
