//! Plays random runs. `simulate SEED` replays one with a trace; `simulate FIRST END` plays a range.
//! With `--outage` first, the runs are long outages of the API server. With `--sleep`, their apps doze and
//! have background jobs. With `--group`, they share a capacity group.

use std::process::ExitCode;

use tidegate_simulator::{Run, Stats};

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1).peekable();
    let mode = arguments.next_if(|argument| ["--outage", "--sleep", "--group"].contains(&argument.as_str()));
    let numbers: Result<Vec<u64>, _> = arguments.map(|argument| argument.parse()).collect();
    let (seeds, traced) = match numbers.as_deref() {
        Ok(&[seed]) => (seed..seed.saturating_add(1), true),
        Ok(&[first, end]) => (first..end, false),
        _ => {
            eprintln!("Give one seed to replay it with a trace, or FIRST END to play the seeds in between.");
            return ExitCode::from(2);
        }
    };
    let (mut total, mut passed, mut failed) = (Stats::default(), 0, 0);
    for seed in seeds {
        let run = if traced { Run::new(seed).traced() } else { Run::new(seed) };
        let (outcome, replay) = match mode.as_deref() {
            Some("--outage") => (run.play_outage(), Run::outage_replay_command(seed)),
            Some("--sleep") => (run.with_sleep_policies().play(), Run::sleep_replay_command(seed)),
            Some("--group") => (run.in_capacity_group().play(), Run::group_replay_command(seed)),
            _ => (run.play(), Run::replay_command(seed)),
        };
        match outcome {
            Ok(stats) => {
                total += stats;
                passed += 1;
            }
            Err(violation) => {
                println!("seed {seed}: {violation}\n  replay: {replay}");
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
