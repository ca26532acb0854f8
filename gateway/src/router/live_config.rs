//! The configuration that requests read. An update replaces each part whole, so reading takes no lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use http::HeaderValue;
use tidegate_plugin::Plugin;
use tidegate_proto::{EdgeSettings, GatewaySettings, Page, PageId, Tracing};

use super::table::Table;
use crate::telemetry::Tracer;

#[derive(Default)]
pub(crate) struct LiveConfig {
    pub(crate) table: ArcSwap<Table>,
    pub(crate) settings: ArcSwap<Settings>,
    pages: ArcSwap<HashMap<PageId, Arc<Page>>>,
    is_ready: AtomicBool,
}

/// The scaler's settings, ready for use.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) edge: EdgeSettings,
    pub(crate) access_log: bool,
    pub(crate) hsts: Option<HeaderValue>,
    /// Plugins whose `response_body` hook runs on every route, after the route's own.
    pub(crate) plugins: Vec<Box<dyn Plugin>>,
    pub(crate) tracer: Option<Arc<Tracer>>,
    /// What the tracer was started with.
    tracing: Option<Tracing>,
}

impl LiveConfig {
    pub(crate) fn page(&self, id: &PageId) -> Option<Arc<Page>> {
        self.pages.load().get(id).cloned()
    }

    /// Whether the first update has been applied.
    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Acquire)
    }

    pub(crate) fn set_ready(&self) {
        self.is_ready.store(true, Ordering::Release);
    }

    /// With `replaces_all`, pages that `changes` does not name are removed.
    pub(crate) fn update_pages(&self, changes: BTreeMap<PageId, Option<Page>>, replaces_all: bool) {
        if changes.is_empty() && !replaces_all {
            return;
        }
        let mut pages = if replaces_all { HashMap::new() } else { HashMap::clone(&self.pages.load()) };
        for (id, page) in changes {
            match page {
                Some(page) => pages.insert(id, Arc::new(page)),
                None => pages.remove(&id),
            };
        }
        self.pages.store(Arc::new(pages));
    }

    pub(crate) fn update_settings(&self, settings: GatewaySettings, plugins: Vec<Box<dyn Plugin>>) {
        let GatewaySettings { access_log, edge, tracing, .. } = settings;
        let old = self.settings.load_full();
        let tracer = match old.tracer.clone() {
            Some(tracer) if old.tracing == tracing => Some(tracer),
            outdated => {
                if let Some(outdated) = outdated {
                    tokio::task::spawn_blocking(move || outdated.shutdown());
                }
                Tracer::start(tracing.as_ref()).map(Arc::new)
            }
        };
        let subdomains = if edge.hsts_include_subdomains { "; includeSubDomains" } else { "" };
        let hsts = format!("max-age={}{subdomains}", edge.hsts_max_age);
        let hsts = hsts.parse().ok().filter(|_| edge.hsts_max_age > 0);
        self.settings.store(Arc::new(Settings { edge, access_log, hsts, plugins, tracer, tracing }));
    }
}
