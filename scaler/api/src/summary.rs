//! What `tidegate stop` and `resume` need to know of a Service or Revision, from either back end.

use std::collections::BTreeMap;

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
