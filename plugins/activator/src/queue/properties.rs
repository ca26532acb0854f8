//! The queue's invariants, checked against a plain model after every step of random histories.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tidegate_proto::{Endpoint, EndpointId, Stop};

use super::*;
use crate::fixtures::pool;

const HOLD: Hold = Hold { max_held: 6, timeout: Duration::from_secs(3) };

#[derive(Clone, Debug)]
enum Step {
    Arrive,
    Leave(Index),
    Finish(Index),
    Connect(Index),
    FailToConnect(Index),
    Configure(Option<Box<Pool>>),
    Renew(Option<u64>),
    Wait(u64),
}

#[derive(Default)]
struct Model {
    queue: Queue,
    now: Moment,
    pool: Option<Pool>,
    held: Vec<Ticket>,
    running: Vec<Slot>,
    /// Endpoints that may be ejected.
    suspect: BTreeSet<EndpointId>,
    request_millis: u64,
}

fn pools() -> impl Strategy<Value = Pool> {
    let endpoint = prop::option::of((prop::option::weighted(0.7, 0..3_u32), prop::bool::weighted(0.15)));
    ([endpoint.clone(), endpoint.clone(), endpoint], 0..2_u32, prop::bool::weighted(0.1)).prop_map(
        |(states, starting, stopped)| {
            let all = pool("abc", None);
            let endpoints = states.into_iter().zip(all.endpoints.clone()).filter_map(|(state, endpoint)| {
                state.map(|(slots, draining)| Endpoint { slots, draining, ..endpoint })
            });
            let state = if stopped { PoolState::Stopped(Stop::default()) } else { PoolState::Serving };
            Pool { endpoints: endpoints.collect(), starting, state, hold: HOLD, ..all }
        },
    )
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => Just(Step::Arrive),
        1 => any::<Index>().prop_map(Step::Leave),
        4 => any::<Index>().prop_map(Step::Finish),
        2 => any::<Index>().prop_map(Step::Connect),
        1 => any::<Index>().prop_map(Step::FailToConnect),
        2 => prop::option::weighted(0.95, pools().prop_map(Box::new)).prop_map(Step::Configure),
        1 => prop::option::of(0..2000_u64).prop_map(Step::Renew),
        3 => (0..1500_u64).prop_map(Step::Wait),
    ]
}

fn take<T>(items: &mut Vec<T>, index: Index) -> Option<T> {
    (!items.is_empty()).then(|| items.remove(index.index(items.len())))
}

impl Model {
    fn step(&mut self, step: Step) {
        let now = self.now;
        match step {
            Step::Arrive => match self.queue.arrive(now, |_| true) {
                Arrival::Run(slot) => {
                    assert!(self.held.is_empty(), "a new request overtook a held one");
                    self.start(slot);
                }
                Arrival::Held(ticket) => {
                    assert!(self.held.len() < HOLD.max_held as usize, "the queue is over its bound");
                    self.held.push(ticket);
                }
                Arrival::Refused(_) => {
                    assert!(!self.is_serving() || self.held.len() >= HOLD.max_held as usize)
                }
            },
            Step::Leave(index) => {
                if let Some(ticket) = take(&mut self.held, index) {
                    self.queue.leave(now, ticket);
                }
            }
            Step::Finish(index) => {
                if let Some(slot) = take(&mut self.running, index) {
                    self.queue.finish(now, slot);
                }
            }
            Step::Connect(index) => {
                if let Some(mut slot) = take(&mut self.running, index) {
                    if slot.is_half_open() {
                        self.suspect.remove(&slot.endpoint);
                    }
                    self.queue.connected(&mut slot);
                    self.running.push(slot);
                }
            }
            Step::FailToConnect(index) => {
                if let Some(slot) = take(&mut self.running, index) {
                    self.suspect.insert(slot.endpoint.clone());
                    self.held.push(self.queue.unreachable(now, slot));
                    self.held.sort();
                }
            }
            Step::Configure(pool) => {
                let pool = pool.map(|pool| *pool);
                self.queue.configure(pool.as_ref());
                self.pool = pool;
            }
            Step::Renew(millis) => {
                self.now.slots_until = millis.map(|ms| now.clock + Duration::from_millis(ms))
            }
            Step::Wait(millis) => {
                self.request_millis += millis * (self.held.len() + self.running.len()) as u64;
                self.now.clock += Duration::from_millis(millis);
                if self.queue.next_timer(now).is_none_or(|timer| timer > self.now.clock) {
                    assert_eq!(self.queue.poll(self.now), None, "a verdict fell due without a timer");
                }
            }
        }
        self.settle();
        self.check();
    }

    fn settle(&mut self) {
        while let Some((ticket, verdict)) = self.queue.poll(self.now) {
            assert_eq!(ticket, self.held.remove(0), "the oldest request was passed over");
            match verdict {
                Ok(slot) => self.start(slot),
                Err(_) => assert!(!self.is_serving() || self.now.clock >= ticket.arrived + HOLD.timeout),
            }
        }
    }

    fn start(&mut self, slot: Slot) {
        let open = self.open_endpoints();
        assert!(
            self.is_serving() && open.iter().any(|open| open.id == slot.endpoint),
            "{slot:?} had no room"
        );
        let idler = open.iter().filter(|open| self.load(&open.id) < self.load(&slot.endpoint));
        assert_eq!(
            idler.filter(|open| self.must_be_offered(open)).count(),
            0,
            "an idler one was passed over"
        );
        self.running.push(slot);
    }

    fn check(&mut self) {
        if let Some(oldest) = self.held.first() {
            assert!(self.is_serving() && self.now.clock < oldest.arrived + HOLD.timeout);
            assert!(
                !self.open_endpoints().iter().any(|open| self.must_be_offered(open)),
                "a slot is stranded"
            );
            assert!(self.queue.next_timer(self.now).unwrap() > self.now.clock);
        }
        let report = self.queue.report(self.now, None).unwrap_or_default();
        let running: BTreeMap<_, _> =
            self.running.iter().map(|slot| (slot.endpoint.clone(), self.load(&slot.endpoint))).collect();
        assert_eq!((report.held as usize, report.running), (self.held.len(), running));
        assert_eq!(self.queue.running() as usize, self.running.len());
    }

    fn is_serving(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.state == PoolState::Serving)
    }

    fn load(&self, id: &EndpointId) -> u32 {
        self.running.iter().filter(|slot| slot.endpoint == *id).count() as u32
    }

    fn open_endpoints(&self) -> Vec<&Endpoint> {
        let in_term = self.now.slots_until.is_none_or(|until| self.now.clock < until);
        let has_room = |endpoint: &&Endpoint| {
            !endpoint.draining
                && endpoint.slots.is_none_or(|slots| in_term && self.load(&endpoint.id) < slots)
        };
        self.pool.iter().flat_map(|pool| &pool.endpoints).filter(has_room).collect()
    }

    /// An open endpoint may be passed over only while it is ejected or paced.
    fn must_be_offered(&self, endpoint: &Endpoint) -> bool {
        let paced = endpoint.slots.is_none() && self.pool.as_ref().is_some_and(|pool| pool.starting > 0);
        !self.suspect.contains(&endpoint.id) && (!paced || self.load(&endpoint.id) == 0)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn limits_order_and_counts_hold_through_any_history(
        first in pools(),
        steps in prop::collection::vec(steps(), 0..150),
    ) {
        let mut model = Model::default();
        model.step(Step::Configure(Some(first.into())));
        for step in steps.into_iter().chain([Step::Wait(1)]) {
            model.step(step);
        }

        let load = model.queue.report(model.now, Some(Duration::ZERO)).unwrap_or_default().load;
        prop_assert_eq!(load.concurrency, model.request_millis as f64 / model.now.clock.as_millis() as f64);
    }
}
