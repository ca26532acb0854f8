//! Deprecated. Each plugin of this crate now has a crate of its own, and `tidegate-builtin` registers them all.

#![allow(deprecated)]

mod deprecated;
mod unreleased;

pub use deprecated::*;
pub use unreleased::*;
