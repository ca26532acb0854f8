//! The former names of public items, kept so that programs written against them still compile.

#![allow(missing_docs, reason = "each deprecation note names the documented item")]

use tidegate_api::{Key, Kind};

use crate::backend::ProcessBackend;
use crate::commands::{CommandError, CommandSender};
use crate::status_log::GatewayPorts;

#[deprecated(note = "use `ProcessBackend`")]
pub type Local = ProcessBackend;

#[deprecated(note = "use `GatewayPorts`")]
pub type Ports = GatewayPorts;

#[deprecated(note = "use `CommandSender`")]
pub type Remote = CommandSender;

// A re-export cannot be deprecated, but a type alias would break `use RemoteError::*`.
pub use crate::commands::CommandError as RemoteError;

impl CommandSender {
    #[deprecated(note = "use `set_stopped`")]
    pub async fn switch(&self, kind: Kind, key: Key, off: bool) -> Result<(), CommandError> {
        self.set_stopped(kind, key, off).await
    }
}

impl ProcessBackend {
    #[deprecated(note = "use `command_sender`")]
    pub fn remote(&self) -> CommandSender {
        self.command_sender()
    }
}
