//! Knative's resource types, the cluster-wide settings, and the one set of defaults and validation rules
//! that `tidegate check`, the local back end, the webhook and the controller share.

mod admit;
mod crds;
pub mod duration;
mod findings;
pub mod keys;
mod limits;
pub mod names;
mod object;
mod resources;
mod rollout;
mod scaling;
mod settings;
mod value;

pub use admit::{Admit, known_annotations};
pub use crds::crds;
pub use findings::{Finding, Findings, closest};
pub use limits::{Limits, is_stopped};
pub use object::{Key, Kind, Object, ObjectError};
pub use resources::*;
pub use rollout::{RolloutPolicy, Surge};
pub use scaling::{Aggregation, Class, Metric, Scaling};
pub use settings::*;
