//! Resolves the targets in a Route's spec to Revisions.

use std::collections::BTreeMap;

use tidegate_api::{Configuration, Key, Kind, Revision, Route, TrafficTarget, keys};

use crate::engine::View;
use crate::object::conditions::{ConditionState, HasStatus, READY};
use crate::rollout::Latest;

/// The traffic for the Route's status, without URLs. As in Knative, one bad target fails the whole Route, even a
/// target with 0%.
pub(super) fn resolve(
    view: &View,
    route: &Route,
    latest: &BTreeMap<String, Latest>,
) -> Result<Vec<TrafficTarget>, ConditionState> {
    let mut traffic = Vec::new();
    let mut worst: Option<ConditionState> = None;
    for target in &route.spec.traffic {
        match ready_revision(view, route, target) {
            Ok(name) => match target.configuration_name.as_ref().and_then(|name| latest.get(name)) {
                Some(latest) => spread(&mut traffic, target, latest),
                None => merge(&mut traffic, target, name),
            },
            Err(condition) => worst = worst.filter(ConditionState::is_failed).or(Some(condition)),
        }
    }
    worst.map_or(Ok(traffic), Err)
}

/// The traffic that a new Route will have once its first Revision is ready. Routing by it early means that requests
/// are held instead of refused.
pub(crate) fn expected(view: &View, route: &Route) -> Option<Vec<TrafficTarget>> {
    let key = Key::from_meta(&route.metadata);
    let mut traffic = Vec::new();
    for target in &route.spec.traffic {
        let name = target.revision_name.as_ref().or_else(|| {
            let configuration = view.sibling::<Configuration>(&key, target.configuration_name.as_ref()?)?;
            configuration.status.as_ref()?.latest_created_revision_name.as_ref()
        })?;
        revision(view, route, name).ok()?;
        merge(&mut traffic, target, name);
    }
    Some(traffic)
}

/// Divides a target's percentage among the Revisions of a rollout. Shares are rounded down, so that no new Revision
/// gets more traffic than it has instances for, and the oldest Revision takes the remainder.
fn spread(traffic: &mut Vec<TrafficTarget>, target: &TrafficTarget, latest: &Latest) {
    let Some(percent) = target.percent.filter(|percent| *percent > 0) else {
        return merge(traffic, target, &latest.revision);
    };
    let portion = |share: u32| percent * i64::from(share) / 100;
    let mut rest = latest.shares.iter().fold(percent, |rest, (_, share)| rest - portion(*share));
    for (revision, share) in &latest.shares {
        let percent = portion(*share) + std::mem::take(&mut rest);
        if percent > 0 {
            merge(traffic, &TrafficTarget { percent: Some(percent), ..target.clone() }, revision);
        }
    }
}

/// Adds a resolved target, or adds its percentage to an equal one that is already there.
fn merge(traffic: &mut Vec<TrafficTarget>, target: &TrafficTarget, revision: &str) {
    let entry = TrafficTarget {
        tag: target.tag.clone().filter(|tag| !tag.is_empty()),
        revision_name: Some(revision.to_owned()),
        latest_revision: Some(target.revision_name.is_none()),
        percent: Some(target.percent.unwrap_or(0)),
        ..TrafficTarget::default()
    };
    let same = |other: &&mut TrafficTarget| {
        (&other.tag, &other.revision_name, other.latest_revision)
            == (&entry.tag, &entry.revision_name, entry.latest_revision)
    };
    match traffic.iter_mut().find(same) {
        Some(other) => other.percent = other.percent.zip(entry.percent).map(|(a, b)| a.saturating_add(b)),
        None => traffic.push(entry),
    }
}

fn ready_revision<'a>(
    view: &View<'a>,
    route: &Route,
    target: &'a TrafficTarget,
) -> Result<&'a str, ConditionState> {
    if let Some(name) = &target.revision_name {
        let ready = ConditionState::stored(revision(view, route, name)?.common(), READY);
        return if ready.is_ok() { Ok(name) } else { Err(unready(Kind::Revision, name, &ready)) };
    }
    let name = target.configuration_name.as_deref().unwrap_or_default();
    let configuration = view.sibling::<Configuration>(&Key::from_meta(&route.metadata), name);
    let configuration = configuration.ok_or_else(|| missing(Kind::Configuration, name))?;
    match configuration.status.as_ref().and_then(|status| status.latest_ready_revision_name.as_ref()) {
        Some(latest) => revision(view, route, latest).map(|_| latest.as_str()),
        None => {
            Err(unready(Kind::Configuration, name, &ConditionState::stored(configuration.common(), READY)))
        }
    }
}

fn revision<'s>(view: &View<'s>, route: &Route, name: &str) -> Result<&'s Revision, ConditionState> {
    let revision = view.sibling::<Revision>(&Key::from_meta(&route.metadata), name);
    let revision = revision.ok_or_else(|| missing(Kind::Revision, name))?;
    match keys::label(&route.metadata, keys::SERVICE) {
        Some(service) if keys::label(&revision.metadata, keys::SERVICE) != Some(service) => {
            let message =
                format!("Revision {name:?} does not belong to Service {service:?}. Name one that does.");
            Err(ConditionState::failed("RevisionNotOwned", message))
        }
        _ => Ok(revision),
    }
}

fn missing(kind: Kind, name: &str) -> ConditionState {
    ConditionState::failed(
        &format!("{kind}Missing"),
        format!("{kind} {name:?} referenced in traffic not found."),
    )
}

fn unready(kind: Kind, name: &str, ready: &ConditionState) -> ConditionState {
    let message = match (kind, ready.is_failed()) {
        (Kind::Revision, true) => format!("Revision {name:?} failed to become ready."),
        (Kind::Revision, false) => format!("Revision {name:?} is not yet ready."),
        (_, true) => format!("Configuration {name:?} does not have any ready Revision."),
        (_, false) => format!("Configuration {name:?} is waiting for a Revision to become ready."),
    };
    let condition = if ready.is_failed() { ConditionState::failed } else { ConditionState::pending };
    condition("RevisionMissing", message)
}
