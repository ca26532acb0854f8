//! Shards beside the queue: whatever happens in between, every request is counted once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use http::StatusCode;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tidegate_plugin::{Admission, AdmissionPermit, AdmissionRequest, Held};
use tidegate_proto::{Caller, PoolId, PoolReport};

use crate::fixtures::pool;
use crate::{Activator, Gate};

fn gate(names: &str) -> (Arc<Activator>, Arc<Gate>) {
    let activator = Activator::new();
    let gate = Gate::new(&activator, PoolId::new("app"));
    gate.configure(Some(&pool(names, None)));
    (activator, gate)
}

fn admit(gate: &Gate) -> Result<Box<dyn AdmissionPermit>, Held> {
    Admission::admit(gate, AdmissionRequest::new(&Caller::default))
}

fn report(activator: &Activator) -> PoolReport {
    activator.report(Some(Duration::ZERO)).into_values().next().unwrap_or_default()
}

#[tokio::test]
async fn a_limit_that_comes_later_counts_the_requests_that_are_running() {
    let (_, gate) = gate("a");
    let running = [admit(&gate).ok().unwrap(), admit(&gate).ok().unwrap()];
    gate.configure(Some(&pool("a", Some(2))));
    let mut held = admit(&gate).err().unwrap();
    assert!(futures::poll!(&mut held).is_pending());
    drop(running);
    assert!(held.await.is_ok());
}

#[test]
fn the_end_of_a_drain_reaches_a_request_that_a_shard_admitted() {
    let (_, gate) = gate("a");
    let (permit, cx) = (admit(&gate).ok().unwrap(), &mut Context::from_waker(Waker::noop()));
    assert!(permit.poll_drain_timeout(cx).is_pending());
    let mut expired = pool("a", None);
    expired.endpoints[0].expired = true;
    gate.configure(Some(&expired));
    assert!(permit.poll_drain_timeout(cx).is_ready());
}

#[test]
fn an_instance_that_another_thread_keeps_busy_is_avoided() {
    let (_, gate) = gate("ab");
    let busy = std::thread::scope(|scope| scope.spawn(|| admit(&gate).ok().unwrap()).join().unwrap());
    for _ in 0..10 {
        assert_ne!(admit(&gate).ok().unwrap().endpoint(), busy.endpoint());
    }
}

#[tokio::test(start_paused = true)]
async fn the_load_is_weighted_by_time_across_reports() {
    let (activator, gate) = gate("a");
    let (long, short) = (admit(&gate), admit(&gate));
    tokio::time::advance(Duration::from_millis(500)).await;
    drop(short);
    tokio::time::advance(Duration::from_millis(500)).await;
    assert_eq!(report(&activator).load.concurrency, 1.5);
    tokio::time::advance(Duration::from_millis(250)).await;
    drop(long);
    tokio::time::advance(Duration::from_millis(750)).await;
    assert_eq!(report(&activator).load.concurrency, 0.25);
}

#[test]
fn reports_that_race_with_many_threads_lose_no_request() {
    let (activator, gate) = gate("abc");
    let mut loads = Vec::new();
    std::thread::scope(|scope| {
        let send = || {
            for _ in 0..5000 {
                admit(&gate).ok().unwrap().on_status(StatusCode::BAD_GATEWAY);
            }
        };
        let threads = [(); 4].map(|()| scope.spawn(send));
        while !threads.iter().all(|thread| thread.is_finished()) {
            loads.push(report(&activator).load);
        }
    });
    loads.push(report(&activator).load);
    let arrivals: u32 = loads.iter().map(|load| load.arrivals).sum();
    let errors: u32 = loads.iter().map(|load| load.errors).sum();
    assert_eq!((arrivals, errors, gate.occupancy()), (20_000, 20_000, (0, 0)));
    assert!(activator.report(Some(Duration::ZERO)).is_empty());
}

#[derive(Clone, Debug)]
enum Step {
    Admit,
    Finish(Index),
    Configure(&'static str),
    Report,
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => Just(Step::Admit),
        3 => any::<Index>().prop_map(Step::Finish),
        1 => select(&["a", "ab", "bc", "abcd"][..]).prop_map(Step::Configure),
        1 => Just(Step::Report),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn reports_name_exactly_the_running_requests(steps in prop::collection::vec(steps(), 0..100)) {
        let (mut serving, mut permits) = ("ab", Vec::<Box<dyn AdmissionPermit>>::new());
        let (activator, gate) = gate(serving);
        for step in steps.into_iter().chain([Step::Report]) {
            match step {
                Step::Admit => {
                    let permit = admit(&gate).ok().unwrap();
                    prop_assert!(serving.contains(permit.endpoint().as_str()));
                    permits.push(permit);
                }
                Step::Finish(_) if permits.is_empty() => {}
                Step::Finish(which) => drop(permits.swap_remove(which.index(permits.len()))),
                Step::Configure(names) => {
                    serving = names;
                    gate.configure(Some(&pool(names, None)));
                }
                Step::Report => {
                    let mut expected = BTreeMap::new();
                    for permit in &permits {
                        *expected.entry(permit.endpoint().clone()).or_default() += 1;
                    }
                    prop_assert_eq!(report(&activator).running, expected);
                }
            }
        }
    }
}
