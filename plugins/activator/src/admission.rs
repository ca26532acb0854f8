//! The activator as an [`Admission`], which is all that a proxy needs to know of it.

use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;
use tidegate_plugin::{Admission, AdmissionPermit, AdmissionRequest, Held, Rejection};
use tidegate_proto::{Caller, EndpointId, Protocol, Timeouts};

use crate::denial::{Denial, Transfer};
use crate::gate::{Gate, Permit};
use crate::queue::AdmitOptions;

impl Admission for Gate {
    fn admit(&self, request: AdmissionRequest<'_>) -> Result<Box<dyn AdmissionPermit>, Held> {
        let transfer = request.position.and_then(|position| position.downcast::<Transfer>().ok());
        let AdmissionRequest { passive, affinity, instance, is_connection, .. } = request;
        let options = AdmitOptions { passive, affinity, instance, is_connection };
        if transfer.is_none()
            && options == AdmitOptions::default()
            && let Some(permit) = self.admit_to_shard(request.describe)
        {
            return Ok(Box::new(permit));
        }
        match Gate::admit(&self.to_arc(), transfer.map(|transfer| *transfer), options, request.describe) {
            Ok(permit) => Ok(Box::new(permit)),
            Err(waiting) => Err(held(waiting)),
        }
    }

    fn is_awake(&self) -> bool {
        Gate::is_awake(self)
    }

    fn hold_timeout(&self) -> Duration {
        Gate::hold_timeout(self)
    }
}

impl AdmissionPermit for Permit {
    fn endpoint(&self) -> &EndpointId {
        &self.slot().endpoint
    }

    fn address(&self) -> SocketAddr {
        self.slot().address
    }

    fn protocol(&self) -> Protocol {
        self.slot().protocol
    }

    fn timeouts(&self) -> Timeouts {
        self.slot().timeouts
    }

    fn on_connect(&mut self) {
        self.connected();
    }

    fn on_status(&self, status: StatusCode) {
        self.answered(status);
    }

    fn on_late_error(&self) {
        self.failed_late();
    }

    fn on_connect_failure(self: Box<Self>) -> Held {
        held(self.eject_and_requeue())
    }

    fn poll_drain_timeout(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.drain_signal.poll(cx)
    }

    fn describe_if_asked(&self, describe: &dyn Fn() -> Caller) {
        self.drain_signal.describe_if_asked(describe);
    }

    fn set_passive(&mut self, passive: bool) {
        Permit::set_passive(self, passive);
    }
}

fn held(waiting: impl Future<Output = Result<Permit, Denial>> + Send + 'static) -> Held {
    Box::pin(async move {
        match waiting.await {
            Ok(permit) => Ok(Box::new(permit) as Box<dyn AdmissionPermit>),
            Err(Denial::Refused(refusal)) => Err(Rejection::refused(refusal)),
            Err(Denial::Moved(transfer)) => Err(Rejection::reroute(Box::new(transfer))),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tidegate_plugin::{QueuePosition, Refusal};
    use tidegate_proto::{Pool, PoolId, PoolState};

    use super::*;
    use crate::Activator;
    use crate::fixtures::pool;

    fn gate(activator: &Arc<Activator>, pool: &Pool) -> Arc<Gate> {
        let gate = Gate::new(activator, PoolId::new("app"));
        gate.configure(Some(pool));
        gate
    }

    fn admit(gate: &Arc<Gate>, position: Option<QueuePosition>) -> Result<Box<dyn AdmissionPermit>, Held> {
        let mut request = AdmissionRequest::new(&Caller::default);
        request.position = position;
        Admission::admit(&**gate, request)
    }

    #[tokio::test]
    async fn a_rerouted_request_keeps_its_place_ahead_of_later_ones() {
        let activator = Activator::new();
        let [old, new] = [(); 2].map(|()| gate(&activator, &pool("", None)));
        let early = admit(&old, None).err().unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        let mut late = admit(&new, None).err().unwrap();
        old.set_routed(false);
        let position = early.await.err().unwrap().position;
        let early = admit(&new, position).err().unwrap();
        new.configure(Some(&pool("a", Some(1))));
        let permit = early.await.unwrap();
        assert_eq!(permit.endpoint().as_str(), "a");
        assert!(futures::poll!(&mut late).is_pending());
    }

    #[tokio::test]
    async fn a_connect_failure_leads_to_another_instance() {
        let gate = gate(&Activator::new(), &pool("ab", None));
        let first = admit(&gate, None).ok().unwrap();
        let failed = first.endpoint().clone();
        let second = first.on_connect_failure().await.unwrap();
        assert_ne!(*second.endpoint(), failed);
        assert_eq!(gate.occupancy(), (0, 1));
    }

    #[tokio::test]
    async fn a_refusal_is_final() {
        let gate = gate(&Activator::new(), &Pool { state: PoolState::Empty, ..pool("", None) });
        let rejection = admit(&gate, None).err().unwrap().await.err().unwrap();
        assert_eq!(rejection.refusal, Refusal::NO_ENDPOINTS);
        assert!(rejection.position.is_none());
    }
}
