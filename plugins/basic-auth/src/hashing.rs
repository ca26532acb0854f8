//! The one thread that hashes passwords, so that a guessing attack cannot starve the proxy.
//!
//! Routes share the thread by fair queueing. Of the oldest job of each route, the one that would finish first if
//! all ran at once goes next. Cheap hashes therefore overtake expensive ones, and none starves.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

/// A job that is cheaper than queueing it runs at once.
const NEGLIGIBLE_COST: Duration = Duration::from_micros(10);

/// The thread starts with the first job, and ends when this is dropped.
#[derive(Default)]
pub(crate) struct HashingThread {
    shared: Arc<Shared>,
    is_running: OnceLock<bool>,
    next_share: AtomicU64,
}

/// One route's share of the hashing thread. All the rules of a route use the same one.
pub(crate) struct HashingShare {
    id: ShareId,
    thread: Arc<HashingThread>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    queue_changed: Condvar,
}

type ShareId = u64;

struct Job {
    cost: Duration,
    verify: Box<dyn FnOnce() -> bool + Send>,
    result: oneshot::Sender<bool>,
}

#[derive(Default)]
struct Queue {
    /// The jobs of each route that has any, oldest first.
    jobs: HashMap<ShareId, VecDeque<Job>>,
    /// Those routes, by the virtual time at which their oldest job would finish.
    order: BTreeSet<(Duration, ShareId)>,
    /// The virtual finishing time of the job that was started last.
    now: Duration,
    /// No more jobs will come, so the thread should end.
    is_closed: bool,
}

impl HashingThread {
    pub(crate) fn new_share(self: &Arc<Self>) -> HashingShare {
        HashingShare { id: self.next_share.fetch_add(1, Ordering::Relaxed), thread: self.clone() }
    }

    /// Returns false if the system has no thread to give.
    fn ensure_running(&self) -> bool {
        *self.is_running.get_or_init(|| {
            let shared = self.shared.clone();
            std::thread::Builder::new().name("passwords".into()).spawn(move || run_jobs(&shared)).is_ok()
        })
    }
}

impl Drop for HashingThread {
    fn drop(&mut self) {
        self.shared.queue.lock().is_closed = true;
        self.shared.queue_changed.notify_one();
    }
}

impl HashingShare {
    /// Runs `verify`, which takes about `cost`. It is skipped if the caller has stopped waiting by then.
    pub(crate) async fn run(&self, cost: Duration, verify: impl FnOnce() -> bool + Send + 'static) -> bool {
        if cost <= NEGLIGIBLE_COST {
            return verify();
        } else if !self.thread.ensure_running() {
            return false;
        }
        let (result, receiver) = oneshot::channel();
        self.thread.shared.queue.lock().push(self.id, Job { cost, verify: Box::new(verify), result });
        self.thread.shared.queue_changed.notify_one();
        receiver.await.unwrap_or(false)
    }
}

impl Queue {
    fn push(&mut self, share: ShareId, job: Job) {
        if !self.jobs.contains_key(&share) {
            self.order.insert((self.now + job.cost, share));
        }
        let jobs = self.jobs.entry(share).or_default();
        // Clients who guess and leave must not make the queue grow.
        if jobs.len() == jobs.capacity() {
            jobs.retain(|job| !job.result.is_closed());
        }
        jobs.push_back(job);
    }

    /// The route's next job is scheduled at once, so that it competes before any other is started.
    fn pop(&mut self) -> Option<Job> {
        let (finish, share) = self.order.pop_first()?;
        self.now = finish;
        let mut jobs = self.jobs.remove(&share)?;
        let job = jobs.pop_front();
        while jobs.front().is_some_and(|next| next.result.is_closed()) {
            jobs.pop_front();
        }
        if let Some(next) = jobs.front() {
            self.order.insert((finish + next.cost, share));
            self.jobs.insert(share, jobs);
        }
        job
    }
}

fn run_jobs(shared: &Shared) {
    loop {
        let mut queue = shared.queue.lock();
        let Some(Job { verify, result, .. }) = queue.pop() else {
            if queue.is_closed {
                return;
            }
            shared.queue_changed.wait(&mut queue);
            continue;
        };
        drop(queue);
        // A job that panics refuses its own request, and the thread goes on for the others.
        if !result.is_closed() {
            result.send(catch_unwind(AssertUnwindSafe(verify)).unwrap_or(false)).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn busy_routes_get_equal_time_whatever_their_hashes_cost_and_however_many_wait() {
        let routes = [(1000, 500), (900, 20), (60, 200), (2, 6000)];
        let routes = routes.map(|(millis, waiting)| (Duration::from_millis(millis), waiting));
        let (mut queue, mut callers) = (Queue::default(), Vec::new());
        for (share, (cost, waiting)) in (0..).zip(routes) {
            for _ in 0..waiting {
                let (result, caller) = oneshot::channel();
                callers.push(caller);
                queue.push(share, Job { cost, verify: Box::new(|| true), result });
            }
        }
        let mut spent = BTreeMap::from(routes.map(|(cost, _)| (cost, Duration::ZERO)));
        while spent.values().all(|time| time.as_secs() < 10) {
            let cost = queue.pop().unwrap().cost;
            *spent.get_mut(&cost).unwrap() += cost;
            let gap = *spent.values().max().unwrap() - *spent.values().min().unwrap();
            assert!(gap <= Duration::from_secs(1), "{spent:?}");
        }
    }

    #[test]
    fn guesses_whose_clients_have_left_take_no_room() {
        let mut queue = Queue::default();
        for _ in 0..1000 {
            let (result, _) = oneshot::channel();
            queue.push(0, Job { cost: Duration::from_secs(1), verify: Box::new(|| true), result });
        }
        assert!(queue.jobs[&0].len() < 10);
    }
}
