//! Checks on dozing, on busy checks and on `wake-after`.

use std::time::Duration;

use tidegate_api::{Key, Kind, SleepPolicy, dependencies, is_stopped};
use tidegate_core::Doze;
use tidegate_proto::EndpointId;

use super::rollouts::{Objects, service_of};
use super::scaler_view::SILENT_AFTER;
use super::{Check, ScalerView};
use crate::cluster::{Job, PAGED_OUT_SIZE};
use crate::world::time_of;
use crate::{Replica, World, secs};

/// A request is reported within a second, and the write follows at once.
const MAX_WAKE_DELAY: Duration = secs(2);

/// The limit of the Revision's busy check, unless it has none or is stopped.
pub(super) fn busy_limit(objects: &Objects, revision: &Key) -> Option<Duration> {
    let meta = objects.get(&(Kind::Revision, revision.clone()))?.meta();
    let service = service_of(objects, revision).and_then(|service| objects.get(&(Kind::Service, service)));
    let is_stopped = is_stopped(meta) || service.is_some_and(|service| is_stopped(service.meta()));
    Some(SleepPolicy::from_meta(meta).busy.filter(|_| !is_stopped)?.limit)
}

impl World {
    /// The ReplicaSet is about to delete this pod, because a scaler with this view lowered the count.
    pub(super) fn check_for_lost_jobs(&mut self, id: &EndpointId, view: &ScalerView) {
        let (pod, Some(limit)) = (&self.cluster.pods[id], view.busy_limit) else { return };
        // As with requests, the ReplicaSet's choice of a pod that has changed unseen is a known limit. So is a job
        // from a gateway that has still not seen the drain when its timeout is over.
        let changed_unseen = view.pods.get(id).is_none_or(|was_ready| *was_ready && !pod.record.ready);
        let drain_ended = pod.record.mark.map_or(Duration::MAX, |mark| time_of(mark) + pod.drain_timeout);
        let is_lost = |job: &Job| job.began < drain_ended && self.is_protected(job, limit, view);
        if !changed_unseen && pod.unfinished_jobs(self.now).any(is_lost) {
            self.violate(Check::BusyIsKept, format!("{id} is removed while it has a job"));
        }
    }

    pub(super) fn check_doze(
        &mut self,
        by: Replica,
        revision: &Key,
        id: &EndpointId,
        doze: Doze,
        view: &ScalerView,
    ) {
        let cache = &self.scalers[&by].cache;
        let begins = cache.pods.get(id).is_some_and(|pod| pod.doze.is_none());
        let Some(pod) = self.cluster.pods.get(id) else { return };
        // The request that began a newer job may not have been reported yet.
        let is_busy = busy_limit(&cache.objects, revision).is_some_and(|limit| {
            (pod.unfinished_jobs(self.now))
                .any(|job| job.began + SILENT_AFTER < self.now && self.is_protected(job, limit, view))
        });
        let is_overcommitted = (doze.memory_request)
            .is_some_and(|request| request < PAGED_OUT_SIZE || !pod.paged_out_in.contains(&doze.since));
        if is_overcommitted {
            self.violate(Check::NoOvercommit, format!("{id} is to request less memory than it has"));
        }
        if begins {
            if is_busy {
                self.violate(Check::BusyIsKept, format!("{id} is made to doze while it has a job"));
            }
            self.check_scale_down(by, revision, 0, view);
        }
    }

    /// A request has just reached this pod.
    pub(crate) fn check_waking(&mut self, id: &EndpointId) {
        let since = |world: &Self, id| Some(world.cluster.pods.get(id)?.record.doze?.since);
        let Some(before) = since(self, id).filter(|_| self.checks.calm) else { return };
        let id = id.clone();
        self.after(MAX_WAKE_DELAY, move |world| {
            if world
                .cluster
                .pods
                .get(&id)
                .and_then(|pod| pod.record.doze)
                .is_some_and(|doze| doze.since == before)
            {
                world.violate(Check::RequestWakes, format!("{id} still dozes after a request"));
            }
        });
    }

    pub(super) fn check_start(&mut self, by: Replica, revision: &Key, replicas: u32) {
        let cache = &self.scalers[&by].cache;
        let leaves_zero =
            replicas > 0 && cache.deployments.get(revision).is_some_and(|(before, _)| *before == 0);
        let service =
            service_of(&cache.objects, revision).and_then(|key| cache.objects.get(&(Kind::Service, key)));
        let Some(service) = service.filter(|_| leaves_zero) else { return };
        let is_unready = |name: &&str| {
            let key = Key::new(&revision.namespace, *name);
            let mut pods =
                cache.pods.values().filter(|pod| pod.revision.name.starts_with(&format!("{name}-")));
            cache.objects.contains_key(&(Kind::Service, key))
                && !pods.any(|pod| !pod.deleting && (pod.ready || cache.probed.contains(&pod.id)))
        };
        let unready = dependencies::wake_after(service.meta()).into_iter().find(is_unready).map(String::from);
        if let Some(name) = unready {
            let detail = format!("scaler {by} starts {revision} before {name} is ready");
            self.violate(Check::StartsAfterDependencies, detail);
        }
    }

    /// Whether the scaler had to know of the job's request, and the check's limit cannot have passed. That limit runs
    /// for as long as the pod is never idle, so it may have begun with an earlier job.
    fn is_protected(&self, job: &Job, limit: Duration, view: &ScalerView) -> bool {
        let request = &self.requests[job.request];
        let pod = request.forwarded.as_ref().and_then(|(_, id)| self.cluster.pods.get(id));
        view.gateways.contains(&request.gateway)
            && pod.is_some_and(|pod| self.now < time_of(pod.record.created) + limit)
    }
}
