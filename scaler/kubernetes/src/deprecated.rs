//! The former names of public items, kept so that programs written against them still compile.

#![allow(missing_docs, reason = "each deprecation note names the documented item")]

use std::panic::{RefUnwindSafe, UnwindSafe};

use tidegate_api::{Key, Kind};
use tidegate_scaler::ScalerHandle;

use crate::cluster_client::{ClusterClient, ClusterError};
use crate::overviews::Overviews;

#[deprecated(note = "use `ClusterClient`")]
pub type Remote = ClusterClient;

// A re-export cannot be deprecated, but a type alias would break `use RemoteError::*`.
pub use crate::cluster_client::ClusterError as RemoteError;

impl ClusterClient {
    #[deprecated(note = "use `set_stopped`")]
    pub async fn switch(&self, kind: Kind, key: &Key, off: bool) -> Result<(), ClusterError> {
        self.set_stopped(kind, key, off).await
    }
}

impl Overviews {
    #[deprecated(note = "use `scaler_handle`")]
    pub fn link(&self) -> &ScalerHandle {
        self.scaler_handle()
    }
}

// The released type had these auto traits, which the lock around the warnings would take away.
impl UnwindSafe for Overviews {}
impl RefUnwindSafe for Overviews {}
