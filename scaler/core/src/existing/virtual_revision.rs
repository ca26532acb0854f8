//! The virtual Revision of an existing workload.
//!
//! A Kubernetes Service with a `scale-target` gets a Revision that exists only in the [`Store`]. Its workload is thus
//! scaled, drained and stopped by the same reconcilers as any Knative Revision. The API server never sees that
//! Revision, so its status is stored in the Service's conditions.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::scaled::{self, CONDITION_PREFIX, MANAGED, ScaleTarget};
use tidegate_api::{
    Condition, ConditionStatus, Key, Kind, KubeService, Object, Revision, RevisionStatus, Status, keys,
};

use crate::apps::lookup::is_released;
use crate::apps::start_state::{Failure, Stage, StartState};
use crate::apps::wake_with::{self, DEPENDENCIES_READY};
use crate::engine::{Store, View};
use crate::knative::stop_status;
use crate::model::{Action, Event, Instance};
use crate::object::conditions::{self, ConditionState, Conditions, HasStatus};

/// The condition that keeps the [`StartState`]'s failure.
const START_FAILED: &str = "StartFailed";
const KPA: &str = "kpa.autoscaling.knative.dev";

/// The virtual Revision of an object, if it is a Kubernetes Service whose workload Tidegate scales.
pub(crate) fn virtual_revision(object: &Object) -> Option<Object> {
    let Object::KubeService(service) = object else { return None };
    ScaleTarget::current(service)?;
    let Key { namespace, name } = scaled::virtual_revision(&object.key());
    let mut annotations = service.metadata.annotations.clone().unwrap_or_default();
    annotations.remove(keys::LAST_APPLIED);
    annotations.insert(keys::CLASS.into(), KPA.into());
    let metadata = ObjectMeta {
        name: Some(name),
        namespace: Some(namespace),
        uid: service.metadata.uid.clone(),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    let status = Some(RevisionStatus { common: stored_status(service), ..RevisionStatus::default() });
    Some(Revision { metadata, status, ..Revision::default() }.into())
}

/// Turns the status writes of a virtual Revision into writes to its Service. Other actions pass unchanged.
pub(crate) fn redirect_writes(view: &View, revision: &Key, actions: Vec<Action>) -> Vec<Action> {
    let Some(service) = scaled::owning_service(revision).and_then(|key| view.get::<KubeService>(&key)) else {
        return actions;
    };
    let Some(workload) = view.workload(revision) else { return Vec::new() };
    let is_running = workload.replicas() > 0
        && workload.live().all(|instance| instance.draining.is_none() && instance.doze.is_none())
        && (workload.live().any(Instance::is_usable)
            || workload.cannot_start()
            || workload.back_off().is_some());
    // A released workload keeps our conditions until it runs again, because they record that we still manage it.
    let is_over = is_released(view, revision) && (is_running || workload.scale.is_none());
    let translated = actions.into_iter().filter_map(|action| match action {
        Action::UpdateStatus(Object::Revision(_)) if is_over => status_update(view, service, BTreeMap::new()),
        Action::UpdateStatus(Object::Revision(updated)) => {
            status_update(view, service, service_conditions(view, service, &updated))
        }
        other => Some(other),
    });
    translated.collect()
}

/// Moves an Event about a virtual Revision to its Service, where users can see it.
pub(crate) fn redirect_event(event: &mut Event, store: &Store) {
    if let Some(service) =
        scaled::owning_service(&event.about.key()).and_then(|key| store.get(Kind::KubeService, &key))
    {
        event.about = service.clone();
    }
}

/// The conditions to store in the Service for this status of its virtual Revision, by their prefixed type.
fn service_conditions(
    view: &View,
    service: &KubeService,
    updated: &Revision,
) -> BTreeMap<String, ConditionState> {
    let meta = &service.metadata;
    let of_app =
        Conditions::after(None, view.now).info_if(DEPENDENCIES_READY, wake_with::condition(view, meta));
    let of_app = stop_status::add_conditions(view, meta, Some(&stored_status(service)), of_app).0.finish();
    let all = updated.common().into_iter().flat_map(|status| &status.conditions).chain(&of_app);
    let failure = StartState::from_status(updated).failure.map(|Failure { count, at }| {
        (START_FAILED, ConditionState::ok_because("", format!("{count} in a row, the last at {at}")))
    });
    let named =
        all.map(|condition| (condition.type_.as_str(), ConditionState::from(condition))).chain(failure);
    let managed = ScaleTarget::current(service)
        .map(|target| (MANAGED.into(), ConditionState::ok_because("", target.to_string())));
    named.map(|(name, condition)| (format!("{CONDITION_PREFIX}{name}"), condition)).chain(managed).collect()
}

/// The write that replaces Tidegate's conditions in the Service and keeps all others, or `None` if nothing changes.
fn status_update(
    view: &View,
    service: &KubeService,
    conditions: BTreeMap<String, ConditionState>,
) -> Option<Action> {
    let old = scaled::conditions(service);
    let named = conditions.iter().map(|(name, condition)| (name.as_str(), condition.clone()));
    let others = old.iter().filter(|condition| !condition.type_.starts_with(CONDITION_PREFIX)).cloned();
    let new: Vec<_> = others.chain(conditions::standard(named, old, &service.metadata, view.now)).collect();
    if new.len() == old.len() && new.iter().all(|condition| old.contains(condition)) {
        return None;
    }
    let mut updated = service.clone();
    updated.status.get_or_insert_default().conditions = Some(new);
    Some(Action::UpdateStatus(updated.into()))
}

/// Reads the virtual Revision's status back from the Service's conditions.
fn stored_status(service: &KubeService) -> Status {
    let ours = scaled::conditions(service).iter().filter_map(|condition| {
        let name = condition.type_.strip_prefix(CONDITION_PREFIX)?;
        let status = [ConditionStatus::True, ConditionStatus::False]
            .into_iter()
            .find(|known| format!("{known:?}") == condition.status);
        Some(Condition {
            type_: name.into(),
            status: status.unwrap_or_default(),
            severity: String::new(),
            reason: if condition.reason == name { String::new() } else { condition.reason.clone() },
            message: condition.message.clone(),
            last_transition_time: Some(condition.last_transition_time.clone()),
        })
    });
    let status = Status { conditions: ours.collect(), ..Status::default() };
    let failure = status.condition(START_FAILED).and_then(|condition| {
        let mut words = condition.message.split(' ');
        Some(Failure { count: words.next()?.parse().ok()?, at: words.next_back()?.parse().ok()? })
    });
    // The workload ran before Tidegate took it over, so its first start needs no verification.
    Status {
        annotations: StartState { stage: Stage::Verified, failure, reserve_failure: None }.annotations(),
        ..status
    }
}
