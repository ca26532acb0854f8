//! The back end that runs Revisions as local processes.
//!
//! It plays the parts of a cluster: `store` is the API server, `apply` is `kubectl`, `supervisor` is the ReplicaSet
//! controller and `instance` is the kubelet. The engine makes every decision about scale and status.

mod acme;
mod apply;
mod backend;
mod commands;
mod deprecated;
mod input;
mod instance;
mod keeper;
mod output;
mod pages;
mod paging;
mod saver;
mod secrets;
mod state;
mod status_journal;
mod status_log;
mod store;
mod supervisor;
mod unsupported;
mod watch;

pub use backend::{Error, Options, ProcessBackend};
pub use commands::{CommandError, CommandSender};
#[allow(deprecated)]
pub use deprecated::{Local, Ports, Remote, RemoteError};
pub use keeper::{KEEPER_SUBCOMMAND, keep};
pub use state::StateError;
pub use status_log::GatewayPorts;
