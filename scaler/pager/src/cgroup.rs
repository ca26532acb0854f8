//! Measures and reclaims the memory of one cgroup and its descendants, under either version of cgroups.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::thread::JoinHandleExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::pthread::pthread_kill;
use nix::sys::signal::Signal;
use tidegate_core::Obstacle;

use crate::node::{self, read_field, read_number};

/// Interrupts a write to `memory.force_empty`. The process must have a handler for it.
pub(crate) const INTERRUPT: Signal = Signal::SIGURG;
const MAX_FORCE_EMPTY_TIME: Duration = Duration::from_millis(200);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(2);
const DEFAULT_SWAPPINESS: u64 = 60;

/// A cgroup with the memory controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    path: PathBuf,
    version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    V1,
    V2,
}

/// Files that have been given other values, which get their own back when this is dropped.
#[derive(Default)]
struct Overrides(Vec<(PathBuf, u64)>);

impl Cgroup {
    /// Fails if the folder is not a cgroup with the memory controller.
    pub fn open(path: &Path) -> io::Result<Self> {
        let version = if path.join("memory.current").exists() { Version::V2 } else { Version::V1 };
        let cgroup = Self { path: path.into(), version };
        cgroup.resident().map(|_| cgroup)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Fails if the kernel would not page it out.
    pub(crate) fn check(&self) -> Result<(), Obstacle> {
        if self.version == Version::V1 {
            return Ok(());
        }
        if !self.path.join("memory.reclaim").exists() {
            let message =
                "The kernel has no memory.reclaim, so dozing frees no memory. It came with Linux 5.19.";
            return Err(Obstacle::new("KernelTooOld", message));
        }
        if node::has_zero_swappiness() {
            let message =
                "The machine's vm.swappiness is 0, so dozing frees no memory. Raise it to at least 1.";
            return Err(Obstacle::new("NoSwap", message));
        }
        Ok(())
    }

    /// The bytes that it has in memory. Unlike its processes' RSS, this includes their page cache and swap cache.
    pub(crate) fn resident(&self) -> io::Result<u64> {
        read_number(self.path.join(match self.version {
            Version::V1 => "memory.usage_in_bytes",
            Version::V2 => "memory.current",
        }))
    }

    /// The bytes that it has in swap alone.
    pub(crate) fn swapped(&self) -> u64 {
        let stat = |key| read_field(self.path.join("memory.stat"), key).unwrap_or(0);
        match self.version {
            Version::V1 => stat("total_swap"),
            Version::V2 => read_number(self.path.join("memory.swap.current"))
                .unwrap_or(0)
                .saturating_sub(stat("swapcached")),
        }
    }

    /// Pages out about this many bytes, or fewer if no more can go yet. It blocks meanwhile.
    ///
    /// The cgroup is allowed to swap only for the length of this call. It thus needs no cleaning up after it wakes or
    /// the pager dies, and cannot use swap to exceed its memory limit.
    pub(crate) fn reclaim(&self, bytes: u64) -> io::Result<()> {
        let mut overrides = Overrides::default();
        for folder in subtree(&self.path) {
            match self.version {
                Version::V1 => {
                    let swappiness = folder.join("memory.swappiness");
                    if read_number(&swappiness).is_ok_and(|swappiness| swappiness == 0) {
                        overrides.raise(swappiness, DEFAULT_SWAPPINESS)?;
                    }
                }
                // The kubelet sets this limit to 0 by default. What is in swap stays there when it is lowered again.
                Version::V2 => {
                    let used = read_number(folder.join("memory.swap.current")).unwrap_or(0);
                    overrides.raise(folder.join("memory.swap.max"), used + 2 * bytes)?;
                }
            }
        }
        let written = match self.version {
            Version::V1 => self.force_empty(bytes),
            Version::V2 => fs::write(self.path.join("memory.reclaim"), bytes.to_string()),
        };
        match written {
            // `EAGAIN` says that less was reclaimed than was asked for, which is usual while pages are being written.
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(()),
            other => other,
        }
    }

    /// `memory.force_empty` takes no amount, and would write all of the memory at the disk's full speed. So its write
    /// is made on another thread, and interrupted once enough has gone.
    fn force_empty(&self, bytes: u64) -> io::Result<()> {
        let mut file = File::options().write(true).open(self.path.join("memory.force_empty"))?;
        let (goal, swap_limit) = (self.resident()?.saturating_sub(bytes), node::swapped_out() + bytes);
        let began = Instant::now();
        // `write_all` would start again after the interruption.
        let writer = thread::Builder::new().spawn(move || file.write(b"0").map(drop))?;
        while !writer.is_finished() {
            let is_enough = !self.resident().is_ok_and(|resident| resident > goal)
                || node::swapped_out() >= swap_limit
                || began.elapsed() >= MAX_FORCE_EMPTY_TIME;
            if is_enough {
                // This fails only if the thread has just ended by itself.
                let _ = pthread_kill(writer.as_pthread_t(), INTERRUPT);
            }
            thread::sleep(PROGRESS_INTERVAL);
        }
        writer.join().map_err(|_| io::Error::other("the thread that reclaims has panicked"))?
    }
}

impl Overrides {
    /// Raises a file's number to `value`. A file that is missing, or says `max`, limits nothing and is left alone.
    fn raise(&mut self, file: PathBuf, value: u64) -> io::Result<()> {
        if let Some(own) = read_number(&file).ok().filter(|own| *own < value) {
            fs::write(&file, value.to_string())?;
            self.0.push((file, own));
        }
        Ok(())
    }
}

impl Drop for Overrides {
    fn drop(&mut self) {
        for (file, own) in &self.0 {
            // This fails only if the cgroup is gone.
            let _ = fs::write(file, own.to_string());
        }
    }
}

/// The folders directly inside one.
pub(crate) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// A pod's cgroup and those of its containers. Any below those were made by the app, whose limits are its own affair.
fn subtree(pod: &Path) -> impl Iterator<Item = PathBuf> {
    children(pod).chain([pod.to_owned()])
}
