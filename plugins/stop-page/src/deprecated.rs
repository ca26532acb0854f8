//! The released names of items that have been renamed.

use crate::wake_policy::WakePolicy;

/// Marks requests for the activator.
#[deprecated(note = "use `WakePolicy`")]
pub type Sleeper = WakePolicy;
