//! Plays random runs. `simulate SEED` replays one with a trace; `simulate FIRST END` plays a range.

use std::process::ExitCode;

use tidegate_simulator::{Run, Tally};

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let (seeds, traced) = match numbers.as_deref() {
        Ok(&[seed]) => (seed..seed.saturating_add(1), true),
        Ok(&[first, end]) => (first..end, false),
        _ => {
            eprintln!("Give one seed to replay it with a trace, or FIRST END to play the seeds in between.");
            return ExitCode::from(2);
        }
    };
    let (mut total, mut passed, mut failed) = (Tally::default(), 0, 0);
    for seed in seeds {
        let run = if traced { Run::new(seed).traced() } else { Run::new(seed) };
        match run.play() {
            Ok(tally) => {
                total += tally;
                passed += 1;
            }
            Err(violation) => {
                println!("seed {seed}: {violation}\n  replay: {}", Run::replay_command(seed));
                failed += 1;
            }
        }
        if (passed + failed) % 1000 == 0 {
            eprintln!("{passed} passed and {failed} failed so far");
        }
    }
    println!("{passed} passed, {failed} failed; {total:?}");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
