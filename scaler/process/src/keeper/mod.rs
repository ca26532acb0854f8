//! Runs a program so that none of its descendants outlives it, or Tidegate.
//!
//! Each program runs under a keeper, which has the job of a container runtime's shim. The keeper is a copy of this
//! executable that adopts the program's orphans, and is connected to Tidegate by a socket. However Tidegate ends,
//! even by `kill -9`, the kernel closes that socket, and the keeper then kills all its descendants. The two sides
//! exchange lines of JSON.

mod handle;
mod inside;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

pub(crate) use handle::Process;
pub use inside::keep;

/// The hidden subcommand by which the executable must call [`keep`].
pub const KEEPER_SUBCOMMAND: &str = "keep";

/// A keeper's process name. It differs from Tidegate's, so that `killall tidegate` leaves the keepers alive to clean
/// up.
const NAME: &std::ffi::CStr = c"tg-keeper";

/// A program to run: the first line that a keeper is sent. Any later line means SIGTERM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub program: OsString,
    pub args: Vec<String>,
    /// Added to our own environment.
    pub env: BTreeMap<String, String>,
    pub dir: PathBuf,
}

/// A message from a keeper to its parent.
#[derive(Debug, Serialize, Deserialize)]
enum Report {
    Started { pid: i32 },
    Ended(Exit),
}

/// How a program ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Code(i32),
    Signal(i32),
    NotFound,
    NotStarted(String),
}

impl Exit {
    /// The exit code as a shell or a container runtime gives it.
    pub fn code(&self) -> i32 {
        match self {
            Self::Code(code) => *code,
            Self::Signal(signal) => 128 + signal,
            Self::NotFound => 127,
            Self::NotStarted(_) => 126,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
            Self::NotFound => f.write_str("was not found"),
            Self::NotStarted(why) => write!(f, "could not be started: {why}"),
        }
    }
}
