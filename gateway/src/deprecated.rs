//! The names that released items had.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::control_client::ScalerError;
use crate::gateway::Gateway;

#[deprecated(note = "use `ScalerError`")]
#[doc(hidden)]
pub type FollowError = ScalerError;

impl Gateway {
    #[deprecated(note = "use `sync_with_scaler`")]
    #[doc(hidden)]
    pub async fn follow(&self, stream: impl AsyncRead + AsyncWrite) -> Result<(), ScalerError> {
        self.sync_with_scaler(stream).await
    }
}
