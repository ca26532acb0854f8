//! The one thread that hashes passwords, so that a guessing attack cannot starve the proxy.
//!
//! Routes share the thread by fair queueing. Of the oldest job of each route, the one that would finish first if
//! all ran at once goes next. Cheap hashes therefore overtake expensive ones, and none starves.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

/// A job that is cheaper than queueing it runs at once.
const NEGLIGIBLE_COST: Duration = Duration::from_micros(10);

static QUEUE: LazyLock<Mutex<Queue>> = LazyLock::new(Mutex::default);
static JOB_ADDED: Condvar = Condvar::new();
static HAS_THREAD: LazyLock<bool> =
    LazyLock::new(|| std::thread::Builder::new().name("passwords".into()).spawn(work).is_ok());

/// One route's share of the hashing thread. All the rules of a route use the same one.
#[derive(Debug)]
#[non_exhaustive]
pub struct HashingShare(ShareId);

type ShareId = u64;

struct Job {
    cost: Duration,
    verify: Box<dyn FnOnce() -> bool + Send>,
    verdict: oneshot::Sender<bool>,
}

#[derive(Default)]
struct Queue {
    /// The jobs of each route that has any, oldest first.
    jobs: HashMap<ShareId, VecDeque<Job>>,
    /// Those routes, by the virtual time at which their oldest job would finish.
    order: BTreeSet<(Duration, ShareId)>,
    /// The virtual finishing time of the job that was started last.
    now: Duration,
}

impl Default for HashingShare {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl HashingShare {
    /// Runs `verify`, which takes about `cost`. It is skipped if the caller has stopped waiting by then.
    pub(crate) async fn run(&self, cost: Duration, verify: impl FnOnce() -> bool + Send + 'static) -> bool {
        if cost <= NEGLIGIBLE_COST {
            return verify();
        } else if !*HAS_THREAD {
            return false;
        }
        let (verdict, result) = oneshot::channel();
        QUEUE.lock().push(self.0, Job { cost, verify: Box::new(verify), verdict });
        JOB_ADDED.notify_one();
        result.await.unwrap_or(false)
    }
}

impl Queue {
    fn push(&mut self, share: ShareId, job: Job) {
        let jobs = self.jobs.entry(share).or_insert_with(|| {
            self.order.insert((self.now + job.cost, share));
            VecDeque::new()
        });
        // Clients who guess and leave must not make the queue grow.
        if jobs.len() == jobs.capacity() {
            jobs.retain(|job| !job.verdict.is_closed());
        }
        jobs.push_back(job);
    }

    /// The route's next job is scheduled at once, so that it competes before any other is started.
    fn pop(&mut self) -> Option<Job> {
        let (finish, share) = self.order.pop_first()?;
        self.now = finish;
        let mut jobs = self.jobs.remove(&share)?;
        let job = jobs.pop_front();
        while jobs.pop_front_if(|next| next.verdict.is_closed()).is_some() {}
        if let Some(next) = jobs.front() {
            self.order.insert((finish + next.cost, share));
            self.jobs.insert(share, jobs);
        }
        job
    }
}

fn work() {
    loop {
        let mut queue = QUEUE.lock();
        let Some(Job { verify, verdict, .. }) = queue.pop() else {
            JOB_ADDED.wait(&mut queue);
            continue;
        };
        drop(queue);
        // A job that panics refuses its own request, and the thread goes on for the others.
        if !verdict.is_closed() {
            verdict.send(catch_unwind(AssertUnwindSafe(verify)).unwrap_or(false)).ok();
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
                let (verdict, caller) = oneshot::channel();
                callers.push(caller);
                queue.push(share, Job { cost, verify: Box::new(|| true), verdict });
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
            let (verdict, _) = oneshot::channel();
            queue.push(0, Job { cost: Duration::from_secs(1), verify: Box::new(|| true), verdict });
        }
        assert!(queue.jobs[&0].len() < 10);
    }
}
