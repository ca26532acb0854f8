//! The keeper process itself: it starts the program, reaps its orphans, and kills what is left when it ends.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::{Exit, Launch, Report};

/// Runs as a keeper, with the control socket as standard input. Returns when the program and all its descendants are
/// gone.
pub fn keep() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_name(super::NAME)?;
        nix::sys::prctl::set_child_subreaper(true)?;
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut commands = BufReader::new(socket.try_clone()?).lines();
    let Some(first) = commands.next() else { return Ok(()) };
    let launch: Launch = serde_json::from_str(&first?)?;

    let exit = match start(&launch) {
        Ok(app) => {
            let terminating = Arc::new(AtomicBool::new(false));
            let flag = terminating.clone();
            report(&socket, &Report::Started { pid: app.as_raw() });
            // Each line from the parent asks for SIGTERM. The end of the stream means SIGKILL, whether the parent
            // asked for it or died.
            let listener = thread::Builder::new().spawn(move || {
                for _ in commands.map_while(Result::ok) {
                    flag.store(true, Ordering::SeqCst);
                    let _ = killpg(app, Signal::SIGTERM);
                }
                flag.store(false, Ordering::SeqCst);
                let _ = killpg(app, Signal::SIGKILL);
                kill_children();
            });
            let exit = match listener {
                Ok(_) => wait_for(app, &terminating),
                Err(error) => Exit::NotStarted(error.to_string()),
            };
            kill_descendants(app);
            exit
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Exit::NotFound,
        Err(error) => Exit::NotStarted(error.to_string()),
    };
    report(&socket, &Report::Ended(exit));
    Ok(())
}

fn start(launch: &Launch) -> io::Result<Pid> {
    let child = Command::new(&launch.program)
        .args(&launch.args)
        .envs(&launch.env)
        .current_dir(&launch.dir)
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

fn wait_for(app: Pid, terminating: &AtomicBool) -> Exit {
    let exit = loop {
        match waitpid(None, None) {
            Ok(WaitStatus::Exited(pid, code)) if pid == app => break Exit::Code(code),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == app => break Exit::Signal(signal as i32),
            // nix returns EINVAL when a child was killed by a signal that it has no name for. That child may have
            // been an orphan, so keep waiting while the program is alive.
            Err(Errno::EINVAL) if kill(app, None).is_ok() => {}
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => break Exit::Signal(Signal::SIGKILL as i32),
        }
    };
    // A wrapper script exits on SIGTERM at once, while the app that it started is still shutting down. Wait for the
    // whole process group.
    while terminating.load(Ordering::SeqCst) && killpg(app, None).is_ok() {
        if waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status.pid().is_some()) {
            continue;
        }
        thread::sleep(Duration::from_millis(10));
    }
    exit
}

/// Kills and reaps every descendant. The keeper is a subreaper, so it inherits the children of each process that
/// dies, and repeats until none is left.
fn kill_descendants(app: Pid) {
    let _ = killpg(app, Signal::SIGKILL);
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) => {
                kill_children();
                thread::sleep(Duration::from_millis(5));
            }
            _ => {}
        }
    }
}

/// Kills our direct children, including those that left the program's process group, as daemons do.
fn kill_children() {
    let me = std::process::id().to_string();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        let Ok(stat) = fs::read(entry.path().join("stat")) else { continue };
        // "pid (name) state parent ...", where the name may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        if stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(1)) == Some(&me) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

/// Sends a report to the parent. A failure is ignored, because the keeper must still clean up if the parent is gone.
fn report(mut socket: &UnixStream, report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        let _ = socket.write_all(format!("{line}\n").as_bytes());
    }
}
