//! What app pods do about sleep: background jobs and their busy check, resizes in place, and the agents that page them
//! out.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate_core::{BusyAnswer, BusyRequest, Doze, Observation, Obstacle, Paging, Size};
use tidegate_proto::EndpointId;

use crate::tidegate::Input;
use crate::world::trace;
use crate::{Pod, Replica, RequestId, World, secs};

const FULL_SIZE: u64 = 200 << 20;
/// What a pod keeps in memory once it has been paged out.
pub(crate) const PAGED_OUT_SIZE: u64 = 12 << 20;
const PAGE_OUT_TIME: Duration = secs(3);

/// Work that a request has left running in its pod.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub request: RequestId,
    pub began: Duration,
    pub ends: Duration,
}

impl Pod {
    pub(crate) fn unfinished_jobs(&self, now: Duration) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(move |job| job.ends > now)
    }
}

impl World {
    /// Decides whether the apps answer their busy checks from now on.
    pub fn set_answers_busy_checks(&mut self, answers: bool) {
        self.cluster.ignores_busy_checks = !answers;
    }

    /// Decides whether the nodes have room for dozing pods to grow back.
    pub fn set_room_to_grow(&mut self, has_room: bool) {
        self.cluster.defers_growth = !has_room;
        let deferred =
            self.cluster.pods.values().filter(|pod| has_room && pod.record.size.obstacle.is_some());
        for id in Vec::from_iter(deferred.map(|pod| pod.record.id.clone())) {
            self.edit_pod(&id, |pod| pod.size = Size::default());
        }
    }

    pub(crate) fn ask_busy(&mut self, from: Replica, request: BusyRequest) {
        let travel = self.rng.duration(&self.timing.link);
        self.at_scaler(from, self.now + travel, move |world| {
            let answers = !world.cluster.ignores_busy_checks && !world.rng.chance(world.timing.lost_replies);
            let pod =
                world.cluster.pods.get(&request.instance).filter(|pod| answers && pod.listening.is_some());
            let (answer, takes) = match pod {
                Some(pod) if pod.unfinished_jobs(world.now).next().is_some() => (BusyAnswer::Busy, travel),
                Some(_) => (BusyAnswer::Idle, travel),
                None => (BusyAnswer::Unknown("no answer".into()), BusyRequest::TIMEOUT),
            };
            trace!(world, "{}: is asked by scaler {from}, and says {answer:?}", request.instance);
            let observation = Observation::Busy(Box::new(request), answer);
            world.deliver_at(from, world.now + takes, Input::Observation(observation));
        });
    }

    pub(super) fn set_doze(&mut self, id: &EndpointId, doze: Option<Doze>) {
        let mut size = Size::default();
        size.freed_bytes = doze.and_then(|doze| doze.memory_request).map_or(0, |request| FULL_SIZE - request);
        if doze.is_none() && self.cluster.defers_growth {
            size.obstacle = Some(Obstacle::new("Deferred", "The node is full."));
        }
        self.edit_pod(id, |pod| {
            pod.doze = doze;
            pod.size = size;
        });
        let Some(doze) = doze else { return };
        let id = id.clone();
        self.after(PAGE_OUT_TIME, move |world| {
            if let Some(pod) = world.cluster.pods.get_mut(&id)
                && pod.record.doze.is_some_and(|present| present.since == doze.since)
            {
                pod.paged_out_in.push(doze.since);
                world.report_paging();
            }
        });
    }

    /// Tells the scalers what the agents have paged out, unless that is nothing.
    pub(crate) fn report_paging(&mut self) {
        let paged_out = self.cluster.pods.values().filter_map(|pod| {
            let (resident, freed) = (PAGED_OUT_SIZE, FULL_SIZE - PAGED_OUT_SIZE);
            Some((
                pod.record.id.clone(),
                Paging::PagedOut { since: *pod.paged_out_in.last()?, resident, freed },
            ))
        });
        let report = BTreeMap::from_iter(paged_out);
        if report.is_empty() {
            return;
        }
        for replica in Vec::from_iter(self.scalers.keys().copied()) {
            self.deliver(replica, Input::Observation(Observation::Paging(report.clone())));
        }
    }
}
