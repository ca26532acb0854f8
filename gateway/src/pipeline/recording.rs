//! Records a request that has ended: in the metrics, its trace and the access log.

use tidegate_plugin::Refusal;
use tidegate_proto::{PoolLabels, Unusable};

use super::exchange::Exchange;
use crate::host::host_name;
use crate::telemetry::{self, RequestRecord, Trace};

impl Exchange<'_> {
    pub(super) fn record(&self, mut trace: Option<Box<Trace>>) {
        let forwarded_after = self.forwarded.map(|forwarded| forwarded - self.arrived);
        let owner = self.rules.matched.as_ref().map(|rule| &*rule.owner);
        let record = RequestRecord {
            request: &self.request,
            path: self.original_uri.as_deref().unwrap_or(self.request.uri()).path(),
            id: self.id.to_str().unwrap_or_default(),
            origin: &self.state.context.origin,
            outcome: &self.outcome,
            route: owner.map(|owner| &owner.route),
            pod: self.pod.as_deref(),
            held_for: self.was_held.then(|| forwarded_after.unwrap_or(self.outcome.duration)),
            forwarded_after,
        };
        self.with_metrics(|metrics| {
            metrics.count_request(&record);
            if let Some(trace) = &mut trace {
                trace.end(&record, &metrics.labels);
            }
            if self.is_logged {
                telemetry::log_request(&record, &metrics.labels, self.state.extensions.get());
            }
        });

        let routes = &self.pipeline.metrics.routes;
        let host = owner
            .and_then(|owner| owner.host_for(|| host_name(self.request.authority().unwrap_or_default())));
        routes.count_request(host.map_or(&routes.unmatched, |host| host), &self.outcome);
        if !self.has_reached_instance && self.forwarded.is_none() && self.outcome.reason.is_some() {
            self.count_refusal();
        }
    }

    /// Counts an answer of the gateway's own for the app that would have had the request, if one was chosen, or is
    /// stopped or blocked.
    #[cold]
    fn count_refusal(&self) {
        let of_pool = self.pool().and_then(|pool| Some(pool.metrics.load().as_ref()?.labels.clone()));
        let of_stop = || {
            let stop = self.rules.serving()?.source.stop.as_ref()?;
            Some(PoolLabels {
                namespace: stop.namespace.clone(),
                service: stop.name.clone(),
                revision: String::new(),
            })
        };
        let of_blocked = || {
            let is_blocked = self.outcome.reason == Some(Refusal::unusable(Unusable::Blocked).reason);
            let metrics = self.rules.serving().filter(|_| is_blocked)?.pools.first()?.metrics.load_full()?;
            Some(PoolLabels { revision: String::new(), ..metrics.labels.clone() })
        };
        let was_queued = (self.was_held || self.outcome.reason == Some(Refusal::QUEUE_FULL.reason))
            && !self.state.context.passive;
        if let Some(app) = of_pool.or_else(of_stop).or_else(of_blocked) {
            self.pipeline.metrics.routes.count_refusal(app, &self.outcome, was_queued);
        }
    }
}
