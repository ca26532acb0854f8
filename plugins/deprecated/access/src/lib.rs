//! The plugins that decide who may pass. They run before a request is held, so one that is refused wakes nothing.

mod basic;
mod connection_auth;
mod forward;
mod hashing;
mod htpasswd;
mod limits;
mod rate;

pub use basic::{PasswordFile, Passwords};
pub use connection_auth::signs_in_connection;
pub use forward::Doorman;
pub use hashing::HashingShare;
pub use limits::{BodyLimit, Closed, SourceRanges};
pub use rate::Throttle;
