//! What both back ends share around the core.

pub mod prober;
