//! The former names of public items, kept so that programs written against them still compile.

#![allow(missing_docs, reason = "each deprecation note names the documented item")]

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Probe};
use tidegate_core::overview::{Overview, Query};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::connections::{ConnectionError, ScalerHandle};
use crate::prober::{Ports, ProbeInterval, Timing};
use crate::runner::{BackendChannels, Scaler};

#[deprecated(note = "use `BackendChannels`")]
pub type Backend = BackendChannels;

#[deprecated(note = "use `ScalerHandle`")]
pub type Link = ScalerHandle;

// A re-export cannot be deprecated, but a type alias would break `use LinkError::*`.
pub use crate::connections::ConnectionError as LinkError;

#[deprecated(note = "use `ProbeInterval`")]
pub type Pace = ProbeInterval;

impl Ports {
    #[deprecated(note = "use `from_container`")]
    pub fn of(serving: &Container) -> Self {
        Self::from_container(serving)
    }
}

impl ProbeInterval {
    #[deprecated(note = "use `next_delay`")]
    pub fn pause(&self) -> Duration {
        self.next_delay()
    }
}

impl Scaler {
    #[deprecated(note = "use `handle`")]
    pub fn link(&self) -> ScalerHandle {
        self.handle()
    }
}

impl ScalerHandle {
    #[deprecated(note = "use `serve_gateway`")]
    pub async fn serve(&self, gateway: impl AsyncRead + AsyncWrite) {
        self.serve_gateway(gateway).await;
    }

    #[deprecated(note = "use `follow_leader`")]
    pub async fn follow(&self, leader: impl AsyncRead + AsyncWrite) -> Result<(), ConnectionError> {
        self.follow_leader(leader).await
    }

    #[deprecated(note = "use `serve_follower`")]
    pub async fn lead(&self, follower: impl AsyncRead + AsyncWrite) -> Result<(), ConnectionError> {
        self.serve_follower(follower).await
    }

    #[deprecated(note = "use `ask_leader`")]
    pub async fn ask(
        leader: impl AsyncRead + AsyncWrite,
        query: Query,
    ) -> Result<Option<Overview>, ConnectionError> {
        Self::ask_leader(leader, query).await
    }
}

impl Timing {
    #[deprecated(note = "use `from_probe`")]
    pub fn of(probe: &Probe) -> Self {
        Self::from_probe(probe)
    }
}
