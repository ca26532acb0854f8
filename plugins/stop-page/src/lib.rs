//! Refuses the requests of a stopped app, sorts those of a sleeping one, and words every refusal in a form that
//! its caller accepts.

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
pub use wake_policy::WakePolicy;
