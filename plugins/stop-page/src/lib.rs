//! Refuses the requests of a stopped app, and words every refusal in a form that its caller accepts.

mod answer;
mod format;
mod stop;

pub use answer::{Answer, grpc_trailers};
pub use format::is_grpc;
pub use stop::StopPage;
