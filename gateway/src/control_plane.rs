//! Applies the scaler's updates to the router, the listeners and the activator, and reads metrics back from them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use tidegate_activator::Activator;
use tidegate_proto::{GatewaySettings, Inspection, InspectionResult, Update};

use crate::inspect::Inspector;
use crate::listener::ListenerState;
use crate::router::{ConfigStore, LiveConfig};
use crate::telemetry::Metrics;

pub(crate) struct ControlPlane {
    pub(crate) activator: Arc<Activator>,
    pub(crate) config: Arc<LiveConfig>,
    pub(crate) listeners: Arc<ListenerState>,
    pub(crate) metrics: Arc<Metrics>,
    /// Requests never take this lock.
    pub(crate) store: Mutex<ConfigStore>,
    /// The port that redirects to HTTPS name, where the settings name none.
    pub(crate) default_https_port: Option<u16>,
}

struct GatewayCollector {
    control_plane: Weak<ControlPlane>,
    metrics: Arc<Metrics>,
}

impl ControlPlane {
    pub(crate) fn apply(&self, mut update: Update) {
        self.config.update_pages(std::mem::take(&mut update.pages), update.complete);
        if let Some(settings) = update.settings.take() {
            self.apply_settings(settings);
        }
        self.listeners.certificates.apply(&update);
        self.activator
            .renew_slots(update.slots_until, || self.store.lock().apply(update, &self.config.table));

        if let Some(job) = self.store.lock().take_background_job() {
            tokio::task::spawn_blocking(job);
        }
        self.listeners.set_ports(&self.config.table.load().ports);
        self.config.set_ready();
        self.listeners.set_configured();
    }

    pub(crate) fn inspect(&self, question: &Inspection) -> InspectionResult {
        let inspector = Inspector {
            store: &self.store.lock(),
            table: &self.config.table.load(),
            certificates: &self.listeners.certificates,
            config: &self.config,
        };
        inspector.answer(question)
    }

    /// Adds the gateway to the default registry, which has room for one.
    pub(crate) fn export_metrics(self: &Arc<Self>) {
        let collector =
            GatewayCollector { control_plane: Arc::downgrade(self), metrics: self.metrics.clone() };
        if let Err(error) = prometheus::register(Box::new(collector)) {
            tracing::warn!(%error, "this gateway's metrics are not exported");
        }
    }

    fn apply_settings(&self, mut settings: GatewaySettings) {
        settings.edge.https_port = settings.edge.https_port.or(self.default_https_port);
        self.activator.set_max_held(settings.max_held_total);
        self.listeners.set_edge_settings(settings.edge.clone());
        let mut plugins = Vec::new();
        if settings.edge.compression {
            let spec = tidegate_builtin::compression_with(&settings.edge.compression_encodings);
            plugins.push(self.store.lock().build_gateway_plugin(&spec));
        }
        self.store.lock().services().set_gateway_addresses(std::mem::take(&mut settings.gateway_addresses));
        self.config.update_settings(settings, plugins);
    }
}

impl Collector for GatewayCollector {
    /// Prometheus tells collectors apart by these, so one is enough.
    fn desc(&self) -> Vec<&Desc> {
        self.metrics.open_connections.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Some(control_plane) = self.control_plane.upgrade() else { return Vec::new() };
        let (routes, pools) = {
            let store = control_plane.store.lock();
            (store.route_count(), store.pools())
        };
        let mut families = self.metrics.collect(routes, control_plane.listeners.certificates.expiries());
        families.extend(pools.iter().flat_map(|pool| pool.collect_metrics()));
        families
    }
}
