//! The core's inputs: observations from the back end, and messages from the gateway and from other scalers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tidegate_api::pages::PageError;
use tidegate_api::{Key, Kind, Object, SecretData, Settings, Source};
use tidegate_proto::{EndpointId, Page, Report};

use super::action::WriteId;
use super::busy::{BusyAnswer, BusyRequest};
use super::doze::Paging;
use super::peer::{GatewayId, PeerReport, SlotGrant};
use super::workload::Workload;

/// A change that the back end has observed. Each carries the whole new state of its subject, not a difference.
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
    /// The memory of the dozing instances. Nothing is known yet of one that is left out.
    Paging(BTreeMap<EndpointId, Paging>),
    /// The answer to one of [`Output::busy_requests`](crate::Output).
    Busy(Box<BusyRequest>, BusyAnswer),
    /// The page in the ConfigMap with this key; `None` once nothing names it.
    Page(Key, Option<Result<Page, PageError>>),
    /// The data of a Secret or a ConfigMap that [`Output::sources`](crate::Output) asked for.
    Material(Source, SecretData),
    /// The version in Gateway API's CRDs, such as `v1.6.1`. It is empty if they state none.
    GatewayApiVersion(String),
    /// The gateways that are running, this scaler's own included, and whether each is ready.
    Gateways(BTreeMap<GatewayId, bool>),
    /// This scaler leads until the given time. `None` says that the Lease is not, or no longer, its own.
    Leading(Option<Timestamp>),
    /// The quorum in the Lease that this scaler has just written. It comes before that write's `Leading`.
    Quorum(BTreeSet<GatewayId>),
    /// Everything that existed at start-up has been observed. Nothing is reconciled before this.
    Synced,
    /// The result of a write. A successful write is also observed like any other change, either before or after this.
    Outcome(WriteId, Result<(), WriteError>),
}

/// A message from this scaler's gateway or from another scaler.
#[derive(Clone, Debug)]
pub enum Message {
    /// This scaler's gateway has connected, and needs its whole configuration.
    GatewayConnected,
    /// A report from this scaler's gateway.
    Report(Report),
    /// A follower's report to the leader.
    Bulletin(GatewayId, PeerReport),
    /// The leader's grant of slots to this scaler's gateway.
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
