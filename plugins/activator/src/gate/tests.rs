//! Gates under cancellation, and what they share through the activator.

use std::pin::Pin;

use tokio::time::timeout;

use super::*;
use crate::fixtures::pool;

type Admitting<'a> = Pin<Box<dyn Future<Output = Result<Permit, Denial>> + 'a>>;

fn gate(activator: &Arc<Activator>, name: &str, pool: &Pool) -> Arc<Gate> {
    let gate = Gate::new(activator, PoolId::new(name));
    gate.configure(Some(pool));
    gate
}

/// Starts a request, and returns it unless it was refused.
async fn hold(gate: &Arc<Gate>) -> Option<Admitting<'_>> {
    let mut admitting: Admitting = Box::pin(admit(gate));
    futures::poll!(&mut admitting).is_pending().then_some(admitting)
}

#[tokio::test]
async fn a_slot_given_to_a_request_that_is_leaving_goes_to_the_next() {
    let gate = gate(&Activator::new(), "app", &pool("a", Some(1)));
    let running = admit(&gate).await.unwrap();
    let (leaving, next) = (hold(&gate).await.unwrap(), hold(&gate).await.unwrap());
    drop(running);
    drop(leaving);
    assert_eq!(gate.occupancy(), (0, 1));
    drop(next.await.unwrap());
    assert_eq!(gate.occupancy(), (0, 0));
}

#[tokio::test]
async fn one_app_cannot_take_all_the_room_and_leaving_gives_it_back() {
    let activator = Activator::new();
    activator.set_max_held(100);
    let gates = ["greedy", "second", "third", "late"].map(|name| gate(&activator, name, &pool("", None)));
    for _ in 0..2 {
        let mut held = Vec::new();
        for gate in &gates {
            while let Some(request) = hold(gate).await {
                held.push(request);
            }
        }
        assert_eq!(gates.each_ref().map(|gate| gate.occupancy().0), [90, 9, 1, 0]);
    }
}

#[tokio::test]
async fn renewing_slots_releases_the_requests_that_waited_for_it() {
    let activator = Activator::new();
    let gate = gate(&activator, "app", &pool("a", Some(1)));
    activator.renew_slots(Some(Duration::ZERO), || ());
    let waiting = hold(&gate).await.unwrap();
    activator.renew_slots(Some(Duration::MAX), || assert_eq!(gate.occupancy(), (1, 0)));
    assert_eq!(gate.occupancy(), (0, 1));
    waiting.await.unwrap();
}

#[tokio::test]
async fn a_shorter_hold_timeout_applies_to_requests_that_are_held_already() {
    let mut pool = pool("", None);
    let gate = gate(&Activator::new(), "app", &pool);
    let waiting = hold(&gate).await.unwrap();
    pool.hold.timeout = Duration::from_millis(50);
    gate.configure(Some(&pool));
    let verdict = timeout(Duration::from_secs(30), waiting).await.unwrap();
    assert!(matches!(verdict, Err(Denial::Refused(refusal)) if refusal == Refusal::HOLD_TIMEOUT));
}

#[tokio::test]
async fn a_report_visits_a_gate_only_until_it_is_idle_again() {
    let activator = Activator::new();
    let gates = ["busy", "idle"].map(|name| gate(&activator, name, &pool("a", None)));
    for _ in 0..2 {
        drop(admit(&gates[0]).await.unwrap());
        let report = activator.report(Some(Duration::ZERO));
        assert_eq!(report.keys().collect::<Vec<_>>(), [&PoolId::new("busy")]);
        assert!(activator.report(None).is_empty());
        assert!(gates.iter().all(|gate| !gate.state.lock().is_active));
    }
}

#[tokio::test]
async fn a_moved_request_waits_until_the_one_before_it_has_been_routed() {
    let gate = gate(&Activator::new(), "app", &pool("", None));
    let (first, mut second) = (hold(&gate).await.unwrap(), hold(&gate).await.unwrap());
    gate.set_routed(false);
    let first = first.await.unwrap_err();
    assert!(futures::poll!(&mut second).is_pending());
    drop(first);
    assert!(matches!(second.await, Err(Denial::Moved(_))));
}

async fn admit(gate: &Arc<Gate>) -> Result<Permit, Denial> {
    match gate.admit(None, AdmitOptions::default(), &Caller::default) {
        Ok(permit) => Ok(permit),
        Err(waiting) => waiting.await,
    }
}
