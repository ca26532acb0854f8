//! The queue, scenario by scenario.

use tidegate_proto::Stop;

use super::*;
use crate::fixtures::{HOLD_TIMEOUT_MS, at, pool};

const PASSIVE: AdmitOptions =
    AdmitOptions { passive: true, affinity: None, instance: None, is_connection: false };

fn queue(pool: &Pool) -> Queue {
    let mut queue = Queue::default();
    queue.configure(Some(pool));
    queue
}

#[track_caller]
fn run(queue: &mut Queue, millis: u64) -> Slot {
    match queue.arrive(at(millis), |_| true) {
        Arrival::Run(slot) => slot,
        other => panic!("it should have run: {other:?}"),
    }
}

fn hold(queue: &mut Queue, millis: u64, count: usize) -> Vec<Ticket> {
    let arrive = || match queue.arrive(at(millis), |_| true) {
        Arrival::Held(ticket) => ticket,
        other => panic!("it should have been held: {other:?}"),
    };
    std::iter::repeat_with(arrive).take(count).collect()
}

fn release(queue: &mut Queue, millis: u64) -> Vec<Slot> {
    std::iter::from_fn(|| queue.poll(at(millis))).map(|(_, verdict)| verdict.unwrap()).collect()
}

fn names(slots: &[Slot]) -> String {
    slots.iter().map(|slot| slot.endpoint.as_str()).collect()
}

#[test]
fn the_least_loaded_instance_is_chosen_and_equals_take_turns() {
    let mut queue = queue(&pool("abc", None));
    let mut slots: Vec<_> = (0..6).map(|_| run(&mut queue, 0)).collect();
    assert_eq!(names(&slots), "abcabc");
    queue.finish(at(1), slots.remove(1));
    assert_eq!(names(&[run(&mut queue, 1), run(&mut queue, 1), run(&mut queue, 1)]), "bac");
}

#[test]
fn the_oldest_request_gets_whichever_slot_opens_first() {
    let mut queue = queue(&pool("", None));
    let tickets = hold(&mut queue, 0, 5);
    queue.configure(Some(&pool("a", Some(2))));
    let mut slots = release(&mut queue, 1);
    queue.configure(Some(&pool("ab", Some(2))));
    slots.extend(release(&mut queue, 2));
    assert_eq!(names(&slots), "aabb");
    assert_eq!(slots.iter().map(|slot| slot.ticket).collect::<Vec<_>>(), tickets[..4]);

    queue.finish(at(3), slots.remove(3));
    assert_eq!(names(&release(&mut queue, 3)), "b");
}

#[test]
fn a_backlog_without_a_limit_is_shared_with_later_instances() {
    let mut queue = queue(&pool("", None));
    hold(&mut queue, 0, 500);
    for ready in 1..=5 {
        let names_ready = &"abcde"[..ready];
        queue.configure(Some(&Pool { starting: 5 - ready as u32, ..pool(names_ready, None) }));
        assert_eq!(names(&release(&mut queue, ready as u64 * 2000)), names_ready[ready - 1..].repeat(100));
    }
}

#[test]
fn a_quick_instance_works_off_a_backlog_without_waiting_for_others() {
    let mut queue = queue(&pool("", None));
    hold(&mut queue, 0, 500);
    queue.configure(Some(&Pool { starting: 4, ..pool("a", None) }));
    for round in 0..5 {
        let slots = release(&mut queue, round);
        assert_eq!(slots.len(), 100);
        for slot in slots {
            queue.finish(at(round), slot);
        }
    }
}

#[test]
fn a_backlog_stops_waiting_for_instances_that_do_not_come() {
    for (hold_timeout, gives_up_at) in [(HOLD_TIMEOUT_MS, 11_000), (4000, 2000)] {
        let mut pool = Pool { starting: 1, ..pool("a", None) };
        pool.hold.timeout = Duration::from_millis(hold_timeout);
        let mut queue = queue(&Pool { endpoints: Vec::new(), ..pool.clone() });
        hold(&mut queue, 0, 10);
        queue.configure(Some(&pool));
        assert_eq!(release(&mut queue, 1000).len(), 5);
        assert_eq!(queue.next_timer(at(1000)), Some(at(gives_up_at).clock));
        assert_eq!(release(&mut queue, gives_up_at).len(), 5);
    }
}

#[test]
fn a_request_that_cannot_connect_goes_back_to_the_front() {
    let mut queue = queue(&pool("ab", Some(1)));
    let (first, second) = (run(&mut queue, 0), run(&mut queue, 0));
    hold(&mut queue, 0, 1);
    let ticket = queue.unreachable(at(1), first);
    assert_eq!(queue.poll(at(1)), None);
    queue.finish(at(2), second);
    let (served, slot) = queue.poll(at(2)).unwrap();
    assert_eq!((served, slot.unwrap().endpoint.as_str()), (ticket, "b"));
}

#[test]
fn an_unreachable_instance_is_tried_by_one_request_at_growing_intervals() {
    let mut queue = queue(&pool("a", None));
    for slot in [run(&mut queue, 0), run(&mut queue, 0), run(&mut queue, 0)] {
        queue.unreachable(at(0), slot);
    }
    for due in [20, 50, 95] {
        assert_eq!(queue.next_timer(at(due - 1)), Some(at(due).clock));
        let [half_open] = release(&mut queue, due).try_into().unwrap();
        queue.unreachable(at(due), half_open);
    }
    let [mut half_open] = release(&mut queue, 200).try_into().unwrap();
    queue.connected(&mut half_open);
    assert_eq!(release(&mut queue, 200).len(), 2);
}

#[test]
fn a_half_open_request_whose_client_leaves_passes_to_the_next_request() {
    let mut queue = queue(&pool("a", None));
    let slot = run(&mut queue, 0);
    queue.unreachable(at(0), slot);
    hold(&mut queue, 0, 1);
    let [half_open] = release(&mut queue, 20).try_into().unwrap();
    queue.finish(at(21), half_open);
    assert_eq!(release(&mut queue, 21).len(), 1);
}

#[test]
fn the_hold_deadline_counts_from_arrival_through_every_retry() {
    let mut queue = queue(&pool("ab", None));
    let slot = run(&mut queue, 0);
    let ticket = queue.unreachable(at(HOLD_TIMEOUT_MS), slot);
    assert_eq!(queue.poll(at(HOLD_TIMEOUT_MS)), Some((ticket, Err(Refusal::HOLD_TIMEOUT))));
}

#[test]
fn expired_slots_admit_nothing_but_unlimited_instances_do() {
    let lapsed = Moment { slots_until: Some(at(10).clock), ..at(10) };
    assert!(matches!(queue(&pool("a", Some(1))).arrive(lapsed, |_| true), Arrival::Held(_)));
    assert!(matches!(queue(&pool("a", None)).arrive(lapsed, |_| true), Arrival::Run(_)));
}

#[test]
fn load_is_weighted_by_time_and_a_steady_request_is_exactly_one() {
    let mut queue = queue(&pool("a", None));
    let load = |queue: &mut Queue, second: u64| {
        queue.report(at(second * 1000), Some(at((second - 1) * 1000).clock)).map(|report| report.load)
    };
    let long = run(&mut queue, 7250);
    let short = run(&mut queue, 7500);
    queue.finish(at(7750), short);
    assert_eq!(queue.report(at(7800), None).unwrap().load, Load::default());
    assert_eq!(load(&mut queue, 8), Some(Load { concurrency: 1.0, arrivals: 2, ..Load::default() }));
    assert_eq!(load(&mut queue, 9), Some(Load { concurrency: 1.0, arrivals: 0, ..Load::default() }));
    queue.finish(at(9500), long);
    assert_eq!(load(&mut queue, 10), Some(Load { concurrency: 0.5, arrivals: 0, ..Load::default() }));
    assert_eq!(load(&mut queue, 11), None);
}

#[test]
fn overflow_counts_as_an_arrival_but_a_stopped_pool_counts_nothing() {
    let mut queue = queue(&pool("", None));
    assert_eq!(queue.arrive(at(0), |_| false), Arrival::Refused(Refusal::QUEUE_FULL));
    assert_eq!(queue.report(at(1000), Some(Duration::ZERO)).unwrap().load.arrivals, 1);

    queue.configure(Some(&Pool { state: PoolState::Stopped(Stop::default()), ..pool("a", None) }));
    assert_eq!(queue.arrive(at(1000), |_| true), Arrival::Refused(Refusal::stopped(&Stop::default())));
    assert!(queue.is_idle());
}

#[test]
fn a_report_is_due_when_a_queue_starts_grows_without_an_instance_or_empties() {
    let mut queue = queue(&pool("", None));
    let news_of_one_more = |queue: &mut Queue| hold(queue, 0, 1).len() == 1 && queue.take_report_pending();
    assert!(news_of_one_more(&mut queue));
    assert!(news_of_one_more(&mut queue));
    queue.configure(Some(&pool("a", Some(1))));
    release(&mut queue, 0);
    assert!(!news_of_one_more(&mut queue));
    queue.configure(Some(&pool("a", Some(3))));
    release(&mut queue, 0);
    assert!(queue.take_report_pending());
}

#[test]
fn the_end_of_a_request_is_reported_early_only_if_the_scaler_waits_for_it() {
    let mut draining = pool("a", Some(1));
    draining.endpoints[0].draining = true;
    let contended = Pool { contended: true, ..pool("a", Some(1)) };
    let cases = [
        (pool("a", Some(1)), 0, false),
        (pool("a", Some(0)), 0, true),
        (pool("", None), 0, true),
        (draining, 0, true),
        (contended.clone(), 0, true),
        (contended, 2, true),
        (pool("a", Some(1)), 2, false),
    ];
    for (next, waiters, report_pending) in cases {
        let mut queue = queue(&pool("a", Some(1)));
        let slot = run(&mut queue, 0);
        hold(&mut queue, 0, waiters);
        queue.configure(Some(&next));
        queue.take_report_pending();
        queue.finish(at(1), slot);
        release(&mut queue, 1);
        assert_eq!(queue.take_report_pending(), report_pending, "{next:?} with {waiters} waiting");
    }
}

#[test]
fn a_request_from_another_queue_keeps_its_age() {
    let mut queue = queue(&pool("", None));
    hold(&mut queue, 500, 1);
    let Arrival::Held(older) = queue.arrive_since(at(600), at(100).clock, AdmitOptions::default(), |_| true)
    else {
        panic!("not held")
    };
    assert_eq!(queue.poll(at(HOLD_TIMEOUT_MS + 100)), Some((older, Err(Refusal::HOLD_TIMEOUT))));
    assert_eq!(queue.poll(at(HOLD_TIMEOUT_MS + 100)), None);
}

#[test]
fn a_silent_connection_keeps_its_slot_and_is_load_again_once_it_speaks() {
    let mut queue = queue(&pool("a", Some(1)));
    let mut slot = run(&mut queue, 0);
    let passive_running = |queue: &mut Queue, millis| queue.report(at(millis), None).unwrap().passive_running;
    queue.set_passive(at(1000), &mut slot, true);
    assert_eq!(passive_running(&mut queue, 2000), 1);
    hold(&mut queue, 2000, 1);

    queue.set_passive(at(3000), &mut slot, false);
    assert_eq!(passive_running(&mut queue, 4000), 0);
    queue.finish(at(5000), slot);
    assert_eq!(names(&release(&mut queue, 5000)), "a");
}

#[test]
fn a_passive_request_takes_a_slot_but_is_no_load_and_waits_only_for_a_pool_that_is_up() {
    let mut queue = Queue::default();
    queue.configure(Some(&pool("a", Some(1))));
    let Arrival::Run(slot) = queue.arrive_since(at(0), at(0).clock, PASSIVE, |_| true) else {
        panic!("not run")
    };
    let Arrival::Held(second) = queue.arrive_since(at(0), at(0).clock, PASSIVE, |_| true) else {
        panic!("not held")
    };
    let report = queue.report(at(1000), Some(Duration::ZERO)).unwrap();
    assert_eq!(
        (report.load, report.held, report.passive_held, report.passive_running),
        (Load::default(), 1, 1, 1)
    );

    queue.configure(Some(&Pool { starting: 1, ..pool("", None) }));
    assert_eq!(queue.poll(at(1000)), None);
    queue.configure(Some(&pool("", None)));
    assert_eq!(queue.poll(at(1000)), Some((second, Err(Refusal::ASLEEP))));
    queue.finish(at(1500), slot);
    assert!(queue.is_idle());

    queue.configure(Some(&Pool { broken: Some("ExitCode1".into()), ..pool("", None) }));
    let refusal = Refusal::start_failed("ExitCode1", BROKEN_RETRY);
    assert_eq!(queue.arrive_since(at(2000), at(2000).clock, PASSIVE, |_| true), Arrival::Refused(refusal));
}
