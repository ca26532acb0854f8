//! Checks that a Ready Route is served by every gateway, and that scalers never overwrite what users wrote.

use std::collections::BTreeMap;

use tidegate_api::{ConditionStatus, Key, Object, Route, RouteStatus, keys};
use tidegate_proto::{PoolId, PoolState};

use super::{Check, ScalerView};
use crate::tidegate::{Gateway, pool_of};
use crate::{Call, World};

impl World {
    /// A scaler is about to replace the metadata and spec of `old`.
    pub(crate) fn check_update(&mut self, old: &Object, new: &Object) {
        let (kind, key) = (old.kind(), old.key());
        let is_users = self.cluster.user_owned.contains(&(kind, key.clone()));
        let same_spec = match (old, new) {
            (Object::Revision(old), Object::Revision(new)) => old.spec == new.spec,
            (Object::Configuration(old), Object::Configuration(new)) if is_users => old.spec == new.spec,
            _ if is_users => false,
            _ => return,
        };
        if !same_spec || users_annotations(old) != users_annotations(new) {
            self.violate(Check::UsersOwnSpec, format!("what a user wrote in {kind} {key} is overwritten"));
        }
    }

    /// A scaler is about to replace the status of `old`.
    pub(crate) fn check_status(&mut self, old: &Object, new: &Object, view: &ScalerView) {
        let (Object::Route(old), Object::Route(new)) = (old, new) else { return };
        self.check_weights(new);
        let Some(status) = ready_status(new) else { return };
        if ready_status(old).is_some_and(|old| (&old.url, &old.traffic) == (&status.url, &status.traffic)) {
            return;
        }
        let key = Key::from_meta(&new.metadata);
        for replica in self.ready_gateways() {
            if serves(&self.gateways[&replica], &key, status) {
                continue;
            }
            if view.gateways.contains(&replica) {
                self.violate(
                    Check::ReadyMeansRoutable,
                    format!("Route {key} is Ready ahead of gateway {replica}"),
                );
            } else {
                self.checks.stats.unseen_gateways += 1;
            }
        }
    }
}

fn users_annotations(object: &Object) -> Vec<(&String, &String)> {
    let all = object.meta().annotations.iter().flatten();
    all.filter(|(key, _)| {
        ![keys::ROUTES, keys::ROUTING_STATE_MODIFIED, keys::ROLLED_BACK].contains(&key.as_str())
    })
    .collect()
}

fn ready_status(route: &Route) -> Option<&RouteStatus> {
    route.status.as_ref().filter(|status| {
        status.common.condition("Ready").is_some_and(|ready| ready.status == ConditionStatus::True)
    })
}

fn serves(gateway: &Gateway, key: &Key, status: &RouteStatus) -> bool {
    let pool = |name: &Option<String>| pool_of(&Key::new(&key.namespace, name.clone().unwrap_or_default()));
    let mut splits_by_url = BTreeMap::<_, BTreeMap<PoolId, u32>>::new();
    for target in &status.traffic {
        let share = target.percent.unwrap_or(0) as u32;
        for (url, weight) in [(&status.url, share), (&target.url, share.max(1))] {
            if let Some(url) = url.as_ref().filter(|_| weight > 0) {
                *splits_by_url.entry(url).or_default().entry(pool(&target.revision_name)).or_default() +=
                    weight;
            }
        }
    }
    splits_by_url.into_iter().all(|(url, split)| splits(gateway, url, split))
}

fn splits(gateway: &Gateway, url: &str, wanted: BTreeMap<PoolId, u32>) -> bool {
    let host = url.split_once("://").map_or(url, |(_, host)| host);
    let Some(rule) = gateway.rule(&Call { internal: true, ..Call::to(host) }) else { return false };
    let served = |(id, weight): (&PoolId, &u32)| {
        let pool = gateway.queues.get(id).and_then(|pool_queue| pool_queue.pool.as_ref());
        let has_share = rule.split.iter().any(|target| (&target.pool, target.weight) == (id, *weight));
        pool.is_some_and(|pool| has_share || matches!(pool.state, PoolState::Stopped(_)))
    };
    rule.stop.is_some()
        || wanted.iter().all(served) && rule.split.iter().all(|target| wanted.contains_key(&target.pool))
}
