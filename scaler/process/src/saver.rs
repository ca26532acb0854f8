//! Writes the state in the background, so that no wake waits for the disk.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;
use tracing::{error, info};

use crate::state::{State, StateDir};

/// The delay before a write, so that one write covers a whole burst of changes.
const DEBOUNCE: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Saver {
    latest: watch::Sender<Arc<State>>,
    disk: Arc<Mutex<Disk>>,
    _task: JoinSet<()>,
}

struct Disk {
    folder: Arc<StateDir>,
    latest: watch::Receiver<Arc<State>>,
    failing: bool,
}

impl Saver {
    pub fn start(folder: Arc<StateDir>, saved: State) -> Self {
        let (latest, mut changes) = watch::channel(Arc::new(saved));
        let disk = Arc::new(Mutex::new(Disk { folder, latest: changes.clone(), failing: false }));
        let shared = disk.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            while changes.changed().await.is_ok() {
                sleep(DEBOUNCE).await;
                while !write(&shared).await {
                    sleep(RETRY_INTERVAL).await;
                }
            }
        });
        Self { latest, disk, _task: task }
    }

    /// Schedules `state` to be written, in place of any earlier state that is still pending.
    pub fn schedule(&self, state: State) {
        self.latest.send_replace(Arc::new(state));
    }

    /// Writes the pending state now. Returns whether that worked.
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
        if !self.failing && !self.latest.has_changed().unwrap_or(false) {
            return true;
        }
        let state = self.latest.borrow_and_update().clone();
        let saved = self.folder.save(&state);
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
}
