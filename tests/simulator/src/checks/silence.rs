//! Checks that a scaler never takes a silent gateway for one without load.

use std::time::Duration;

use tidegate_api::{Class, Key, Kind, Object, Scaling, SleepPolicy, is_stopped, keys};

use super::rollouts::{Objects, rollouts, service_of};
use super::scaler_view::SILENT_AFTER;
use super::{Check, ScalerView};
use crate::tidegate::pool_of;
use crate::world::time_of;
use crate::{Outcome, Replica, Request, World, secs};

/// A request is in the report of the second in which it arrives, and windows hold whole seconds.
const ROUNDING: Duration = secs(2);

impl World {
    pub(super) fn check_scale_down(&mut self, by: Replica, key: &Key, replicas: u32, view: &ScalerView) {
        let Some(window) = self.window_if_for_lack_of_load(by, key, replicas) else { return };
        let pool = Some(pool_of(key));
        // A gateway that dies never reports its last second of load, so only requests at running gateways count.
        let reportable = |request: &&Request| {
            view.gateways.contains(&request.gateway)
                && self
                    .gateways
                    .get(&request.gateway)
                    .is_some_and(|gateway| gateway.started <= request.arrived)
        };
        // An earlier Revision may have had the same name.
        let made =
            self.stored(Kind::Revision, key).and_then(|revision| revision.meta().creation_timestamp.as_ref());
        let made = made.map_or(Duration::ZERO, |made| time_of(made.0));
        let counted = |request: &&Request| {
            request.pool == pool
                && request.arrived >= made
                && !matches!(request.outcome, Some(Outcome::Refused(_)))
        };
        let requests = Vec::from_iter(self.requests.iter().filter(counted).filter(reportable));
        let known_by_now = |request: &&&Request| request.arrived + SILENT_AFTER + ROUNDING < self.now;

        let mut start = self.now.saturating_sub(window);
        if !requests.iter().any(|request| known_by_now(&request)) {
            start =
                start.max(self.pods(key).iter().filter_map(|pod| pod.listening).max().unwrap_or(self.now));
        }
        let heartbeats = &self.scalers[&by].heartbeats;
        let silent = view.gateways.iter().find(|gateway| {
            heartbeats.get(**gateway).is_none_or(|heartbeat| {
                heartbeat.since > start + ROUNDING || heartbeat.last + SILENT_AFTER < self.now
            })
        });
        let recent = requests.iter().filter(known_by_now).find(|request| request.ended > start + ROUNDING);
        let why = match (silent, recent.filter(|_| replicas == 0)) {
            (Some(gateway), _) => format!("gateway {gateway} has been silent within the window"),
            (_, Some(request)) => format!("gateway {} has had a request within the window", request.gateway),
            (None, None) => return,
        };
        self.violate(Check::SilenceIsNeverZero, format!("scaler {by} lowers {key} to {replicas}, but {why}"));
    }

    /// The stable window, if this write lowers the count for lack of load. It is `None` if the count does not fall,
    /// or if the scaler has seen another reason to lower it.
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
            || has_routing_reason(&cache.objects, key)
            || self.membership(key).is_some()
            || keys::label(meta, keys::ROUTING_STATE) == Some("reserve")
            || revision.status.as_ref()?.common.annotations.contains_key("tidegate.dev/failed-at")
            || scaling.max.is_some_and(|max| before > max && replicas >= max);
        let window = SleepPolicy::from_meta(meta).idle_timeout.unwrap_or(Duration::MAX).min(scaling.window);
        (replicas < before && scaling.class == Class::Kpa && !has_other_reason).then_some(window)
    }
}

/// Whether a Revision has no share of traffic, was rolled back from, or must fit a rollout's budget.
fn has_routing_reason(objects: &Objects, revision: &Key) -> bool {
    let Some(service) = service_of(objects, revision) else { return false };
    let Some(Object::Route(route)) = objects.get(&(Kind::Route, service.clone())) else { return false };
    let traffic = route.status.iter().flat_map(|status| &status.traffic);
    let mut its_own =
        traffic.filter(|target| target.revision_name.as_ref() == Some(&revision.name)).peekable();
    let state = rollouts(objects, &service);
    its_own.peek().is_some() && its_own.all(|target| target.percent == Some(0) && target.tag.is_none())
        || state["rollout"]["budget"].is_object()
        || state["rejected"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|rejection| rejection["revision"] == revision.name)
}
