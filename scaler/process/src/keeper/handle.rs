//! The parent's side of a keeper: starting, waiting for and stopping a program.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tidegate_pager::ProcessCgroup;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{Exit, KEEPER_SUBCOMMAND, Launch, NAME, Report};

/// A running program. Dropping it kills the program and all that it started.
pub(crate) struct Process {
    keeper: Child,
    commands: OwnedWriteHalf,
    reports: Lines<BufReader<OwnedReadHalf>>,
    group: Option<Pid>,
    exit: Option<Exit>,
}

impl Process {
    /// Starts a program. The pipe carries its standard output and error, in the order written.
    pub async fn start(
        launch: &Launch,
        cgroup: Option<&ProcessCgroup>,
    ) -> io::Result<(Self, pipe::Receiver)> {
        let line = serde_json::to_string(launch)? + "\n";
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (output, sink) = io::pipe()?;
        let keeper = Command::new(own_executable()?)
            .arg0(&*NAME.to_string_lossy())
            .arg(KEEPER_SUBCOMMAND)
            .stdin(OwnedFd::from(theirs))
            .stdout(sink.try_clone()?)
            .stderr(sink)
            // A separate process group keeps Ctrl-C from reaching the app, because requests must be drained first.
            .process_group(0)
            .spawn()?;
        // The keeper starts nothing until it has been sent the line, so all of the program's memory is counted.
        if let Some((cgroup, pid)) = cgroup.zip(keeper.id())
            && let Err(error) = cgroup.add(pid)
        {
            tracing::warn!("an app cannot join its cgroup, so dozing will free none of its memory: {error}");
        }
        ours.set_nonblocking(true)?;
        let (reports, mut commands) = UnixStream::from_std(ours)?.into_split();
        commands.write_all(line.as_bytes()).await?;
        let process =
            Self { keeper, commands, reports: BufReader::new(reports).lines(), group: None, exit: None };
        Ok((process, pipe::Receiver::from_owned_fd(output.into())?))
    }

    /// Waits until the program and all that it started are gone. Cancel-safe.
    pub async fn ended(&mut self) -> Exit {
        let exit = loop {
            if let Some(exit) = &self.exit {
                break exit.clone();
            }
            let line = self.reports.next_line().await.ok().flatten();
            match line.and_then(|line| serde_json::from_str(&line).ok()) {
                Some(Report::Started { pid }) => self.group = Some(Pid::from_raw(pid)),
                Some(Report::Ended(exit)) => self.exit = Some(exit),
                None => {
                    // The keeper itself was killed, so we have to kill the program's process group.
                    if let Some(group) = self.group {
                        let _ = killpg(group, Signal::SIGKILL);
                    }
                    self.exit = Some(Exit::Signal(Signal::SIGKILL as i32));
                }
            }
        };
        let _ = self.keeper.wait().await;
        exit
    }

    /// Sends SIGTERM to the program's process group, and SIGKILL once `grace` is over.
    /// Returns whether SIGTERM was enough.
    pub async fn stop(&mut self, grace: Duration) -> bool {
        let _ = self.commands.write_all(b"\n").await;
        if timeout(grace, self.ended()).await.is_ok() {
            return true;
        }
        let _ = self.commands.shutdown().await;
        self.ended().await;
        false
    }
}

fn own_executable() -> io::Result<PathBuf> {
    // `/proc/self/exe` still works after an upgrade has replaced the file.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
