//! The state that the workers read and the scaler's updates write.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tidegate_activator::Activator;
use tidegate_proto::{Page, PageId, Update};
use tokio_util::sync::CancellationToken;

use crate::directory::Directory;
use crate::table::Table;

pub(crate) struct Shared {
    pub(crate) table: ArcSwap<Table>,
    pub(crate) activator: Arc<Activator>,
    /// Requests never lock this.
    pub(crate) directory: Mutex<Directory>,
    pages: ArcSwap<HashMap<PageId, Arc<Page>>>,
    ready: AtomicBool,
    became_ready: CancellationToken,
    access_log: AtomicBool,
    keep_alive: AtomicBool,
}

impl Shared {
    pub(crate) fn new() -> Self {
        let activator = Activator::new();
        Self {
            table: ArcSwap::default(),
            directory: Mutex::new(Directory::new(activator.clone())),
            activator,
            pages: ArcSwap::default(),
            ready: AtomicBool::new(false),
            became_ready: CancellationToken::new(),
            access_log: AtomicBool::new(false),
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
        if let Some(settings) = &update.settings {
            self.activator.set_max_held(settings.max_held_total);
            self.access_log.store(settings.access_log, Relaxed);
        }
        self.activator.renew_slots(update.slots_until, || self.directory.lock().apply(update, &self.table));
        self.ready.store(true, Release);
        self.became_ready.cancel();
    }

    pub(crate) fn page(&self, id: &PageId) -> Option<Arc<Page>> {
        self.pages.load().get(id).cloned()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ready.load(Acquire)
    }

    pub(crate) async fn ready(&self) {
        self.became_ready.cancelled().await;
    }

    pub(crate) fn logs_access(&self) -> bool {
        self.access_log.load(Relaxed)
    }

    pub(crate) fn allows_keep_alive(&self) -> bool {
        self.keep_alive.load(Relaxed)
    }

    pub(crate) fn end_keep_alive(&self) {
        self.keep_alive.store(false, Relaxed);
    }
}
