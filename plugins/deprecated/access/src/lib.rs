//! Deprecated. Each plugin of this crate now has a crate of its own, and `tidegate-builtin` registers them all.

#![allow(deprecated)]

mod deprecated;

pub use deprecated::*;
