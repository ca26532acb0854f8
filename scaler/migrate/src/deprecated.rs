//! The former names of public items, kept so that programs written against them still compile.

// A re-export cannot be deprecated, but a type alias would break `use Standing::*`.
pub use crate::report::Compatibility as Standing;
