//! Problems with the installation itself. Each is shown as a gauge, an Event and a line in `tidegate status`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use prometheus::{IntGauge, register_int_gauge};
use tokio::sync::mpsc;

use crate::events::Publisher;

static SETTINGS_REFUSED: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("tidegate_settings_refused", "Whether the ConfigMap of the settings is not applied.")
});
static WEBHOOK_UNREACHABLE: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("tidegate_webhook_unreachable", "Whether the API server cannot call the webhook.")
});

/// What can be wrong. The name is the reason of its Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    SettingsRefused,
    WebhookUnreachable,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Warning {
    /// The object that gets the Event.
    pub about: ObjectReference,
    /// For `tidegate status`. Any user can read it, so it quotes no value of a setting.
    pub summary: String,
    /// For the Event and the log.
    pub detail: String,
}

/// The warnings that are active on this scaler.
#[derive(Clone)]
pub(crate) struct Warnings {
    active: Arc<Mutex<BTreeMap<Reason, Warning>>>,
    events: mpsc::UnboundedSender<(Reason, Warning)>,
}

impl Warnings {
    /// Also returns the task that publishes the Events. Every scaler runs it, because without valid settings no
    /// leader is elected.
    pub fn new(mut publisher: Publisher) -> (Self, impl Future<Output = ()>) {
        let (events, mut pending) = mpsc::unbounded_channel::<(Reason, Warning)>();
        let publish = async move {
            while let Some((reason, Warning { about, detail, .. })) = pending.recv().await {
                publisher.publish(&about, true, format!("{reason:?}"), detail).await;
            }
        };
        for gauge in [&SETTINGS_REFUSED, &WEBHOOK_UNREACHABLE] {
            LazyLock::force(gauge);
        }
        (Self { active: Arc::default(), events }, publish)
    }

    /// Raises a warning, unless the very same one is raised already.
    pub fn raise(&self, reason: Reason, warning: Warning) {
        reason.gauge().set(1);
        if self.active.lock().insert(reason, warning.clone()).as_ref() != Some(&warning) {
            tracing::error!(?reason, "{}", warning.detail);
            let _ = self.events.send((reason, warning));
        }
    }

    pub fn clear(&self, reason: Reason) {
        reason.gauge().set(0);
        if self.active.lock().remove(&reason).is_some() {
            tracing::info!(?reason, "the fault is mended");
        }
    }

    pub fn summaries(&self) -> Vec<String> {
        self.active.lock().values().map(|warning| warning.summary.clone()).collect()
    }
}

impl Reason {
    fn gauge(self) -> &'static IntGauge {
        match self {
            Self::SettingsRefused => &SETTINGS_REFUSED,
            Self::WebhookUnreachable => &WEBHOOK_UNREACHABLE,
        }
    }
}

fn gauge(name: &str, help: &str) -> IntGauge {
    register_int_gauge!(name, help).expect("the names are constant, valid and distinct")
}
