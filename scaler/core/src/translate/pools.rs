//! Translates a Revision and its instances into a pool of the gateway, and wakes it when requests wait.

use std::time::Duration;

use tidegate_api::{Key, Limits, Revision, scaled};
use tidegate_proto::{Endpoint, Hold, Pool, PoolId, PoolLabels, PoolState, Protocol, Stop, Timeouts};

use super::services;
use super::translator::Translator;
use crate::apps::start_state::{self, StartState};
use crate::apps::{lookup, manual_wake, revisions, wake_after, wake_with};
use crate::engine::{Dependency, View};
use crate::model::{Action, Instance, Tier, Workload, pool_id};
use crate::object::conditions::{ConditionState, HasStatus, READY};
use crate::rollout::ReplicaBounds;

/// The `Retry-After` during a crash loop's back-off, whose end is not known.
const RETRY_DURING_BACK_OFF: Duration = Duration::from_secs(10);

impl Translator {
    pub fn translate_pool(&mut self, view: &View, key: &Key) {
        let id = pool_id(key);
        let nothing = Workload::default();
        let workload = view.workload(key).unwrap_or(&nothing);
        self.record_drain_marks(&id, workload);
        let pool = view.get::<Revision>(key).map(|revision| self.pool(view, &id, revision, workload));
        self.put_pool(id, pool);
    }

    /// Scales a sleeping Revision to one instance if it is needed. Any scaler may do that without the leader, because
    /// the write is a compare-and-swap. Only the leader knows whether a capacity group has room.
    pub fn wake_from_zero(&self, view: &View, key: &Key) -> Option<Action> {
        let id = pool_id(key);
        view.depend_on(Dependency::LocalPool(id.clone()));
        let workload = view.workload(key).filter(|workload| workload.is_asleep())?;
        let asked_for = self.holding.contains(&id)
            || self.recently_requested.contains(&id) && workload.serves_from_reserve()
            || wake_with::is_needed(view, key)
            || manual_wake::until(view, key).is_some();
        let revision = view.get::<Revision>(key).filter(|_| asked_for)?;
        let version = workload.scale.as_ref()?.version.clone();
        let may_start = state(view, revision, workload) == PoolState::Serving
            && !StartState::from_status(revision).failure.is_some_and(|failure| failure.is_refusing(view))
            && wake_after::awaited(view, revision).is_none()
            && !lookup::may_be_in_group(view, &revision.metadata)
            && ReplicaBounds::for_revision(view, revision).ceiling > 0;
        may_start.then(|| Action::Scale { revision: key.clone(), tier: Tier::Full, replicas: 1, version })
    }

    /// Records the pool's drain marks, so that the gateway's next report acknowledges them to the leader.
    fn record_drain_marks(&mut self, id: &PoolId, workload: &Workload) {
        for endpoint in self.marked.remove(id).into_iter().flatten() {
            self.applied.draining.remove(&endpoint);
        }
        for (endpoint, mark) in
            workload.all_instances().filter_map(|instance| Some((&instance.id, instance.draining?)))
        {
            self.applied.draining.insert(endpoint.clone(), mark);
            self.marked.entry(id.clone()).or_default().push(endpoint.clone());
        }
    }

    fn pool(&self, view: &View, id: &PoolId, revision: &Revision, workload: &Workload) -> Pool {
        view.depend_on(Dependency::LocalPool(id.clone()));
        let limits = Limits::resolve(revision, view.settings());
        let grant = self.applied.grants.pools.get(id);
        let granted = |endpoint| grant.and_then(|grant| grant.slots.get(endpoint)).copied().unwrap_or(0);
        let usable = workload.all_instances().filter(|instance| instance.is_usable());
        let endpoints: Vec<_> = usable
            .filter_map(|instance| {
                Some(Endpoint {
                    id: instance.id.clone(),
                    name: Some(instance.name.as_str().into()),
                    address: instance.address?,
                    slots: limits.container_concurrency.map(|_| granted(&instance.id)),
                    draining: instance.draining.is_some(),
                    expired: instance
                        .draining
                        .is_some_and(|mark| view.has_elapsed(mark, limits.drain_timeout)),
                })
            })
            .collect();
        let started = workload.live().filter(|instance| instance.is_usable()).count() as u32;
        let key = Key::from_meta(&revision.metadata);
        let is_virtual = scaled::owning_service(&key).is_some();
        let ready = ConditionState::stored(revision.common(), READY);
        let own =
            Timeouts { total: limits.timeout, response_start: limits.response_start, idle: limits.idle };
        let name = if is_virtual { String::new() } else { key.name };
        Pool {
            labels: PoolLabels {
                namespace: key.namespace,
                service: lookup::app_name(revision),
                revision: name,
            },
            protocol: if revision.spec.is_h2c() { Protocol::H2c } else { Protocol::Http1 },
            timeouts: if is_virtual { services::TIMEOUTS } else { own },
            hold: Hold { max_held: limits.max_held, timeout: limits.hold_timeout },
            state: state(view, revision, workload),
            starting: workload.replicas().saturating_sub(started),
            endpoints,
            contended: grant.is_some_and(|grant| grant.contended),
            broken: ready.is_failed().then_some(ready.reason),
        }
    }
}

/// Whether the gateway should serve or hold requests for this Revision, or refuse them and why.
fn state(view: &View, revision: &Revision, workload: &Workload) -> PoolState {
    if revisions::is_stopped(view, revision) {
        return PoolState::Stopped(Stop { name: lookup::app_name(revision), ..Stop::default() });
    }
    if !workload.all_instances().any(Instance::is_usable)
        && let Some(dependency) = wake_with::stopped_for(view, revision)
    {
        return PoolState::DependencyStopped(dependency);
    }
    if !workload.all_instances().any(Instance::is_usable)
        && let Some(fault) = workload.back_off()
    {
        return PoolState::Failing { reason: fault.reason.clone(), retry_after: RETRY_DURING_BACK_OFF };
    }
    if workload.replicas() == 0
        && !workload.serves_from_reserve()
        && let Some(retry_after) = wake_after::failure(view, revision)
    {
        return PoolState::Failing { reason: "DependencyFailed".into(), retry_after };
    }
    let ready = ConditionState::stored(revision.common(), READY);
    let refusal = match StartState::from_status(revision).failure {
        _ if workload.all_instances().any(Instance::is_usable) => None,
        _ if workload.scale.is_none() && ready.is_failed() => Some(start_state::MAX_REFUSAL),
        Some(failure) if failure.is_refusing(view) => Some(failure.refusal_period()),
        _ => None,
    };
    refusal.map_or(PoolState::Serving, |retry_after| PoolState::Failing { reason: ready.reason, retry_after })
}
