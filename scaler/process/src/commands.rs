//! Commands to the running back end, which its main loop carries out between other work.

use std::sync::Arc;

use jiff::Timestamp;
use tidegate_api::{Key, Kind, Object, Rollback, Summary, keys};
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
    Refusals(oneshot::Sender<Vec<String>>),
    Edit { kind: Kind, key: Key, edit: Edit, done: oneshot::Sender<Result<(), CommandError>> },
}

pub(crate) type Edit = Box<dyn FnOnce(&mut Object) + Send>;

/// Sends commands to the running process back end.
#[derive(Clone)]
pub struct CommandSender(pub(crate) mpsc::Sender<Command>);

impl CommandSender {
    /// Every Service and Revision.
    pub async fn list(&self) -> Result<Vec<Summary>, CommandError> {
        self.request(Command::List).await
    }

    /// The errors for which the files' present contents are refused.
    pub async fn refusals(&self) -> Result<Vec<String>, CommandError> {
        self.request(Command::Refusals).await
    }

    /// Sets or removes the annotation that stops an object, and returns once that is on disk.
    pub async fn set_stopped(&self, kind: Kind, key: Key, stopped: bool) -> Result<(), CommandError> {
        self.annotate(kind, key, keys::STOPPED, stopped.then(|| "true".into())).await
    }

    /// Sets the annotation that keeps a Service awake until then, and returns once that is on disk.
    pub async fn keep_awake(&self, key: Key, until: Timestamp) -> Result<(), CommandError> {
        self.annotate(Kind::Service, key, keys::AWAKE_UNTIL, Some(until.to_string())).await
    }

    /// Returns all of a Service's traffic to the Revision `to`, and returns once that is on disk.
    pub async fn roll_back(&self, key: Key, to: String) -> Result<(), CommandError> {
        let edit = Box::new(move |object: &mut Object| {
            if let Object::Service(service) = object {
                Rollback::apply(Arc::make_mut(service), &to);
            }
        });
        self.request(|done| Command::Edit { kind: Kind::Service, key, edit, done }).await?
    }

    async fn annotate(
        &self,
        kind: Kind,
        key: Key,
        annotation: &'static str,
        value: Option<String>,
    ) -> Result<(), CommandError> {
        let edit = Box::new(move |object: &mut Object| {
            let annotations = object.meta_mut().annotations.get_or_insert_default();
            match value {
                Some(value) => annotations.insert(annotation.into(), value),
                None => annotations.remove(annotation),
            };
        });
        self.request(|done| Command::Edit { kind, key, edit, done }).await?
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
