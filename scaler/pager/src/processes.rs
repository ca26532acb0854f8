//! Makes cgroups for the processes of `tidegate run`, inside the one that it runs in.

use std::path::{Path, PathBuf};
use std::{fs, io, process};

use tidegate_core::Obstacle;

use crate::cgroup::{Cgroup, children};

const MOUNT: &str = "/sys/fs/cgroup";
/// The name of each cgroup that is made here goes on with its maker's process id.
const PREFIX: &str = "tidegate-";

/// The cgroup that this process was started in.
#[derive(Debug)]
pub struct OwnCgroup(PathBuf);

/// The cgroup of one instance. Dropping it removes the cgroup.
#[derive(Debug)]
pub struct ProcessCgroup(Cgroup);

impl OwnCgroup {
    /// Makes the cgroup ready to have others inside it. Call this before any child process is started.
    pub fn prepare() -> Result<Self, Obstacle> {
        let own = Self::find().map_err(not_allowed)?;
        own.remove_leftovers();
        Ok(own)
    }

    /// Makes a cgroup for the instance of this name.
    pub fn create(&self, instance: &str) -> Result<ProcessCgroup, Obstacle> {
        let path = self.0.join(format!("{PREFIX}{}-{instance}", process::id()));
        fs::create_dir(&path).and_then(|()| Cgroup::open(&path)).map(ProcessCgroup).map_err(not_allowed)
    }

    fn find() -> io::Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let path_in = |controller: &str| {
            memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|name| name == controller).then(|| path.trim_start_matches('/'))
            })
        };
        if let Some(path) = path_in("memory") {
            return Ok(Self(Path::new(MOUNT).join("memory").join(path)));
        }
        // The line of version 2 names no controller.
        let own = Self(Path::new(MOUNT).join(path_in("").ok_or(io::ErrorKind::Unsupported)?));
        own.delegate_memory()?;
        Ok(own)
    }

    /// Under version 2, a cgroup other than the root cannot both have processes and hand a controller down. So this
    /// process moves into a leaf, provided that no other process shares the cgroup.
    fn delegate_memory(&self) -> io::Result<()> {
        let pid = process::id().to_string();
        if fs::read_to_string(self.0.join("cgroup.procs"))?.trim() == pid {
            let leaf = self.0.join(format!("{PREFIX}{pid}-main"));
            fs::create_dir_all(&leaf)?;
            fs::write(leaf.join("cgroup.procs"), pid)?;
        }
        fs::write(self.0.join("cgroup.subtree_control"), "+memory")
    }

    /// Removes the cgroups of earlier runs that were killed. The kernel refuses to remove one that has processes.
    fn remove_leftovers(&self) {
        for child in children(&self.0) {
            let maker =
                child.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX)?.split_once('-'));
            let maker = maker.and_then(|(pid, _)| pid.parse::<u32>().ok());
            if maker.is_some_and(|pid| !Path::new("/proc").join(pid.to_string()).exists()) {
                let _ = fs::remove_dir(&child);
            }
        }
    }
}

impl ProcessCgroup {
    /// Moves a process in. The memory that it already has stays charged to its earlier cgroup.
    pub fn add(&self, pid: u32) -> io::Result<()> {
        fs::write(self.0.path().join("cgroup.procs"), pid.to_string())
    }

    /// What the pager needs of it.
    pub fn cgroup(&self) -> &Cgroup {
        &self.0
    }
}

impl Drop for ProcessCgroup {
    fn drop(&mut self) {
        // If this fails, the next run removes it.
        let _ = fs::remove_dir(self.0.path());
    }
}

fn not_allowed(error: io::Error) -> Obstacle {
    let message = format!(
        "Tidegate cannot make a cgroup for the app ({error}), so dozing frees no memory. Start Tidegate in a cgroup of \
         its own, as with `systemd-run --user --scope --property Delegate=yes tidegate run`."
    );
    Obstacle::new("NoCgroup", message)
}
