//! The reconciler of Configurations. It creates a Revision for each generation, and tracks the latest ready one.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{
    Admit, Configuration, ConfigurationStatus, Key, Kind, Revision, RevisionSpec, Settings, keys, names,
    stored_time,
};

use crate::apps::revisions::{RoutingState, chosen_name, generation, revisions_of};
use crate::engine::View;
use crate::model::Action;
use crate::object::conditions::{ConditionState, Conditions, HasStatus, READY};
use crate::object::metadata::{child_of, inherit, is_alive, is_owned_by};

pub(crate) fn reconcile(view: &View, key: &Key) -> Vec<Action> {
    let Some(configuration) =
        view.get::<Configuration>(key).filter(|configuration| is_alive(&configuration.metadata))
    else {
        return Vec::new();
    };
    let mut status = configuration.status.clone().unwrap_or_default();
    let ready = match current_revision(view, key, configuration) {
        // The status is written only once the Revision exists, because clients fetch the Revision that it names.
        Ok(None) => return vec![Action::Create(new_revision(view, configuration).into())],
        Ok(Some(current)) => {
            status.latest_created_revision_name = current.metadata.name.clone();
            status.latest_ready_revision_name = latest_ready(view, configuration, current);
            readiness(current)
        }
        Err(condition) => condition,
    };
    let common =
        Conditions::after(configuration.common(), view.now).with_ready(ready, &configuration.metadata);
    Vec::from_iter(configuration.status_update(ConfigurationStatus { common, ..status }))
}

/// Whether a Revision with the template's name was made from this template, now or before a rollback.
pub(super) fn matches_template(
    revision: &Revision,
    configuration: &Configuration,
    settings: &Settings,
) -> bool {
    is_owned_by(&revision.metadata, &configuration.metadata)
        && (generation(revision) == configuration.metadata.generation
            || revision.spec == revision_spec(configuration, settings))
}

pub(super) fn name_taken(revision: &Revision) -> String {
    let name = Key::from_meta(&revision.metadata).name;
    format!("A different Revision is already called {name:?}. Give the template another name.")
}

/// The Revision for the current template, or `None` if it has yet to be created. The error is the `Ready` condition.
fn current_revision<'s>(
    view: &View<'s>,
    key: &Key,
    configuration: &Configuration,
) -> Result<Option<&'s Arc<Revision>>, ConditionState> {
    let settings = view.settings();
    let named = view.sibling::<Revision>(key, &revision_name(configuration));
    match named {
        Some(revision) if matches_template(revision, configuration, settings) => Ok(named),
        Some(revision) => Err(ConditionState::failed("RevisionFailed", name_taken(revision))),
        None => {
            let mut defaulted = configuration.clone();
            defaulted.apply_defaults(None, settings);
            ConditionState::check(defaulted.validate(None, settings)).map(|()| None)
        }
    }
}

fn revision_name(configuration: &Configuration) -> String {
    let meta = &configuration.metadata;
    let generated = || names::revision(&Key::from_meta(meta).name, meta.generation.unwrap_or(1));
    chosen_name(configuration).map_or_else(generated, str::to_owned)
}

fn revision_spec(configuration: &Configuration, settings: &Settings) -> RevisionSpec {
    let mut revision = Revision { spec: configuration.spec.template.spec.clone(), ..Revision::default() };
    if !revision.spec.has_defaults() {
        revision.apply_defaults(None, settings);
    }
    revision.spec
}

fn new_revision(view: &View, configuration: &Configuration) -> Revision {
    let meta = &configuration.metadata;
    let template = &configuration.spec.template.metadata;
    let routes = keys::annotation(meta, keys::ROUTES);
    let state = if routes.is_some() { RoutingState::Active } else { RoutingState::Pending };
    let generation = meta.generation.unwrap_or(1).to_string();
    let labels = [
        (keys::CONFIGURATION, meta.name.as_deref()),
        (keys::CONFIGURATION_UID, meta.uid.as_deref()),
        (keys::CONFIGURATION_GENERATION, Some(generation.as_str())),
        (keys::SERVICE, keys::label(meta, keys::SERVICE)),
        (keys::SERVICE_UID, keys::label(meta, keys::SERVICE_UID)),
        (keys::ROUTING_STATE, Some(state.label())),
    ];
    let now = stored_time(view.now).0.to_string();
    let annotations = [
        (keys::CREATOR, keys::annotation(meta, keys::LAST_MODIFIER)),
        (keys::ROUTES, routes),
        (keys::ROUTING_STATE_MODIFIED, Some(now.as_str())),
    ];
    Revision {
        metadata: ObjectMeta {
            labels: inherit(&template.labels, &labels.map(|(key, _)| key), &labels),
            annotations: inherit(&template.annotations, &annotations.map(|(key, _)| key), &annotations),
            ..child_of(Kind::Configuration, meta, &revision_name(configuration))
        },
        spec: revision_spec(configuration, view.settings()),
        status: None,
    }
}

/// The new `latestReadyRevisionName`. It moves back to an older Revision only if the template names that Revision.
fn latest_ready(view: &View, configuration: &Configuration, current: &Revision) -> Option<String> {
    let is_ready = |revision: &Revision| ConditionState::stored(revision.common(), READY).is_ok();
    if is_ready(current) {
        return current.metadata.name.clone();
    }
    let stored = configuration.status.as_ref().and_then(|status| status.latest_ready_revision_name.clone());
    let revisions = revisions_of(view, configuration);
    let floor = revisions
        .iter()
        .find(|revision| revision.metadata.name == stored)
        .and_then(|revision| generation(revision));
    // After a rollback, the Revisions that were rolled back from are newer but not wanted.
    let wanted =
        |revision: &Revision| floor.is_none() || RoutingState::from_label(revision) != RoutingState::Reserve;
    let newer = revisions
        .iter()
        .filter(|revision| is_ready(revision) && generation(revision) > floor && wanted(revision));
    newer
        .max_by_key(|revision| generation(revision))
        .and_then(|revision| revision.metadata.name.clone())
        .or(stored)
}

fn readiness(current: &Revision) -> ConditionState {
    let ready = ConditionState::stored(current.common(), READY);
    let name = Key::from_meta(&current.metadata).name;
    if ready.is_failed() {
        ConditionState::failed(
            "RevisionFailed",
            format!("Revision {name:?} failed with message: {}", ready.message),
        )
    } else if ready.is_ok() {
        ConditionState::ok()
    } else {
        ConditionState::default()
    }
}
