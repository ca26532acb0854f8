//! Checks that a request ends once, and that `containerConcurrency` is a hard limit.

use tidegate_proto::EndpointId;

use super::Check;
use crate::{Outcome, RequestId, World};

impl World {
    /// This request is about to reach this pod.
    pub(crate) fn check_forwarding(&mut self, id: RequestId, endpoint: &EndpointId) {
        self.checks.stats.forwarded += 1;
        if let Some(outcome) = self.requests[id].outcome {
            self.violate(
                Check::RequestEndsOnce,
                format!("request {id} is forwarded after it ended as {outcome:?}"),
            );
        }
        if self.requests[id].forwarded.is_some() {
            self.violate(Check::RequestEndsOnce, format!("request {id} is forwarded twice"));
        }
        self.check_turn(id, &self.cluster.pods[endpoint].record.revision.clone());
        let pod = &self.cluster.pods[endpoint];
        let Some(limit) = pod.limit else { return };
        let counted = pod.running.iter().filter(|request| !self.checks.excused.contains(request)).count();
        if counted >= limit as usize {
            let detail =
                format!("request {id} joins {:?} on {endpoint}, whose limit is {limit}", pod.running);
            self.violate(Check::HardLimit, detail);
        } else if pod.running.len() >= limit as usize {
            self.checks.stats.unseen_gateways += 1;
        }
        self.check_for_starvation(id);
    }

    pub(crate) fn check_ending(&mut self, id: RequestId, outcome: Outcome) {
        if let Some(first) = self.requests[id].outcome {
            self.violate(
                Check::RequestEndsOnce,
                format!("request {id} ends as {first:?} and as {outcome:?}"),
            );
        }
        if self.checks.calm && !matches!(outcome, Outcome::Served | Outcome::Left) {
            self.violate(Check::EveryRequestIsServed, format!("request {id} ends as {outcome:?}"));
        }
    }
}
