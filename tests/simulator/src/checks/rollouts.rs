//! Checks that a rollout keeps to its budget, and that a Route's weights sum to 100.

use std::collections::BTreeMap;

use serde_json::Value;
use tidegate_api::{Key, Kind, Object, Route, keys};

use super::{Check, ScalerView};
use crate::World;
use crate::cluster::revision_of;

pub(super) type Objects = BTreeMap<(Kind, Key), Object>;

/// What the Route of a Service has stored about its rollouts.
pub(crate) fn rollouts(objects: &Objects, service: &Key) -> Value {
    let Some(Object::Route(route)) = objects.get(&(Kind::Route, service.clone())) else { return Value::Null };
    let stored =
        route.status.as_ref().and_then(|status| status.common.annotations.get("tidegate.dev/rollouts"));
    let states: Option<Value> = stored.and_then(|json| serde_json::from_str(json).ok());
    states.map(|mut states| states[&service.name].take()).unwrap_or_default()
}

pub(super) fn service_of(objects: &Objects, revision: &Key) -> Option<Key> {
    let meta = objects.get(&(Kind::Revision, revision_of(revision)))?.meta();
    Some(Key::new(&revision.namespace, keys::label(meta, keys::SERVICE)?))
}

pub(super) fn budget(objects: &Objects, revision: &Key) -> Option<u64> {
    let service = service_of(objects, revision)?;
    let Object::Route(route) = objects.get(&(Kind::Route, service.clone()))? else { return None };
    // A user who takes all traffic off the latest Revision has ended its rollout.
    route
        .spec
        .traffic
        .iter()
        .find(|target| target.configuration_name.is_some() && target.percent > Some(0))?;
    let state = rollouts(objects, &service);
    state["rollout"]["budget"]["instances"].as_u64().filter(|_| state["frozen"] != true)
}

impl World {
    /// A scaler with this view is about to set a Revision's count.
    pub(crate) fn check_budget(&mut self, revision: &Key, replicas: u32, view: &ScalerView) {
        let objects = &self.cluster.objects;
        let in_force = budget(objects, revision).filter(|budget| view.budget == Some(*budget));
        let Some(budget) = in_force.filter(|_| replicas > self.replicas(revision)) else { return };
        let service = service_of(objects, revision);
        let (mut used, mut changed_unseen) = (0, false);
        for (key, deployment) in
            self.cluster.deployments.iter().filter(|(key, _)| service_of(objects, key) == service)
        {
            let pods = self.cluster.pods.values().filter(|pod| pod.record.revision == *key);
            let live = self.pods(key).len() as u64;
            let wanted = if key == revision { replicas } else { deployment.replicas };
            used += live.max(wanted.into()) + pods.clone().count() as u64 - live;
            changed_unseen |= view.counts.get(key).copied().unwrap_or(0) < deployment.replicas
                || pods.clone().any(|pod| pod.evicted);
        }
        if used > budget && changed_unseen {
            self.checks.stats.unseen_pods += 1;
        } else if used > budget {
            self.violate(
                Check::Budget,
                format!("scaling {revision} makes {used} pods, on a budget of {budget}"),
            );
        }
    }

    pub(super) fn check_weights(&mut self, route: &Route) {
        let traffic = route.status.iter().flat_map(|status| &status.traffic);
        let sum: i64 = traffic.clone().filter_map(|target| target.percent).sum();
        if sum != 100 && traffic.count() > 0 {
            self.violate(
                Check::Weights,
                format!("the weights of {} sum to {sum}", Key::from_meta(&route.metadata)),
            );
        }
    }
}
