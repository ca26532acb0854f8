//! What both back ends share around the core.
