//! Silence is never zero.

use std::time::Duration;

use tidegate_api::{Class, Key, Kind, Object, Scaling, is_stopped, keys};

use super::knowledge::SILENT_AFTER;
use super::rollouts::{Objects, rollouts, service_of};
use super::{Check, Knowledge};
use crate::tidegate::pool_of;
use crate::world::time_of;
use crate::{Outcome, Replica, Request, World, secs};

/// A request is in the report of the second in which it arrives, and windows hold whole seconds.
const ROUNDING: Duration = secs(2);

impl World {
    pub(super) fn check_scale_down(&mut self, by: Replica, key: &Key, replicas: u32, knowledge: &Knowledge) {
        let Some(window) = self.window_if_for_lack_of_load(by, key, replicas) else { return };
        let pool = Some(pool_of(key));
        // A gateway that dies takes its last second of load with it.
        let reportable = |it: &&Request| {
            knowledge.gateways.contains(&it.gateway)
                && self.gateways.get(&it.gateway).is_some_and(|gateway| gateway.started <= it.arrived)
        };
        // An earlier Revision may have had the same name.
        let made = self.stored(Kind::Revision, key).and_then(|it| it.meta().creation_timestamp.as_ref());
        let made = made.map_or(Duration::ZERO, |made| time_of(made.0));
        let counted = |it: &&Request| {
            it.pool == pool && it.arrived >= made && !matches!(it.outcome, Some(Outcome::Refused(_)))
        };
        let requests = Vec::from_iter(self.requests.iter().filter(counted).filter(reportable));
        let known_by_now = |it: &&&Request| it.arrived + SILENT_AFTER + ROUNDING < self.now;

        let mut start = self.now.saturating_sub(window);
        if !requests.iter().any(|it| known_by_now(&it)) {
            start =
                start.max(self.pods(key).iter().filter_map(|pod| pod.listening).max().unwrap_or(self.now));
        }
        let hearing = &self.scalers[&by].hearing;
        let silent = knowledge.gateways.iter().find(|gateway| {
            hearing
                .of(**gateway)
                .is_none_or(|it| it.since > start + ROUNDING || it.last + SILENT_AFTER < self.now)
        });
        let recent = requests.iter().filter(known_by_now).find(|it| it.ended > start + ROUNDING);
        let why = match (silent, recent.filter(|_| replicas == 0)) {
            (Some(gateway), _) => format!("gateway {gateway} has been silent within the window"),
            (_, Some(request)) => format!("gateway {} has had a request within the window", request.gateway),
            (None, None) => return,
        };
        self.violate(Check::SilenceIsNeverZero, format!("scaler {by} lowers {key} to {replicas}, but {why}"));
    }

    /// The stable window, unless the count does not fall or the scaler has seen another reason for it to.
    fn window_if_for_lack_of_load(&self, by: Replica, key: &Key, replicas: u32) -> Option<Duration> {
        let cache = &self.scalers[&by].cache;
        let Object::Revision(revision) = cache.objects.get(&(Kind::Revision, key.clone()))? else {
            return None;
        };
        let meta = &revision.metadata;
        let service = keys::label(meta, keys::SERVICE)
            .and_then(|name| cache.objects.get(&(Kind::Service, Key::new(&key.namespace, name))));
        let scaling = Scaling::resolve(meta.annotations.as_ref()?, 0, &self.settings);
        let before = cache.deployments.get(key)?.0;
        let has_other_reason = is_stopped(meta)
            || service.is_some_and(|service| is_stopped(service.meta()))
            || gives_way(&cache.objects, key)
            || keys::label(meta, keys::ROUTING_STATE) == Some("reserve")
            || revision.status.as_ref()?.common.annotations.contains_key("tidegate.dev/failed-at")
            || scaling.max.is_some_and(|max| before > max && replicas >= max);
        (replicas < before && scaling.class == Class::Kpa && !has_other_reason).then_some(scaling.window)
    }
}

/// Whether a Revision has no share of traffic, was rolled back from, or must fit a rollout's budget.
fn gives_way(objects: &Objects, revision: &Key) -> bool {
    let Some(service) = service_of(objects, revision) else { return false };
    let Some(Object::Route(route)) = objects.get(&(Kind::Route, service.clone())) else { return false };
    let traffic = route.status.iter().flat_map(|status| &status.traffic);
    let mut its_own = traffic.filter(|it| it.revision_name.as_ref() == Some(&revision.name)).peekable();
    let line = rollouts(objects, &service);
    its_own.peek().is_some() && its_own.all(|it| it.percent == Some(0) && it.tag.is_none())
        || line["rollout"]["budget"].is_object()
        || line["rejected"].as_array().into_iter().flatten().any(|it| it["revision"] == revision.name)
}
