//! Taking over from an earlier release. See docs/internals/testing.md.

mod apps;
mod stored;
mod upgrade;
