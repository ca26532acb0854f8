//! The former names of public items, kept so that programs written against them still compile.

#![allow(missing_docs, reason = "each deprecation note names the documented item")]

use crate::diagnostic::DocumentSource;

#[deprecated(note = "use `DocumentSource`")]
pub type Source = DocumentSource;
