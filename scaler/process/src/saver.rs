//! Writes the state in the background, so that no wake waits for the disk.

use std::sync::Arc;
use std::time::Duration;

use tidegate_api::Object;
use tokio::sync::{Mutex, Notify};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;
use tracing::{error, info};

use crate::state::{State, StateDir, StateError};

/// The delay before a write, so that one write covers a whole burst of changes.
const DEBOUNCE: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Saver {
    pending: Arc<parking_lot::Mutex<Pending>>,
    changed: Arc<Notify>,
    disk: Arc<Mutex<Disk>>,
    _task: JoinSet<()>,
}

/// What is yet to be written.
#[derive(Default)]
struct Pending {
    state: Option<State>,
    /// Objects whose status has changed since `state`.
    statuses: Vec<Object>,
}

struct Disk {
    folder: Arc<StateDir>,
    pending: Arc<parking_lot::Mutex<Pending>>,
    /// What it has taken from `pending`. It stays here while writes fail.
    unwritten: Pending,
    failing: bool,
}

impl Saver {
    pub fn start(folder: Arc<StateDir>) -> Self {
        let (pending, changed) = (Arc::<parking_lot::Mutex<_>>::default(), Arc::new(Notify::new()));
        let disk = Disk { folder, pending: pending.clone(), unwritten: Pending::default(), failing: false };
        let disk = Arc::new(Mutex::new(disk));
        let (shared, changes) = (disk.clone(), changed.clone());
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                changes.notified().await;
                sleep(DEBOUNCE).await;
                while !write(&shared).await {
                    sleep(RETRY_INTERVAL).await;
                }
            }
        });
        Self { pending, changed, disk, _task: task }
    }

    /// Schedules `state` to be written, in place of all that is still pending.
    pub fn schedule(&self, state: State) {
        *self.pending.lock() = Pending { state: Some(state), statuses: Vec::new() };
        self.changed.notify_one();
    }

    /// Schedules these objects to be written, of which only the status has changed.
    pub fn schedule_statuses(&self, objects: Vec<Object>) {
        self.pending.lock().statuses.extend(objects);
        self.changed.notify_one();
    }

    /// Writes what is pending now. Returns whether that worked.
    pub async fn flush(&self) -> bool {
        write(&self.disk).await
    }
}

async fn write(disk: &Arc<Mutex<Disk>>) -> bool {
    let mut disk = disk.clone().lock_owned().await;
    spawn_blocking(move || disk.write()).await.unwrap_or(false)
}

impl Disk {
    fn write(&mut self) -> bool {
        let newer = std::mem::take(&mut *self.pending.lock());
        if newer.state.is_some() {
            self.unwritten = newer;
        } else {
            self.unwritten.statuses.extend(newer.statuses);
        }
        let saved = self.write_unwritten();
        match &saved {
            Err(why) if !self.failing => {
                error!("the state is not being saved, though serving goes on: {why}")
            }
            Ok(()) if self.failing => info!("the state is being saved again"),
            _ => {}
        }
        self.failing = saved.is_err();
        saved.is_ok()
    }

    fn write_unwritten(&mut self) -> Result<(), StateError> {
        if let Some(state) = &self.unwritten.state {
            self.folder.save(state)?;
            self.unwritten.state = None;
        }
        if !self.unwritten.statuses.is_empty() {
            self.folder.save_statuses(&self.unwritten.statuses)?;
            self.unwritten.statuses = Vec::new();
        }
        Ok(())
    }
}
