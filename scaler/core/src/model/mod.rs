//! The plain types that drivers and other scalers exchange with the core.

mod action;
mod event;
mod ids;
mod observation;
mod peer;
mod workload;

pub use self::action::{Action, Write, WriteId, deletion_cost};
pub use self::event::Notice;
pub(crate) use self::ids::{mapping_id, page_id, pool_id, port_pool_id, revision_of, route_id};
pub use self::observation::{Message, Observation, WriteError};
pub(crate) use self::peer::{Applied, Expiry, Grant, Grants, Serial, Slots};
pub use self::peer::{Bulletin, Directive, GatewayId};
pub use self::workload::{Fault, FaultKind, Foreign, Instance, Phase, Scale, Tier, Workload};
