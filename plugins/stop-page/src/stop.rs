//! The plugin that keeps requests away from a stopped app.

use tidegate_plugin::{Context, Plugin, Refusal, RequestHeader, RequestState};
use tidegate_proto::Rule;

/// Refuses every request, before it can count as load.
#[derive(Debug)]
pub struct StopPage(Refusal);

impl StopPage {
    /// The rule's stop, if it is stopped.
    pub fn for_rule(rule: &Rule) -> Option<Self> {
        rule.stop.as_ref().map(|stop| Self(Refusal::stopped(stop)))
    }
}

impl Plugin for StopPage {
    fn on_request(&self, _request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        Err(self.0.clone())
    }

    fn on_connection(&self, _state: &mut RequestState) -> Result<(), Refusal> {
        Err(self.0.clone())
    }
}
