//! The resource types, the cluster-wide settings, and the one set of defaults and validation rules
//! that `tidegate check`, the local back end, the webhook and the controller share.

pub mod acme;
mod admit;
mod class;
mod crds;
pub mod dependencies;
mod deprecated;
pub mod duration;
mod findings;
pub mod foreign;
pub mod gateway;
mod htpasswd;
pub mod keys;
mod limits;
pub mod names;
pub mod nginx;
mod no_wake;
mod object;
mod object_key;
pub mod pages;
pub mod plugins;
mod reserve;
mod resources;
mod rollout;
pub mod scaled;
mod scaling;
mod schedule;
mod secret_data;
mod selector;
mod settings;
mod sleep;
mod summary;
pub mod tcp;
mod value;

pub use admit::{Admit, known_annotations};
pub use class::Class;
pub use crds::crds;
#[allow(deprecated)]
pub use deprecated::{Gate, Material};
pub use findings::{Finding, Findings, closest};
pub use limits::{Limits, is_stopped};
pub use no_wake::no_wake;
pub use object::{Kind, Object, ObjectError};
pub use object_key::Key;
pub use reserve::Reserve;
pub use resources::*;
pub use rollout::{RolloutPolicy, Surge};
pub use scaling::{Aggregation, Metric, Scaling};
pub use schedule::{Period, Schedule};
pub use secret_data::{SecretData, Source};
pub use selector::{parse_selector, selects};
pub use settings::*;
pub use sleep::{BusyCheck, BusyCredential, SleepPolicy, awake_until};
pub use summary::{CLOSED, STOPPED, Summary};
pub use tidegate_plugin::is_local;
pub use value::parse_quantity;
