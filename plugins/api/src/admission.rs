//! How a request gets an instance. The activator implements these traits.

use std::any::Any;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;
use tidegate_proto::{Caller, EndpointId, Protocol, Timeouts};

use crate::decision::BoxFuture;
use crate::refusal::Refusal;

/// A request that waits for a slot. Dropping it takes the request out of the queue.
pub type Held = BoxFuture<Result<Box<dyn AdmissionPermit>, Rejection>>;

/// A request's place in a queue, which only the [`Admission`] that issued it can read.
pub type QueuePosition = Box<dyn Any + Send + Sync>;

/// Admits requests to the instances of one pool.
pub trait Admission: Send + Sync {
    /// Returns a permit if a slot is free. Otherwise the request is held or, if the future is ready at once, refused.
    fn admit(&self, request: AdmissionRequest<'_>) -> Result<Box<dyn AdmissionPermit>, Held>;

    /// Whether some instance takes new requests, however busy it is.
    fn is_awake(&self) -> bool;

    /// How long a request may wait for an instance.
    fn hold_timeout(&self) -> Duration {
        Duration::ZERO
    }
}

/// What an [`Admission`] knows about a request.
#[non_exhaustive]
pub struct AdmissionRequest<'a> {
    /// It neither wakes the pool nor counts as its load.
    pub passive: bool,
    /// Requests with the same value go to the same instance while that has room.
    pub affinity: Option<u32>,
    /// The fingerprint of the instance that gets it while that has room, whatever its affinity.
    pub instance: Option<u32>,
    /// It is a whole TCP connection.
    pub is_connection: bool,
    /// The place that it had in another pool's queue.
    pub position: Option<QueuePosition>,
    /// Describes the request. It is called only for the few that are sampled.
    pub describe: &'a dyn Fn() -> Caller,
}

impl<'a> AdmissionRequest<'a> {
    /// A new request that counts as load and may go to any instance.
    pub fn new(describe: &'a dyn Fn() -> Caller) -> Self {
        Self {
            passive: false,
            affinity: None,
            instance: None,
            is_connection: false,
            position: None,
            describe,
        }
    }
}

/// A request's slot on an instance. Dropping it frees the slot.
pub trait AdmissionPermit: Send + Sync {
    /// The instance's identity.
    fn endpoint(&self) -> &EndpointId;

    /// Where the instance listens.
    fn address(&self) -> SocketAddr;

    /// What the instance speaks.
    fn protocol(&self) -> Protocol;

    /// The pool's limits on the request.
    fn timeouts(&self) -> Timeouts;

    /// Notes that the request has connected to the instance.
    fn on_connect(&mut self);

    /// Counts the response's status towards the pool's error rate.
    fn on_status(&self, status: StatusCode);

    /// Counts a response as an error although its status was none, as when a gRPC call fails in its trailers.
    fn on_late_error(&self) {}

    /// Ejects the instance, which could not be reached, and holds the request again at the front of the queue.
    fn on_connect_failure(self: Box<Self>) -> Held;

    /// Ready once the instance's time to drain is over, and the request must end.
    fn poll_drain_timeout(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// Calls `describe` if the request has run for so long that `tidegate why` wants to name it. Call this after each
    /// [`Self::poll_drain_timeout`], whose waker is woken for it.
    fn describe_if_asked(&self, _describe: &dyn Fn() -> Caller) {}

    /// Stops counting a TCP connection as load, or counts it again. It keeps its slot, but a drain does not wait for it.
    fn set_passive(&mut self, _passive: bool) {}
}

/// Why a request got no permit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rejection {
    /// What the client is told, unless the request is routed again.
    pub refusal: Refusal,
    /// Set if no rule leads to the pool any more. The request should then be routed again, and keep this place.
    pub position: Option<QueuePosition>,
}

impl Rejection {
    /// The request is refused for good.
    pub fn refused(refusal: Refusal) -> Self {
        Self { refusal, position: None }
    }

    /// The request should be routed again.
    pub fn reroute(position: QueuePosition) -> Self {
        Self { refusal: Refusal::NO_BACKEND, position: Some(position) }
    }
}
