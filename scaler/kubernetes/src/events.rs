//! The engine's notices, as Kubernetes Events and in the log.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tidegate_core::Notice;
use tokio::sync::mpsc;
use tokio::time::timeout;

/// The API server refuses a longer note.
const LONGEST_NOTE: usize = 1024;
/// With more than this waiting, notices go to the log alone.
const BACKLOG: usize = 1000;
const PUBLISHING_TAKES: Duration = Duration::from_secs(5);

/// One at a time, so that Events never crowd out writes that matter.
pub(crate) async fn publish(client: Client, pod: String, mut notices: mpsc::UnboundedReceiver<Notice>) {
    let recorder = Recorder::new(client, Reporter { controller: "tidegate".into(), instance: Some(pod) });
    while let Some(Notice { about, warning, reason, mut message }) = notices.recv().await {
        let (kind, object) = (about.kind(), about.key());
        if warning {
            tracing::warn!(%kind, %object, reason, detail = message);
        } else {
            tracing::info!(%kind, %object, reason, detail = message);
        }
        if notices.len() > BACKLOG {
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
        message.truncate(message.floor_char_boundary(LONGEST_NOTE));
        let type_ = if warning { EventType::Warning } else { EventType::Normal };
        let event = Event { type_, reason, note: Some(message), action: "Reconcile".into(), secondary: None };
        if let Ok(Err(error)) = timeout(PUBLISHING_TAKES, recorder.publish(&event, &reference)).await {
            tracing::debug!(%error, "could not publish an Event");
        }
    }
}
