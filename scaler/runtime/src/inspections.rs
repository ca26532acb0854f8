//! The queries for routes that wait for the gateway's answer.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use jiff::Timestamp;
use tidegate_core::Engine;
use tidegate_core::overview::{RouteQuery, Routes};
use tidegate_proto::{InspectionResult, Update};
use tokio::sync::oneshot;

use crate::metrics::METRICS;

#[derive(Debug, Default)]
pub(crate) struct Inspections {
    last_id: u64,
    /// The wrapper keeps the public `Scaler` unwind-safe, as it was released.
    open: AssertUnwindSafe<BTreeMap<u64, (RouteQuery, oneshot::Sender<Routes>)>>,
}

impl Inspections {
    /// Returns the message for the gateway.
    pub fn ask(&mut self, engine: &Engine, query: RouteQuery, reply: oneshot::Sender<Routes>) -> Update {
        // A question is never answered if the connection breaks, and its caller gives up after a while.
        self.open.retain(|_, (_, reply)| !reply.is_closed());
        self.last_id += 1;
        let mut inspection = engine.inspection(&query);
        inspection.id = self.last_id;
        self.open.insert(self.last_id, (query, reply));
        Update { inspection: Some(Box::new(inspection)), ..Update::default() }
    }

    pub fn on_answer(&mut self, engine: &Engine, answer: InspectionResult, now: Timestamp) {
        let Some((query, reply)) = self.open.remove(&answer.id) else { return };
        // The routes only inform, so a panic while describing them must not take the scaler down.
        match catch_unwind(AssertUnwindSafe(|| engine.routes(&query, answer, now))) {
            Ok(routes) => drop(reply.send(routes)),
            Err(_) => METRICS.panics.inc(),
        }
    }
}
