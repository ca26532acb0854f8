//! A Revision's Deployment or HPA as it was last seen, and whether it has drifted from what we want.
//!
//! The API server fills in defaults, and other webhooks may add more, so a stored object never equals what we wrote.
//! It is compared instead with the object that the server returned for our last write.

use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tidegate_core::{Fault, FaultKind, Scale, Tier};

use super::actions::{DRAIN_CANCELLED, scale_version};

/// Annotation: a hash of what was last written, from which a new leader can tell whether the object is out of date.
const RENDERED: &str = "tidegate.dev/rendered";
/// The annotation that `kubectl rollout restart` adds to a pod template. It does not count as drift.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The annotation that the Deployment controller maintains. It does not count as drift.
const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";
/// Label: Knative does not update a Deployment while this hash matches. We remove it, or Knative would not restore
/// its sidecar if the user went back to it.
const KNATIVE_HASH: &str = "serving.knative.dev/deployment-hash";
/// Fields whose quantities the API server normalizes, as from `0.5` to `500m`.
const QUANTITY_FIELDS: &[&str] = &["requests", "limits", "sizeLimit", "divisor", "averageValue"];

/// The kinds of child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ChildKind {
    Deployment(Tier),
    Hpa,
}

/// What we keep of a child.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Child {
    pub owner_uid: Option<String>,
    pub resource_version: Option<String>,
    pub scale: Scale,
    /// Why its pods cannot be created.
    pub fault: Option<Fault>,
    /// Its labels, annotations and spec, as JSON text, which is far smaller than the parsed form.
    comparable_state: String,
}

/// What a child should be.
#[derive(Clone, Debug)]
pub(super) struct Desired(Value);

/// A hash of a [`Desired`] together with a stored object. The one from our last write is remembered, and any change
/// on either side gives a different one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SyncHash(String);

impl Child {
    pub fn from_object(object: &DynamicObject) -> Self {
        let replicas = object.data["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok());
        let scale = Scale { replicas: replicas.unwrap_or(0), version: scale_version(&object.metadata) };
        Self {
            owner_uid: controller_uid(&object.metadata).map(str::to_owned),
            resource_version: object.metadata.resource_version.clone(),
            fault: replica_failure(&object.data["status"]).filter(|_| scale.replicas > 0),
            scale,
            comparable_state: comparable_state(json!(object)).to_string(),
        }
    }

    /// A Deployment's pod spec.
    pub fn pod_spec(&self) -> Value {
        let comparable_state: Value = serde_json::from_str(&self.comparable_state).unwrap_or_default();
        comparable_state["spec"]["template"]["spec"].clone()
    }
}

impl Desired {
    pub fn new(mut rendered: Value) -> Self {
        rendered["metadata"]["annotations"][RENDERED] = digest(&rendered.to_string()).into();
        Self(rendered)
    }

    pub fn sync_hash(&self, stored: &Child) -> SyncHash {
        SyncHash(digest(&format!(
            "{}{}",
            self.0["metadata"]["annotations"][RENDERED], stored.comparable_state
        )))
    }

    /// Whether `stored` has every desired field. This is for when we have no hash from a write of our own, as after a
    /// change of leader. It cannot tell a field that someone added from a default.
    pub fn is_contained_in(&self, stored: &Child) -> bool {
        serde_json::from_str(&stored.comparable_state)
            .is_ok_and(|stored| contains_all(&stored, &comparable_state(self.0.clone())))
    }

    /// The object to create. A Deployment starts with no replicas.
    pub fn to_create(&self, kind: ChildKind) -> Value {
        let mut object = self.0.clone();
        if kind != ChildKind::Hpa {
            object["spec"]["replicas"] = 0.into();
        }
        object
    }

    /// Returns `stored` with the desired spec and metadata. The replica count stays, and so do the labels and
    /// annotations that others added.
    pub fn merge_into(&self, mut stored: Value) -> Value {
        for map in ["labels", "annotations"] {
            for (key, value) in self.0["metadata"][map].as_object().into_iter().flatten() {
                stored["metadata"][map][key] = value.clone();
            }
        }
        if let Some(labels) = stored["metadata"]["labels"].as_object_mut() {
            labels.remove(KNATIVE_HASH);
        }
        let old = std::mem::replace(&mut stored["spec"], self.0["spec"].clone());
        if let Some(replicas) = old.get("replicas") {
            stored["spec"]["replicas"] = replicas.clone();
        }
        if let Some(time) = old["template"]["metadata"]["annotations"].get(RESTARTED_AT) {
            stored["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = time.clone();
        }
        stored
    }
}

pub(super) fn controller_uid(meta: &ObjectMeta) -> Option<&str> {
    let mut owners = meta.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.as_str())
}

/// The parts of an object that are compared: labels, annotations and spec, without the fields that others may change.
fn comparable_state(mut object: Value) -> Value {
    let mut remove = |parent: &str, key: &str| object.pointer_mut(parent)?.as_object_mut()?.remove(key);
    remove("/metadata/annotations", DEPLOYMENT_REVISION);
    remove("/metadata/annotations", DRAIN_CANCELLED);
    remove("/spec", "replicas");
    remove("/spec/template/metadata/annotations", RESTARTED_AT);
    let meta = &object["metadata"];
    json!({"labels": meta["labels"], "annotations": meta["annotations"], "spec": object["spec"]})
}

/// Whether `stored` contains everything in `desired`.
fn contains_all(stored: &Value, desired: &Value) -> bool {
    match (stored, desired) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, value)| {
            QUANTITY_FIELDS.contains(&name.as_str()) || contains_all(&stored[name], value)
        }),
        (Value::Array(stored), Value::Array(desired)) => {
            stored.len() == desired.len() && stored.iter().zip(desired).all(|(a, b)| contains_all(a, b))
        }
        // The server leaves zero values out.
        (Value::Null, _) => [json!(null), json!(false), json!(0), json!(""), json!([])].contains(desired),
        _ => stored == desired,
    }
}

fn replica_failure(status: &Value) -> Option<Fault> {
    let mut conditions = status["conditions"].as_array()?.iter();
    let failure = conditions
        .find(|condition| condition["type"] == "ReplicaFailure" && condition["status"] == "True")?;
    let text = |field: &str| failure[field].as_str().unwrap_or_default().to_owned();
    Some(Fault { kind: FaultKind::Resources, reason: text("reason"), message: text("message") })
}

/// A hash that is short enough for an annotation or a message.
pub(super) fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(12).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn desired(image: &str) -> Desired {
        let container = json!({"image": image, "resources": {"limits": {"cpu": "0.5"}}, "tty": false});
        let template = json!({"metadata": {"annotations": {}}, "spec": {"containers": [container]}});
        Desired::new(json!({"metadata": {"labels": {"app": "a"}}, "spec": {"template": template}}))
    }

    /// As the API server would store it, after `edit`.
    fn stored(edit: impl FnOnce(&mut Value)) -> (Value, Child) {
        let mut object = desired("a:1").to_create(ChildKind::Deployment(Tier::Full));
        object["spec"]["template"]["spec"] = json!({"containers": [{"image": "a:1", "resources": {"limits": {"cpu": "500m"}}}], "dnsPolicy": "ClusterFirst"});
        edit(&mut object);
        (object.clone(), Child::from_object(&serde_json::from_value(object).unwrap()))
    }

    #[test]
    fn defaults_scaling_and_restarts_are_no_drift() {
        let (_, fresh) = stored(|_| ());
        let (_, used) = stored(|object| {
            object["spec"]["replicas"] = 3.into();
            object["metadata"]["annotations"][DEPLOYMENT_REVISION] = "2".into();
            object["metadata"]["annotations"][DRAIN_CANCELLED] = "uid/2".into();
            object["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = "now".into();
        });
        assert!(desired("a:1").is_contained_in(&used));
        assert_eq!(desired("a:1").sync_hash(&used), desired("a:1").sync_hash(&fresh));
    }

    #[test]
    fn changes_and_additions_on_either_side_are_drift() {
        let (_, fresh) = stored(|_| ());
        let (_, changed) =
            stored(|object| object["spec"]["template"]["spec"]["containers"][0]["image"] = "b".into());
        let (_, added) = stored(|object| object["spec"]["paused"] = true.into());
        assert!(!desired("a:1").is_contained_in(&changed) && !desired("a:2").is_contained_in(&fresh));
        assert_ne!(desired("a:1").sync_hash(&added), desired("a:1").sync_hash(&fresh));
        assert_ne!(desired("a:2").sync_hash(&fresh), desired("a:1").sync_hash(&fresh));
    }

    #[test]
    fn a_repair_keeps_the_count_and_the_labels_of_others() {
        let (object, _) = stored(|object| {
            object["spec"]["replicas"] = 3.into();
            object["spec"]["paused"] = true.into();
            object["metadata"]["labels"] = json!({"app": "b", "theirs": "x"});
        });
        let repaired = desired("a:1").merge_into(object);
        assert_eq!((&repaired["spec"]["replicas"], &repaired["spec"]["paused"]), (&json!(3), &Value::Null));
        assert_eq!(repaired["metadata"]["labels"], json!({"app": "a", "theirs": "x"}));
    }
}
