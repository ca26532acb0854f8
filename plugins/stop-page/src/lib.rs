//! Refuses the requests of a stopped app, sorts those of a sleeping one, and words every refusal in a form that
//! its caller accepts.

mod answer;
mod format;
mod sleep;
mod stop;
mod template;
mod wording;

pub use answer::{Answer, grpc_trailers};
pub use format::is_grpc;
pub use sleep::Sleeper;
pub use stop::StopPage;
