//! Plays random runs. `simulate SEED` replays one with a trace; `simulate FIRST END` plays a range.
//! With `--outage` first, the runs are long outages of the API server. With `--sleep`, their apps doze and
//! have background jobs.

use std::process::ExitCode;

use tidegate_simulator::{Run, Stats};

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1).peekable();
    let is_outage = arguments.next_if_eq("--outage").is_some();
    let varies_sleep = !is_outage && arguments.next_if_eq("--sleep").is_some();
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
        let run = if varies_sleep { run.with_sleep_policies() } else { run };
        let outcome = if is_outage { run.play_outage() } else { run.play() };
        match outcome {
            Ok(stats) => {
                total += stats;
                passed += 1;
            }
            Err(violation) => {
                let replay = match (is_outage, varies_sleep) {
                    (true, _) => Run::outage_replay_command(seed),
                    (_, true) => Run::sleep_replay_command(seed),
                    _ => Run::replay_command(seed),
                };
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
