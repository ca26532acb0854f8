//! The released names of items that have been renamed or moved.

// A re-export cannot be deprecated, but a type alias could neither construct nor match `Sticky(affinity)`.
pub use tidegate_affinity::SessionAffinity as Sticky;
