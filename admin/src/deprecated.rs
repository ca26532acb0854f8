//! The former names of public items, kept so that programs written against a release still compile.

/// The former name of [`ControlResponse`](crate::ControlResponse).
#[deprecated(note = "use `ControlResponse`")]
pub type Outcome = crate::control::ControlResponse;
