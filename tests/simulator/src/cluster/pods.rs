//! App pods: what really runs, and what the kubelet says of it.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, stored_time};
use tidegate_core::{Doze, Fault, FaultKind, Size};
use tidegate_proto::EndpointId;

use super::{Change, Job};
use crate::world::trace;
use crate::{RequestId, World, millis, secs};

const SANDBOX_DELAY: Duration = millis(100);
const RESTART_DELAY: Duration = secs(2);
/// The length of the `preStop` sleep. The app then gets SIGTERM, and exits at once.
const PRE_STOP_SLEEP: Duration = secs(5);

/// What an image does when it is started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Image {
    /// It serves.
    #[default]
    Sound,
    /// It answers every request with a 500.
    Erring,
    /// It exits with code 1.
    Crashing,
    /// It cannot be pulled.
    Missing,
    /// It runs, and never listens.
    Hanging,
}

/// One pod of a Revision.
#[derive(Debug)]
pub struct Pod {
    /// What the API says of it.
    pub record: PodRecord,
    /// Since when its app has accepted connections.
    pub listening: Option<Duration>,
    /// The requests that it is working on.
    pub running: Vec<RequestId>,
    pub(crate) limit: Option<u32>,
    pub(crate) drain_timeout: Duration,
    pub(crate) returns_errors: bool,
    pub(crate) evicted: bool,
    pub(crate) jobs: Vec<Job>,
    /// The dozes in which it has been paged out, by their beginning.
    pub(crate) paged_out_in: Vec<Timestamp>,
    /// Counts the changes to its record.
    pub(super) version: u64,
    image: String,
}

/// A pod as the API has it.
#[derive(Clone, Debug)]
pub struct PodRecord {
    /// Its UID and its name. Later pods have greater ones.
    pub id: EndpointId,
    /// The kubelet calls it ready.
    pub ready: bool,
    /// Its drain mark, which also sets its deletion cost.
    pub mark: Option<Timestamp>,
    /// Why it does not run.
    pub fault: Option<Fault>,
    /// Its doze mark.
    pub doze: Option<Doze>,
    /// What has come of resizing it.
    pub size: Size,
    /// The key of its Deployment.
    pub(crate) revision: Key,
    pub(crate) created: Timestamp,
    pub(crate) scheduled: bool,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) was_ready: bool,
    pub(crate) deleting: bool,
}

impl World {
    /// Decides what an image does from its next start on.
    pub fn set_image(&mut self, name: &str, image: Image) {
        trace!(self, "fault: image {name} is {image:?}");
        self.cluster.images.insert(name.into(), image);
    }

    /// How many app pods there are, waiting and terminating ones included.
    pub fn pod_count(&self) -> usize {
        self.cluster.pods.len()
    }

    /// Limits how many pods can be scheduled, terminating ones included.
    pub fn set_pod_capacity(&mut self, pods: Option<usize>) {
        self.cluster.capacity = pods;
        self.schedule_pods();
    }

    /// Deletes a pod without any scaler's involvement, as an eviction does.
    pub fn evict(&mut self, id: &EndpointId) {
        if let Some(pod) = self.cluster.pods.get_mut(id) {
            pod.evicted = true;
            let revision = pod.record.revision.clone();
            self.delete_pod(id);
            self.reconcile_soon(revision);
        }
    }

    /// Ends a pod's app, which the kubelet notices and restarts.
    pub fn crash(&mut self, id: &EndpointId) {
        if self.cluster.pods.get(id).is_some_and(|pod| pod.listening.is_some()) {
            trace!(self, "fault: {id} crashes");
            self.stop_app(id);
            self.fail_and_restart(id.clone(), FaultKind::Container, "ExitCode1");
        }
    }

    /// Ends a pod's app, which has crashed so often that the kubelet waits for `back_off` before it restarts it.
    pub fn crash_into_back_off(&mut self, id: &EndpointId, back_off: Duration) {
        trace!(self, "fault: {id} crashes, and backs off for {back_off:?}");
        self.stop_app(id);
        self.edit_pod(id, |pod| {
            pod.ready = false;
            pod.fault = Some(fault_of(FaultKind::BackOff, "ExitCode1"));
        });
        let id = id.clone();
        self.after(back_off, move |world| world.start_app(id));
    }

    /// Sets a pod's readiness, whatever its app does.
    pub fn set_readiness(&mut self, id: &EndpointId, ready: bool) {
        self.edit_pod(id, |pod| pod.ready = ready);
    }

    pub(super) fn create_pod(&mut self, revision: &Key) {
        let id = EndpointId::new(format!("pod-{:06}", self.serial()));
        trace!(self, "api: {id} is made for {revision}");
        let deployment = &self.cluster.deployments[revision];
        let record = PodRecord {
            id: id.clone(),
            ready: false,
            mark: None,
            revision: revision.clone(),
            created: stored_time(self.timestamp()).0,
            scheduled: false,
            address: None,
            was_ready: false,
            deleting: false,
            fault: None,
            doze: None,
            size: Size::default(),
        };
        let pod = Pod {
            record: record.clone(),
            listening: None,
            running: Vec::new(),
            limit: deployment.limits.container_concurrency,
            drain_timeout: deployment.limits.drain_timeout,
            returns_errors: false,
            evicted: false,
            jobs: Vec::new(),
            paged_out_in: Vec::new(),
            version: 0,
            image: deployment.image.clone(),
        };
        self.cluster.pods.insert(id, pod);
        self.publish(Change::Pod(record));
        self.schedule_pods();
    }

    pub(super) fn delete_pod(&mut self, id: &EndpointId) {
        let Some(pod) = self.cluster.pods.get(id).filter(|pod| !pod.record.deleting) else { return };
        let lingers = if pod.record.address.is_some() { PRE_STOP_SLEEP } else { Duration::ZERO };
        trace!(self, "api: {id} is being deleted");
        self.edit_pod(id, |pod| pod.deleting = true);
        let id = id.clone();
        self.after(lingers, move |world| {
            world.stop_app(&id);
            world.through_api(Duration::ZERO, move |world| {
                if let Some(pod) = world.cluster.pods.remove(&id) {
                    world.publish(Change::PodGone(pod.record));
                    world.schedule_pods();
                }
            });
        });
    }

    pub(super) fn edit_pod(&mut self, id: &EndpointId, edit: impl FnOnce(&mut PodRecord)) {
        let Some(pod) = self.cluster.pods.get_mut(id) else { return };
        edit(&mut pod.record);
        pod.version += 1;
        let change = Change::Pod(pod.record.clone());
        self.publish(change);
    }

    fn schedule_pods(&mut self) {
        let records = self.cluster.pods.values().map(|pod| &pod.record);
        let taken = records.clone().filter(|pod| pod.scheduled).count();
        let capacity = self.cluster.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(taken));
        let waiting = Vec::from_iter(records.filter(|pod| !pod.scheduled && !pod.deleting).cloned());
        for (position, PodRecord { id, fault, .. }) in waiting.into_iter().enumerate() {
            if position < capacity {
                self.edit_pod(&id, |pod| {
                    pod.scheduled = true;
                    pod.fault = None;
                });
                self.through_api(SANDBOX_DELAY, move |world| {
                    // Every pod has the same address, so nothing can tell pods apart by it.
                    world.edit_pod(&id, |pod| pod.address = Some(([10, 0, 0, 1], 8080).into()));
                    let takes = world.rng.duration(&world.timing.app_start);
                    world.after(takes, move |world| world.start_app(id));
                });
            } else if fault.is_none() {
                self.edit_pod(&id, |pod| pod.fault = Some(fault_of(FaultKind::Waiting, "Unschedulable")));
            }
        }
    }

    fn start_app(&mut self, id: EndpointId) {
        let Some(pod) = self.cluster.pods.get_mut(&id).filter(|pod| !pod.record.deleting) else { return };
        match self.cluster.images.get(&pod.image).copied().unwrap_or_default() {
            image @ (Image::Sound | Image::Erring) => {
                pod.listening = Some(self.now);
                pod.returns_errors = image == Image::Erring;
            }
            Image::Crashing => return self.fail_and_restart(id, FaultKind::Container, "ExitCode1"),
            Image::Missing => return self.fail_and_restart(id, FaultKind::Resources, "ImagePullBackOff"),
            Image::Hanging => return,
        }
        trace!(self, "{id}: listens");
        for replica in Vec::from_iter(self.scalers.keys().copied()) {
            self.probe_soon(replica, id.clone());
        }
        let (since, delay) = (self.now, self.rng.duration(&self.timing.kubelet));
        self.through_api(delay, move |world| {
            if world.cluster.pods.get(&id).is_some_and(|pod| pod.listening == Some(since)) {
                trace!(world, "api: {id} is ready");
                world.edit_pod(&id, |pod| {
                    pod.ready = true;
                    pod.was_ready = true;
                    pod.fault = None;
                });
            }
        });
    }

    fn stop_app(&mut self, id: &EndpointId) {
        let Some(pod) = self.cluster.pods.get_mut(id) else { return };
        pod.listening = None;
        pod.jobs.clear();
        for request in pod.running.clone() {
            self.dropped_by_app(request);
        }
    }

    fn fail_and_restart(&mut self, id: EndpointId, kind: FaultKind, reason: &'static str) {
        let delay = self.rng.duration(&self.timing.kubelet);
        self.through_api(delay, move |world| {
            trace!(world, "api: {id} has failed with {reason}");
            world.edit_pod(&id, |pod| {
                pod.ready = false;
                pod.fault = Some(fault_of(kind, reason));
            });
            world.after(RESTART_DELAY, move |world| world.start_app(id));
        });
    }
}

fn fault_of(kind: FaultKind, reason: &str) -> Fault {
    Fault { kind, reason: reason.into(), message: format!("The pod reports {reason}.") }
}
