//! What drivers ask the engine on behalf of people. No decision depends on any of it.

use jiff::Timestamp;
use tidegate_proto::{Inspection, InspectionResult};

use super::engine::Engine;
use super::leader::LeaderState;
use crate::overview::{self, DayHistory, Overview, Query, RouteQuery, Routes};

impl Engine {
    /// What every app is doing, and why. Returns `None` unless this scaler is the leader.
    pub fn overview(&self, query: &Query, now: Timestamp) -> Option<Overview> {
        Some(self.lease_holder()?.overview(&self.store, self.translator.routes(), query, now))
    }

    /// What this scaler's gateway must be asked for [`Self::routes`].
    pub fn inspection(&self, query: &RouteQuery) -> Inspection {
        overview::inspection(&self.store, query)
    }

    /// The routes that the gateway has listed in `answer`. Any scaler can tell.
    pub fn routes(&self, query: &RouteQuery, answer: InspectionResult, now: Timestamp) -> Routes {
        overview::routes(&self.store, self.lease_holder().map(LeaderState::route_data), query, answer, now)
    }

    /// The history to store for the next leader. It is `None` unless this scaler leads, and has restored its history.
    pub fn history(&self) -> Option<&DayHistory> {
        self.lease_holder()?.history()
    }

    /// Gives the leader what earlier ones have stored. Only the first call in each term has an effect.
    pub fn restore_history(&mut self, stored: DayHistory, now: Timestamp) {
        if let Some(leader) = &mut self.leader {
            leader.restore_history(stored, now);
        }
    }

    fn lease_holder(&self) -> Option<&LeaderState> {
        self.leader.as_ref().filter(|leader| leader.holds_lease())
    }
}
