//! Random runs.

use std::ops::Range;

use tidegate_simulator::{Run, Tally};

fn play(seeds: Range<u64>) {
    let mut total = Tally::default();
    for seed in seeds {
        match Run::new(seed).play() {
            Ok(tally) => total += tally,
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
fn a_seed_always_gives_the_same_history() {
    for seed in 0..5 {
        assert_eq!(Run::new(seed).play().unwrap(), Run::new(seed).play().unwrap());
    }
}

#[test]
fn later_seeds_that_once_failed_pass() {
    for seed in [4132, 4273, 7812, 9035, 52097, 55957] {
        Run::new(seed).play().unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
}
