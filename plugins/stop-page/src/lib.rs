//! Refuses the requests of a stopped app, decides which requests may wake a sleeping one, and renders every refusal
//! in a format that its caller accepts.

mod answer;
mod deprecated;
mod format;
mod render;
mod stop;
mod template;
mod wake_policy;

pub use answer::{Answer, grpc_trailers};
pub use deprecated::*;
pub use stop::StopPage;
pub use tidegate_plugin::is_grpc;
pub use wake_policy::{WakePolicy, is_navigation};
