//! The plain types that drivers and other scalers exchange with the core.

mod action;
mod busy;
mod certificate_demand;
mod doze;
mod event;
mod ids;
mod observation;
mod peer;
mod workload;

pub use self::action::{Action, Write, WriteId, deletion_cost};
pub use self::busy::{BusyAnswer, BusyRequest};
pub use self::certificate_demand::CertificateDemand;
pub use self::doze::{Doze, Obstacle, Paging, Size};
pub use self::event::Event;
pub(crate) use self::ids::{
    cluster_ip_pool_id, external_pool_id, mapping_id, page_id, pool_id, port_pool_id, revision_of, route_id,
    source_id,
};
pub use self::observation::{Message, Observation, WriteError};
pub(crate) use self::peer::{Applied, Expiry, Grants, PoolGrant, Serial, Slots};
pub use self::peer::{GatewayId, PeerReport, SlotGrant};
pub use self::workload::{ExistingWorkload, Fault, FaultKind, Instance, Phase, Scale, Tier, Workload};
