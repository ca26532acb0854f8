//! The plugin traits and the per-request context.
