//! Runs this same command as a child, and starts it again when it crashes.
//!
//! If the scaler's container exited, the kubelet would mark the whole pod as not ready, and the healthy gateway
//! in that pod would lose its traffic. So the container's first process is this supervisor, which stays up.

use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

const SUPERVISED_VARIABLE: &str = "TIDEGATE_SUPERVISED";
/// A child that keeps crashing is started no more often than this.
const MIN_RESTART_INTERVAL: Duration = Duration::from_secs(1);

pub fn is_supervised() -> bool {
    std::env::var_os(SUPERVISED_VARIABLE).is_some()
}

/// Returns when the child exits with 0, or with 1 after printing an error. Any other exit is a crash.
#[tokio::main(flavor = "current_thread")]
pub async fn run() -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).env(SUPERVISED_VARIABLE, "1").kill_on_drop(true);
    loop {
        let started = Instant::now();
        let mut child = command.spawn()?;
        let status = tokio::select! {
            status = child.wait() => status?,
            _ = terminate.recv() => {
                if let Some(pid) = child.id() {
                    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM)?;
                }
                child.wait().await?;
                return Ok(ExitCode::SUCCESS);
            }
        };
        match status.code() {
            Some(0) => return Ok(ExitCode::SUCCESS),
            Some(1) => return Ok(ExitCode::FAILURE),
            _ => tracing::error!(%status, "the scaler crashed, and is started again"),
        }
        sleep(MIN_RESTART_INTERVAL.saturating_sub(started.elapsed())).await;
    }
}
