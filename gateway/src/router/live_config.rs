//! The state that the workers read and the scaler's updates write.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::HeaderValue;
use parking_lot::Mutex;
use tidegate_activator::Activator;
use tidegate_proto::{EdgeSettings, GatewaySettings, OwnPort, Page, PageId, Update};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::listener::certificates::Certificates;
use crate::router::config_store::ConfigStore;
use crate::router::table::Table;
use crate::telemetry::traces::Exporter;

/// The ports open just before the first table comes, and a client in between should not fail.
const FIRST_TABLE: Duration = Duration::from_secs(3);

pub(crate) struct Shared {
    pub(crate) table: ArcSwap<Table>,
    pub(crate) settings: ArcSwap<Settings>,
    pub(crate) activator: Arc<Activator>,
    pub(crate) certificates: Arc<Certificates>,
    /// For redirects, where the settings name none.
    pub(crate) https_port: OnceLock<u16>,
    /// The ports that Gateways ask for.
    pub(crate) ports: watch::Sender<Arc<BTreeMap<u16, OwnPort>>>,
    /// Requests never lock this.
    pub(crate) directory: Mutex<ConfigStore>,
    pages: ArcSwap<HashMap<PageId, Arc<Page>>>,
    ready: AtomicBool,
    became_ready: CancellationToken,
    keep_alive: AtomicBool,
}

/// The scaler's settings, ready for use.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) edge: EdgeSettings,
    pub(crate) access_log: bool,
    pub(crate) hsts: Option<HeaderValue>,
    pub(crate) traces: Option<Arc<Exporter>>,
}

impl Settings {
    fn new(GatewaySettings { access_log, edge, tracing, .. }: GatewaySettings) -> Self {
        let subdomains = if edge.hsts_include_subdomains { "; includeSubDomains" } else { "" };
        let hsts = format!("max-age={}{subdomains}", edge.hsts_max_age)
            .parse()
            .ok()
            .filter(|_| edge.hsts_max_age > 0);
        Self { edge, access_log, hsts, traces: tracing.and_then(Exporter::start) }
    }
}

impl Shared {
    pub(crate) fn new() -> Self {
        let activator = Activator::new();
        Self {
            table: ArcSwap::default(),
            settings: ArcSwap::default(),
            certificates: Arc::default(),
            https_port: OnceLock::new(),
            ports: watch::Sender::default(),
            directory: Mutex::new(ConfigStore::new(activator.clone())),
            activator,
            pages: ArcSwap::default(),
            ready: AtomicBool::new(false),
            became_ready: CancellationToken::new(),
            keep_alive: AtomicBool::new(true),
        }
    }

    pub(crate) fn apply(&self, mut update: Update) {
        if update.complete || !update.pages.is_empty() {
            let mut pages = if update.complete { HashMap::new() } else { HashMap::clone(&self.pages.load()) };
            for (id, page) in std::mem::take(&mut update.pages) {
                match page {
                    Some(page) => pages.insert(id, Arc::new(page)),
                    None => pages.remove(&id),
                };
            }
            self.pages.store(Arc::new(pages));
        }
        if let Some(mut settings) = update.settings.take() {
            settings.edge.https_port = settings.edge.https_port.or(self.https_port.get().copied());
            self.activator.set_max_held(settings.max_held_total);
            self.settings.store(Arc::new(Settings::new(settings)));
        }
        self.certificates.apply(&update);
        self.activator.renew_slots(update.slots_until, || self.directory.lock().apply(update, &self.table));
        let patterns = self.directory.lock().take_new_patterns();
        if !patterns.is_empty() {
            // A request that comes first compiles those that it needs itself.
            tokio::task::spawn_blocking(move || {
                for pattern in patterns {
                    pattern.get();
                }
            });
        }
        let ports = self.table.load().ports.clone();
        self.ports.send_if_modified(|old| !Arc::ptr_eq(&std::mem::replace(old, ports.clone()), &ports));
        self.ready.store(true, Release);
        self.became_ready.cancel();
    }

    pub(crate) fn page(&self, id: &PageId) -> Option<Arc<Page>> {
        self.pages.load().get(id).cloned()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ready.load(Acquire)
    }

    pub(crate) async fn await_first_table(&self) {
        if !self.is_ready() {
            Box::pin(tokio::time::timeout(FIRST_TABLE, self.became_ready.cancelled())).await.ok();
        }
    }

    pub(crate) fn allows_keep_alive(&self) -> bool {
        self.keep_alive.load(Relaxed)
    }

    pub(crate) fn end_keep_alive(&self) {
        self.keep_alive.store(false, Relaxed);
    }
}
