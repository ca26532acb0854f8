//! The plugins that decide who may pass. They run before a request is held, so one that is refused wakes nothing.

mod basic;
mod forward;
mod htpasswd;
mod limits;
mod rate;

pub use basic::Passwords;
pub use forward::Doorman;
pub use limits::{BodyLimit, Closed, SourceRanges};
pub use rate::Throttle;
