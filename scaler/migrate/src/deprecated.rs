//! The former names of public items, kept so that programs written against them still compile.

#![allow(missing_docs, reason = "each deprecation note names the documented item")]

use crate::report::Compatibility;

#[deprecated(note = "use `Compatibility`")]
pub type Standing = Compatibility;
