//! Publishes Kubernetes Events, and logs and publishes the engine's events.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event as KubeEvent, EventType, Recorder, Reporter};
use tidegate_core::Event;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;
/// While more events than this are waiting, they are only logged.
const MAX_BACKLOG: usize = 1000;
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);
/// A message that comes again within this time only raises the count of its Event.
const SERIES_TIMEOUT: Duration = Duration::from_mins(6);

/// Gives each distinct message an Event of its own.
pub(crate) struct Publisher {
    client: Client,
    reporter: Reporter,
    /// One recorder for each recent message, with the time of its last use. A `Recorder` merges all Events with the
    /// same object and reason into one series, so a shared one would show only the first message.
    recorders: HashMap<String, (Recorder, Instant)>,
}

impl Publisher {
    pub fn new(client: Client, pod: String) -> Self {
        let reporter = Reporter { controller: "tidegate".into(), instance: Some(pod) };
        Self { client, reporter, recorders: HashMap::new() }
    }

    pub async fn publish(
        &mut self,
        about: &ObjectReference,
        warning: bool,
        reason: String,
        mut message: String,
    ) {
        message.truncate(message.floor_char_boundary(MAX_NOTE_BYTES));
        let now = Instant::now();
        self.recorders.retain(|_, (_, last_used)| now - *last_used < SERIES_TIMEOUT);
        let (recorder, last_used) = self
            .recorders
            .entry(message.clone())
            .or_insert_with(|| (Recorder::new(self.client.clone(), self.reporter.clone()), now));
        *last_used = now;

        let type_ = if warning { EventType::Warning } else { EventType::Normal };
        let event =
            KubeEvent { type_, reason, note: Some(message), action: "Reconcile".into(), secondary: None };
        if let Ok(Err(error)) = timeout(PUBLISH_TIMEOUT, recorder.publish(&event, about)).await {
            tracing::debug!(%error, "could not publish an Event");
        }
    }
}

/// Logs and publishes the engine's events. It sends one at a time, so that Events never crowd out more important
/// writes.
pub(crate) async fn publish(client: Client, pod: String, mut notices: mpsc::UnboundedReceiver<Event>) {
    let mut publisher = Publisher::new(client, pod);
    while let Some(Event { about, warning, reason, message }) = notices.recv().await {
        let (kind, object) = (about.kind(), about.key());
        if warning {
            tracing::warn!(%kind, %object, reason, detail = message);
        } else {
            tracing::info!(%kind, %object, reason, detail = message);
        }
        if notices.len() > MAX_BACKLOG {
            continue;
        }
        let reference = ObjectReference {
            api_version: Some(kind.api_version().into()),
            kind: Some(kind.name().into()),
            namespace: about.meta().namespace.clone(),
            name: about.meta().name.clone(),
            uid: about.meta().uid.clone(),
            ..ObjectReference::default()
        };
        publisher.publish(&reference, warning, reason, message).await;
    }
}
