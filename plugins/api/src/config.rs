//! What plugins' configs are made of: common values, references to Secrets and Services, and errors.

mod error;
mod parse;
mod references;
mod values;

pub use error::ConfigError;
pub(crate) use parse::{parse, suggest};
pub use references::{BackendRef, SecretKeyRef};
pub use values::{
    ByteSize, GoDuration, IpRange, check_header_name, check_hostname, check_url, check_variables,
};
