//! A Kubernetes Service whose workload we scale.
//!
//! A Revision that exists only in the [`World`] stands in for the workload, so it is scaled, drained and stopped
//! by the same planners as any other. That Revision's status is kept in the Service's conditions.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::scaled::{self, CONDITION_PREFIX, MANAGED, ScaleTarget};
use tidegate_api::{
    Condition, ConditionStatus, Key, Kind, KubeService, Object, Revision, RevisionStatus, Status, keys,
};

use crate::apps::lookup::is_released;
use crate::apps::start_state::{Failure, Record, Stage};
use crate::apps::wake_with::{self, DEPENDENCIES_READY};
use crate::engine::{View, World};
use crate::knative::stop_status;
use crate::model::{Action, Instance, Notice};
use crate::object::conditions::{self, Conditions, Reporting, Verdict};

/// The condition that keeps the [`Record`]'s failure.
const START_FAILED: &str = "StartFailed";
const KPA: &str = "kpa.autoscaling.knative.dev";

pub(crate) fn stand_in(object: &Object) -> Option<Object> {
    let Object::KubeService(service) = object else { return None };
    ScaleTarget::of(service)?;
    let Key { namespace, name } = scaled::stand_in(&object.key());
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

/// Turns what was planned for a stand-in into writes to its Service.
pub(crate) fn translate(view: &View, revision: &Key, actions: Vec<Action>) -> Vec<Action> {
    let Some(service) = scaled::service_of(revision).and_then(|key| view.get::<KubeService>(&key)) else {
        return actions;
    };
    let Some(workload) = view.workload(revision) else { return Vec::new() };
    let is_running = workload.replicas() > 0
        && workload.live().all(|instance| instance.draining.is_none())
        && (workload.live().any(Instance::is_usable)
            || workload.cannot_start()
            || workload.back_off().is_some());
    let is_over = is_released(view, revision) && (is_running || workload.scale.is_none());
    let translated = actions.into_iter().filter_map(|action| match action {
        Action::UpdateStatus(Object::Revision(_)) if is_over => report(view, service, BTreeMap::new()),
        Action::UpdateStatus(Object::Revision(planned)) => {
            report(view, service, verdicts(view, service, &planned))
        }
        other => Some(other),
    });
    translated.collect()
}

/// What is said of a stand-in is said to its Service.
pub(crate) fn readdress(notice: &mut Notice, world: &World) {
    if let Some(service) =
        scaled::service_of(&notice.about.key()).and_then(|key| world.get(Kind::KubeService, &key))
    {
        notice.about = service.clone();
    }
}

fn verdicts(view: &View, service: &KubeService, planned: &Revision) -> BTreeMap<String, Verdict> {
    let meta = &service.metadata;
    let of_app =
        Conditions::after(None, view.now).inform_if(DEPENDENCIES_READY, wake_with::verdict(view, meta));
    let of_app = stop_status::report(view, meta, Some(&stored_status(service)), of_app).0.finish();
    let all = planned.common().into_iter().flat_map(|status| &status.conditions).chain(&of_app);
    let failure = Record::of(planned).failure.map(|Failure { count, at }| {
        (START_FAILED, Verdict::ok_because("", format!("{count} in a row, the last at {at}")))
    });
    let named = all.map(|it| (it.type_.as_str(), Verdict::from(it))).chain(failure);
    let managed =
        ScaleTarget::of(service).map(|target| (MANAGED.into(), Verdict::ok_because("", target.to_string())));
    named.map(|(name, verdict)| (format!("{CONDITION_PREFIX}{name}"), verdict)).chain(managed).collect()
}

/// The write that makes these our conditions, unless they are already.
fn report(view: &View, service: &KubeService, verdicts: BTreeMap<String, Verdict>) -> Option<Action> {
    let old = scaled::conditions(service);
    let named = verdicts.iter().map(|(name, verdict)| (name.as_str(), verdict.clone()));
    let others = old.iter().filter(|it| !it.type_.starts_with(CONDITION_PREFIX)).cloned();
    let new: Vec<_> = others.chain(conditions::standard(named, old, &service.metadata, view.now)).collect();
    if new.len() == old.len() && new.iter().all(|condition| old.contains(condition)) {
        return None;
    }
    let mut updated = service.clone();
    updated.status.get_or_insert_default().conditions = Some(new);
    Some(Action::UpdateStatus(updated.into()))
}

fn stored_status(service: &KubeService) -> Status {
    let ours = scaled::conditions(service).iter().filter_map(|it| {
        let name = it.type_.strip_prefix(CONDITION_PREFIX)?;
        let status = [ConditionStatus::True, ConditionStatus::False]
            .into_iter()
            .find(|known| format!("{known:?}") == it.status);
        Some(Condition {
            type_: name.into(),
            status: status.unwrap_or_default(),
            severity: String::new(),
            reason: if it.reason == name { String::new() } else { it.reason.clone() },
            message: it.message.clone(),
            last_transition_time: Some(it.last_transition_time.clone()),
        })
    });
    let status = Status { conditions: ours.collect(), ..Status::default() };
    let failure = status.condition(START_FAILED).and_then(|it| {
        let mut words = it.message.split(' ');
        Some(Failure { count: words.next()?.parse().ok()?, at: words.next_back()?.parse().ok()? })
    });
    // It was running before we came, so there is nothing to verify.
    Status {
        annotations: Record { stage: Stage::Verified, failure, reserve_failure: None }.annotations(),
        ..status
    }
}
