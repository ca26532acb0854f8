//! The back end that runs Revisions as local processes.
//!
//! It stands in for a cluster: `store` for the API server, `apply` for `kubectl`, `supervisor` for
//! ReplicaSets and `instance` for the kubelet. Every decision about scale and status is the core's.

mod announce;
mod apply;
mod backend;
mod input;
mod instance;
mod keeper;
mod limits;
mod materials;
mod output;
mod pages;
mod remote;
mod saver;
mod state;
mod store;
mod supervisor;
mod watch;

pub use announce::Ports;
pub use backend::{Error, Local, Options};
pub use keeper::{KEEPER_SUBCOMMAND, keep};
pub use remote::{Remote, RemoteError};
pub use state::StateError;
