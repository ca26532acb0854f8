//! The error with which a config is refused.

use std::fmt;

/// Why a config cannot be used. It reads as `field: cause; fix`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigError {
    /// The path within the config, such as `allow[2]`. It is empty if the config as a whole is at fault.
    pub field: String,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub fix: String,
}

impl ConfigError {
    /// `cause` and `fix` start in lower case and have no full stop. Users see them, so they must quote no secret.
    pub fn new(field: impl Into<String>, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into(), fix: fix.into() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        write!(f, "{}; {}", self.cause, self.fix)
    }
}

impl std::error::Error for ConfigError {}
