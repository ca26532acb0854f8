//! One TCP connection that is forwarded as it is. Start reading in [`proxy`].
//!
//! To the activator it is one long request: it is held while its pool wakes, takes a slot, and counts as load.

mod admission;
mod connection;
mod proxy;
mod proxy_protocol;
mod relay;

pub(crate) use self::connection::TcpClient;
pub(crate) use self::proxy::{Ending, TcpProxy};
