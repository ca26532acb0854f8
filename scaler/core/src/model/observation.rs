//! What the core is told, by its back end and by its links.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tidegate_api::pages::PageError;
use tidegate_api::{Key, Kind, Material, Object, Settings, Source};
use tidegate_proto::{EndpointId, Page, Report};

use super::action::WriteId;
use super::peer::{GatewayId, PeerReport, SlotGrant};
use super::workload::Workload;

/// A change in the world. Each gives the whole new state of what it names.
#[derive(Clone, Debug)]
pub enum Observation {
    /// The cluster-wide settings.
    Settings(Arc<Settings>),
    /// An object was created or changed.
    Object(Object),
    /// An object is gone.
    ObjectGone(Kind, Key),
    /// The workload of the Revision with this key; `None` when it has none.
    Workload(Key, Option<Workload>),
    /// An image is now on the node of this pod. It only serves to time a cold start.
    ImagePulled(EndpointId),
    /// The page in the ConfigMap with this key; `None` once nothing names it.
    Page(Key, Option<Result<Page, PageError>>),
    /// What a source holds that [`Output::sources`](crate::Output) has asked for.
    Material(Source, Material),
    /// The release that Gateway API's definitions state, such as `v1.6.1`; empty if they state none.
    GatewayApiVersion(String),
    /// The gateways that are running, this scaler's own included, and whether each is ready.
    Gateways(BTreeMap<GatewayId, bool>),
    /// This scaler leads until the given time. `None` says that the Lease is not, or no longer, its own.
    Leading(Option<Timestamp>),
    /// The quorum in the Lease that this scaler has just written. It comes before that write's `Leading`.
    Quorum(BTreeSet<GatewayId>),
    /// Everything that existed at start-up has been observed. Nothing is reconciled before this.
    Synced,
    /// A write has ended. One that succeeded is observed like any other change, before or after.
    Outcome(WriteId, Result<(), WriteError>),
}

/// Something that arrived on a link.
#[derive(Clone, Debug)]
pub enum Message {
    /// This scaler's gateway has connected, and knows nothing.
    GatewayConnected,
    /// From this scaler's gateway.
    Report(Report),
    /// From another scaler, to the leader.
    Bulletin(GatewayId, PeerReport),
    /// From the leader.
    Directive(SlotGrant),
}

/// Why a write did not happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteError {
    /// Its target had changed, existed already or was gone.
    Conflict,
    /// It was understood and refused, as by validation or a quota.
    Refused(String),
    /// There was no answer, so it may have happened.
    Unavailable(String),
}
