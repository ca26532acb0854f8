//! The back end that runs Revisions as local processes.
//!
//! It plays the parts of a cluster: `store` is the API server, `apply` is `kubectl`, `supervisor` is the ReplicaSet
//! controller and `instance` is the kubelet. The engine makes every decision about scale and status.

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
