//! The released names of items that have been renamed or moved.

use tidegate_affinity::SessionAffinity;
use tidegate_proto::Affinity;

/// Sets the request's affinity key.
#[deprecated(note = "use `tidegate_affinity::SessionAffinity`")]
pub type Sticky = SessionAffinity;

/// The constructor of the tuple struct that had this name.
#[deprecated(note = "use `tidegate_affinity::SessionAffinity`")]
#[expect(non_snake_case, reason = "it stands in for a tuple struct's constructor")]
pub const fn Sticky(affinity: Affinity) -> SessionAffinity {
    SessionAffinity(affinity)
}
