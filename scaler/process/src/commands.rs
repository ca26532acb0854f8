//! Commands to the running back end, which its main loop carries out between other work.

use jiff::Timestamp;
use tidegate_api::{Key, Kind, Summary, keys};
use tokio::sync::{mpsc, oneshot};

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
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
    Annotate {
        kind: Kind,
        key: Key,
        annotation: &'static str,
        value: Option<String>,
        done: oneshot::Sender<Result<(), CommandError>>,
    },
}

/// Sends commands to the running process back end.
#[derive(Clone)]
pub struct CommandSender(pub(crate) mpsc::Sender<Command>);

impl CommandSender {
    /// Every Service and Revision.
    pub async fn list(&self) -> Result<Vec<Summary>, CommandError> {
        self.request(Command::List).await
    }

    /// Sets or removes the annotation that stops an object, and returns once that is on disk.
    pub async fn set_stopped(&self, kind: Kind, key: Key, stopped: bool) -> Result<(), CommandError> {
        let (annotation, value) = (keys::STOPPED, stopped.then(|| "true".into()));
        self.request(|done| Command::Annotate { kind, key, annotation, value, done }).await?
    }

    /// Sets the annotation that keeps a Service awake until then, and returns once that is on disk.
    pub async fn keep_awake(&self, key: Key, until: Timestamp) -> Result<(), CommandError> {
        let (annotation, value) = (keys::AWAKE_UNTIL, Some(until.to_string()));
        self.request(|done| Command::Annotate { kind: Kind::Service, key, annotation, value, done }).await?
    }

    async fn request<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, CommandError> {
        let (reply, answer) = oneshot::channel();
        self.0.send(command(reply)).await.map_err(|_| CommandError::Ended)?;
        answer.await.map_err(|_| CommandError::Ended)
    }
}
