//! Knative's pod autoscaler (KPA), which turns load samples into a number of instances.
//!
//! The `revision` module applies `min-scale`, `max-scale` and the last step to zero on top of that number.

mod kpa;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use self::kpa::{Autoscaler, PERIOD, Snapshot, instances_for};
