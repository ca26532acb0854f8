//! The names that released items had.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::control_client::ScalerError;
use crate::gateway::Gateway;

// A re-export cannot be deprecated, but a type alias would break `use FollowError::*`.
pub use crate::control_client::ScalerError as FollowError;

impl Gateway {
    #[deprecated(note = "use `sync_with_scaler`")]
    #[doc(hidden)]
    pub async fn follow(&self, stream: impl AsyncRead + AsyncWrite) -> Result<(), ScalerError> {
        self.sync_with_scaler(stream).await
    }
}
