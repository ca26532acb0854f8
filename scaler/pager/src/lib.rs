//! Pages the memory of dozing instances out, through their cgroups. `tidegate agent` does so for the pods of a node,
//! and `tidegate run` for its own processes.
//!
//! Nothing is frozen: the kernel pages back in whatever an instance touches. So the pager may stop at any moment,
//! and only memory is lost by that.

mod cgroup;
mod node;
mod pager;
mod pods;
mod processes;
mod schedule;

pub use cgroup::Cgroup;
pub use pager::{DEFAULT_RATE, Pager, Target, Targets};
pub use pods::find_pod_cgroup;
pub use processes::{OwnCgroup, ProcessCgroup};
