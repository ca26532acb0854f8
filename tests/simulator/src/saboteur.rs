//! Disables one of the product's safeguards from outside, to show that a check notices.

use tidegate_core::{Action, Observation, PeerReport};
use tidegate_proto::{Report, Update};

/// Tampers with what the parts tell each other. By default it does nothing.
pub trait Saboteur {
    /// Changes an observation on its way to an engine.
    fn observation(&mut self, _: &mut Observation) {}

    /// Changes a report on its way from a gateway to its scaler.
    fn report(&mut self, _: &mut Report) {}

    /// Changes an update on its way from a scaler to its gateway.
    fn update(&mut self, _: &mut Update) {}

    /// Changes a report on its way to the leader.
    fn peer_report(&mut self, report: &mut PeerReport) {
        #[expect(deprecated, reason = "a saboteur may still override the earlier name")]
        self.bulletin(report);
    }

    /// The earlier name of [`Self::peer_report`].
    #[deprecated(note = "use `peer_report`")]
    fn bulletin(&mut self, _: &mut PeerReport) {}

    /// Changes a write on its way to the API server, which treats a write without a version as unconditional.
    fn action(&mut self, _: &mut Action) {}

    /// Whether a gateway misses that the client of a held request has left.
    fn hides_departures(&self) -> bool {
        false
    }

    /// Whether a gateway sends a request again when its app drops it.
    fn resends(&self) -> bool {
        false
    }
}

pub(crate) struct NoSabotage;

impl Saboteur for NoSabotage {}
