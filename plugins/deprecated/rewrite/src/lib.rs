//! The plugins that change where a request goes and what it and its response say.

mod cors;
mod headers;
mod path;
mod redirect;
mod rewrite;

pub use cors::CrossOrigin;
pub use headers::{RequestHeaders, ResponseHeaders};
pub use redirect::{Redirector, RequireHttps};
pub use rewrite::{RewriteHost, RewritePath};
