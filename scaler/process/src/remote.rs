//! Commands to the running back end, which its main loop carries out between other work.

use tidegate_api::{Key, Kind, Summary};
use tokio::sync::{mpsc, oneshot};

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// The object does not exist.
    #[error("there is no {0} {1}")]
    NotFound(Kind, Key),
    /// The state folder cannot be written.
    #[error("it has taken effect, but would not outlast a restart: the state cannot be saved; see the log")]
    NotSaved,
    /// The loop has ended.
    #[error("Tidegate is shutting down")]
    Ended,
}

pub(crate) enum Command {
    List(oneshot::Sender<Vec<Summary>>),
    Switch { kind: Kind, key: Key, off: bool, done: oneshot::Sender<Result<(), RemoteError>> },
}

/// Sends commands to the running process back end.
#[derive(Clone)]
pub struct Remote(pub(crate) mpsc::Sender<Command>);

impl Remote {
    /// Every Service and Revision.
    pub async fn list(&self) -> Result<Vec<Summary>, RemoteError> {
        self.ask(Command::List).await
    }

    /// Sets or removes the annotation that stops an object, and returns once that is on disk.
    pub async fn switch(&self, kind: Kind, key: Key, off: bool) -> Result<(), RemoteError> {
        self.ask(|done| Command::Switch { kind, key, off, done }).await?
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T, RemoteError> {
        let (reply, answer) = oneshot::channel();
        self.0.send(command(reply)).await.map_err(|_| RemoteError::Ended)?;
        answer.await.map_err(|_| RemoteError::Ended)
    }
}
