//! The loop that measures the dozing instances, and pages them out one at a time.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_core::{Obstacle, Paging};
use tidegate_proto::EndpointId;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::cgroup::{Cgroup, INTERRUPT};
use crate::node;
use crate::schedule::{Need, Schedule};

/// The bytes that are paged out in a second, by default. That is about a quarter of what a small cloud disk writes.
pub const DEFAULT_RATE: u64 = 32 << 20;

const MEASURE_INTERVAL: Duration = Duration::from_secs(2);
/// A pass is made in steps of this size, between which it pauses, and ends if the instance has woken.
const STEP_BYTES: u64 = 8 << 20;
/// A step that frees less than this has made no progress.
const MIN_PROGRESS: u64 = 256 << 10;
/// A page is freed only by the step after the one that wrote it, so a single step without progress means nothing.
const MAX_IDLE_STEPS: u32 = 3;
/// After a step without progress, the disk gets at least this long to catch up.
const WRITE_BACK_PAUSE: Duration = Duration::from_millis(200);

/// The instances that doze.
pub type Targets = BTreeMap<EndpointId, Target>;

/// One dozing instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    since: Timestamp,
    cgroup: Result<Cgroup, Obstacle>,
}

/// Pages its targets out, and again whenever their memory has grown back.
pub struct Pager {
    targets: watch::Receiver<Targets>,
    bytes_per_second: u64,
    schedules: BTreeMap<(EndpointId, Timestamp), Schedule>,
    report: watch::Sender<BTreeMap<EndpointId, Paging>>,
}

impl Target {
    /// An instance that has dozed `since` then, with its cgroup or the reason why it has none.
    pub fn new(since: Timestamp, cgroup: Result<Cgroup, Obstacle>) -> Self {
        Self { since, cgroup }
    }
}

impl Pager {
    /// A pager that frees at most `bytes_per_second`, over all of its targets.
    pub fn new(targets: watch::Receiver<Targets>, bytes_per_second: u64) -> Self {
        Self { targets, bytes_per_second, schedules: BTreeMap::new(), report: watch::Sender::default() }
    }

    /// Fails if the machine has no swap to page out to.
    pub fn check_swap() -> Result<(), Obstacle> {
        node::check_swap()
    }

    /// What has come of each target. One that has yet to have its turn is left out.
    pub fn report(&self) -> watch::Receiver<BTreeMap<EndpointId, Paging>> {
        self.report.subscribe()
    }

    /// Runs until the sender of the targets is dropped.
    pub async fn run(mut self) -> io::Result<()> {
        // A signal without a handler would be ignored, and so would interrupt nothing.
        let _handler = signal(SignalKind::from_raw(INTERRUPT as i32))?;
        loop {
            let targets = self.targets.borrow_and_update().clone();
            self.schedules
                .retain(|(id, since), _| targets.get(id).is_some_and(|target| target.since == *since));
            self.report.send_modify(|report| report.retain(|id, _| targets.contains_key(id)));
            for (id, target) in &targets {
                let paging =
                    self.reclaim_if_due(id, target).await.unwrap_or_else(|why| Some(Paging::Impossible(why)));
                if let Some(paging) = paging {
                    self.report.send_modify(|report| drop(report.insert(id.clone(), paging)));
                }
            }
            let interval = if targets.is_empty() { Duration::MAX } else { MEASURE_INTERVAL };
            if let Ok(Err(_)) = timeout(interval, self.targets.changed()).await {
                return Ok(());
            }
        }
    }

    /// Measures one instance, and pages it out if that is due. Returns `None` to leave its report as it is.
    async fn reclaim_if_due(&mut self, id: &EndpointId, target: &Target) -> Result<Option<Paging>, Obstacle> {
        let cgroup = target.cgroup.as_ref().map_err(Clone::clone)?;
        let key = (id.clone(), target.since);
        let schedule = self.schedules.entry(key.clone()).or_insert_with(Schedule::new);
        // What has already been paged out stays freed when the swap fills up.
        if !schedule.has_had_pass() {
            node::check_swap()?;
            cgroup.check()?;
        }
        let mut resident = cgroup.resident().map_err(failed)?;
        let need = schedule.on_measurement(resident, cgroup.swapped(), Instant::now());
        let (total, goal) = (schedule.total, schedule.goal());
        if need == Need::PassSoon {
            return Ok(None);
        }
        if need == Need::Pass {
            let before = resident;
            resident = self.page_out(id, target, cgroup, goal).await.map_err(failed)?;
            tracing::debug!(instance = %id, before, after = resident, "paged out");
            if let Some(schedule) = self.schedules.get_mut(&key) {
                schedule.on_pass(resident, Instant::now());
            }
        }
        Ok(Some(Paging::PagedOut { since: target.since, resident, freed: total.saturating_sub(resident) }))
    }

    /// Makes one pass, and returns the bytes that are still resident.
    async fn page_out(
        &self,
        id: &EndpointId,
        target: &Target,
        cgroup: &Cgroup,
        goal: u64,
    ) -> io::Result<u64> {
        let mut resident = cgroup.resident()?;
        // Progress is counted from the lowest point so far, so a pass ends even if the app keeps fetching pages back.
        let (mut lowest, mut idle_steps) = (resident, 0);
        while resident > goal
            && idle_steps < MAX_IDLE_STEPS
            && self.targets.borrow().get(id) == Some(target)
            && node::check_swap().is_ok()
        {
            let (before, swapped_out, began) = (resident, node::swapped_out(), Instant::now());
            let (owned, bytes) = (cgroup.clone(), STEP_BYTES.min(resident - goal).max(MIN_PROGRESS));
            spawn_blocking(move || owned.reclaim(bytes)).await??;
            resident = cgroup.resident()?;
            // The whole machine's writes to swap count, so the pager slows down when others need the disk for that.
            let moved = before.saturating_sub(resident).max(node::swapped_out() - swapped_out);
            let mut pause = Duration::from_secs_f64(moved as f64 / self.bytes_per_second as f64);
            // A disk that is slow or busy makes the step take long, and is then left idle for as long again.
            pause = pause.max(began.elapsed());
            if resident + MIN_PROGRESS <= lowest {
                (lowest, idle_steps) = (resident, 0);
            } else {
                idle_steps += 1;
                pause = pause.max(WRITE_BACK_PAUSE);
            }
            sleep(pause).await;
        }
        cgroup.resident()
    }
}

fn failed(error: io::Error) -> Obstacle {
    Obstacle::new(
        "ReclaimFailed",
        format!("Its cgroup cannot be read or written, so dozing frees no memory: {error}."),
    )
}
