//! Random runs.

use std::ops::Range;

use tidegate_simulator::{Run, Stats};

fn play(seeds: Range<u64>) {
    let mut total = Stats::default();
    for seed in seeds {
        match Run::new(seed).play() {
            Ok(stats) => total += stats,
            Err(violation) => panic!("seed {seed}: {violation}\nreplay: {}", Run::replay_command(seed)),
        }
    }
    assert!(total.forwarded > 1000 && total.removals > 300, "the runs have too little in them: {total:?}");
}

#[test]
fn every_invariant_holds_for_the_first_150_seeds() {
    play(0..150);
}

#[test]
fn every_invariant_holds_for_the_next_150_seeds() {
    play(150..300);
}

#[test]
fn every_invariant_holds_through_long_outages() {
    let mut forwarded = 0;
    // The later seeds have each found a fault.
    for seed in (0..100).chain([423, 469, 585, 779, 796, 846]) {
        let replay = Run::outage_replay_command(seed);
        let outcome = Run::new(seed).play_outage();
        forwarded += outcome
            .unwrap_or_else(|violation| panic!("seed {seed}: {violation}\nreplay: {replay}"))
            .forwarded;
    }
    assert!(forwarded > 5000, "the runs have too little in them: {forwarded} requests");
}

#[test]
fn every_invariant_holds_for_apps_that_doze_and_have_jobs() {
    // The later seeds have each found a fault.
    for seed in (0..60).chain([5723, 8254]) {
        let outcome = Run::new(seed).with_sleep_policies().play();
        outcome
            .unwrap_or_else(|violation| panic!("{violation}\nreplay: {}", Run::sleep_replay_command(seed)));
    }
}

#[test]
fn every_invariant_holds_for_apps_that_share_a_capacity_group() {
    for seed in 0..25 {
        let outcome = Run::new(seed).in_capacity_group().play();
        outcome
            .unwrap_or_else(|violation| panic!("{violation}\nreplay: {}", Run::group_replay_command(seed)));
    }
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for seed in 0..5 {
        assert_eq!(Run::new(seed).play().unwrap(), Run::new(seed).play().unwrap());
    }
}

#[test]
fn later_seeds_that_once_failed_pass() {
    let seeds = [
        4132, 4273, 5573, 7812, 9035, 13401, 13495, 15126, 17802, 21213, 21242, 23134, 26634, 34064, 38826,
        41650, 43267, 43396, 45450, 45951, 49992, 52097, 55957, 57846, 60082, 63625, 66357, 67390, 68066,
        71608, 73953, 75557, 81800, 84616, 86770, 89658, 94716, 95495,
    ];
    for seed in seeds {
        Run::new(seed).play().unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
}
