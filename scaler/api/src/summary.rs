//! What `tidegate stop`, `resume`, `wake` and `rollback` need to know of a Service or Revision, from either back end.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::scaled::{self, CONDITION_PREFIX, ScaleTarget};
use crate::{ConditionStatus, Key, Kind, KubeService, Object, is_stopped, keys};

/// The condition that an object has while it is stopped.
pub const STOPPED: &str = "Stopped";
/// The reason of that condition when only the schedule has stopped the Service.
pub const CLOSED: &str = "Closed";

/// A Service or Revision without its spec, which may hold secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    /// Whether it is a Revision.
    pub is_revision: bool,
    /// The scaled workload, if the object is a Kubernetes Service. It is not serialized, because only `tidegate run`
    /// sends summaries, and it has no such Services.
    #[serde(skip)]
    pub scale_target: Option<ScaleTarget>,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Whether it has the annotation that stops it.
    pub switched_off: bool,
    /// The reason and message of its `Stopped` condition, if it has one.
    pub stopped: Option<(String, String)>,
    /// The Revision that serves while it is stopped.
    pub stop_revision: Option<String>,
    /// Why it is not ready, unless it is.
    pub unready: Option<String>,
    /// The instances that it has.
    pub instances: i32,
    /// The instances that it should have.
    pub desired: i32,
    /// The percentage of a Service's traffic that each Revision gets, for those that get any.
    pub shares: BTreeMap<String, i64>,
    /// Whether every gateway serves a Service with those shares.
    pub is_routed: bool,
    /// When a Revision last became or ceased to be named by a Route.
    pub last_routed: Option<Timestamp>,
    /// Whether a Revision's traffic was taken back by a rollback.
    pub was_rolled_back: bool,
}

impl Summary {
    /// Summarizes a Service, a Revision or a scaled Kubernetes Service. Returns `None` for anything else.
    pub fn from_object(object: &Object) -> Option<Self> {
        let (status, instances, desired) = match object {
            Object::Service(service) => (service.status.clone().unwrap_or_default().common, None, None),
            Object::Revision(revision) => {
                let status = revision.status.clone().unwrap_or_default();
                (status.common, status.actual_replicas, status.desired_replicas)
            }
            Object::KubeService(service) => return Self::from_scaled_service(service),
            _ => return None,
        };
        let (meta, Key { namespace, name }) = (object.meta(), object.key());
        let ready = status.condition("Ready").cloned().unwrap_or_default();
        Some(Self {
            is_revision: object.kind() == Kind::Revision,
            scale_target: None,
            namespace,
            name,
            labels: meta.labels.clone().unwrap_or_default(),
            switched_off: is_stopped(meta),
            stopped: status
                .condition(STOPPED)
                .map(|stopped| (stopped.reason.clone(), stopped.message.clone())),
            stop_revision: keys::annotation(meta, keys::STOP_REVISION).map(String::from),
            unready: (ready.status != ConditionStatus::True).then_some(ready.reason),
            instances: instances.unwrap_or(0),
            desired: desired.unwrap_or(0),
            shares: shares(object),
            is_routed: status
                .condition("RoutesReady")
                .is_some_and(|routes| routes.status == ConditionStatus::True),
            last_routed: keys::annotation(meta, keys::ROUTING_STATE_MODIFIED)
                .and_then(|text| text.parse().ok()),
            was_rolled_back: keys::annotation(meta, keys::ROLLED_BACK).is_some(),
        })
    }

    /// A Kubernetes Service's status has no replica counts, so the caller has to read them from the workload.
    fn from_scaled_service(service: &KubeService) -> Option<Self> {
        let (meta, Key { namespace, name }) = (&service.metadata, Key::from_meta(&service.metadata));
        let condition = |name| {
            scaled::conditions(service)
                .iter()
                .find(|condition| condition.type_.strip_prefix(CONDITION_PREFIX) == Some(name))
        };
        Some(Self {
            scale_target: Some(ScaleTarget::annotated(service)?),
            namespace,
            name,
            labels: meta.labels.clone().unwrap_or_default(),
            switched_off: is_stopped(meta),
            stopped: condition(STOPPED).map(|stopped| (stopped.reason.clone(), stopped.message.clone())),
            unready: match condition("Ready") {
                Some(ready) => (ready.status != "True").then(|| ready.reason.clone()),
                None => Some("Unknown".into()),
            },
            ..Self::default()
        })
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        match self.scale_target {
            Some(_) => Kind::KubeService,
            None if self.is_revision => Kind::Revision,
            None => Kind::Service,
        }
    }

    /// Its namespace and name.
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

fn shares(object: &Object) -> BTreeMap<String, i64> {
    let mut shares = BTreeMap::new();
    let Object::Service(service) = object else { return shares };
    for target in service.status.iter().flat_map(|status| &status.traffic) {
        if let (Some(name), Some(percent @ 1..=100)) = (&target.revision_name, target.percent) {
            *shares.entry(name.clone()).or_default() += percent;
        }
    }
    shares
}
