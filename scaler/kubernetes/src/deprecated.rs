//! The former names of public items, kept so that programs written against them still compile.

#![allow(missing_docs, reason = "each deprecation note names the documented item")]

use tidegate_api::{Key, Kind};
use tidegate_scaler::ScalerHandle;

use crate::cluster_client::{ClusterClient, ClusterError};
use crate::overviews::Overviews;

#[deprecated(note = "use `ClusterClient`")]
pub type Remote = ClusterClient;

#[deprecated(note = "use `ClusterError`")]
pub type RemoteError = ClusterError;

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
