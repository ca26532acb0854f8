//! The loop that keeps the state of each Revision's workload up to date, reports it to the engine, and starts the
//! jobs and pod tasks that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::DynamicObject;
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{Key, Revision, Settings};
use tidegate_core::{Observation, Tier, Workload};
use tidegate_proto::EndpointId;
use tidegate_scaler::Observer;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::actions::ObservedVersion;
use super::child::{Child, ChildKind};
use super::input::TrackerInput;
use super::jobs::Jobs;
use super::pods::{self, Diagnoses, PodSnapshot, PodTask, PodTaskResult, TrackedPod};
use super::state::WorkloadState;
use super::watch::{Change, LabelledKey, watch_labelled};
use super::{Workloads, keda, render, scaled_objects};

pub(super) struct Tracker {
    handle: Workloads,
    observer: Observer,
    settings: watch::Receiver<Arc<Settings>>,
    leading: watch::Receiver<bool>,
    synced: watch::Sender<bool>,
    /// The watches whose first listing is still missing. Until all are complete, nothing is reported or written.
    unlisted: BTreeSet<Listing>,
    entries: BTreeMap<Key, WorkloadState>,
    /// What was last reported to the engine.
    observed: BTreeMap<Key, Workload>,
    pod_tasks: BTreeMap<LabelledKey, RunningTask>,
    diagnoses: BTreeMap<Key, Diagnoses>,
    jobs: Jobs,
    stopped: watch::Sender<keda::Stopped>,
}

/// A pod's background task. Dropping it cancels the task.
struct RunningTask {
    pod: EndpointId,
    task: PodTask,
    _handle: JoinSet<()>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Listing {
    Revisions,
    Children(ChildKind),
    Pods,
}

impl Tracker {
    pub fn new(
        handle: Workloads,
        observer: Observer,
        settings: watch::Receiver<Arc<Settings>>,
        leading: watch::Receiver<bool>,
        synced: watch::Sender<bool>,
    ) -> Self {
        let jobs = Jobs::new(handle.clone(), leading.clone());
        let unlisted = [
            Listing::Revisions,
            Listing::Children(ChildKind::Deployment(Tier::Full)),
            Listing::Children(ChildKind::Hpa),
            Listing::Pods,
        ];

        Self {
            handle,
            observer,
            settings,
            leading,
            synced,
            unlisted: unlisted.into(),
            entries: BTreeMap::new(),
            observed: BTreeMap::new(),
            pod_tasks: BTreeMap::new(),
            diagnoses: BTreeMap::new(),
            jobs,
            stopped: watch::Sender::default(),
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<TrackerInput>) {
        let mut watches = JoinSet::new();
        watches.spawn(watch_pods(self.handle.clone()));
        watches.spawn(watch_children(self.handle.clone(), ChildKind::DEPLOYMENTS));
        watches.spawn(watch_children(self.handle.clone(), &[ChildKind::Hpa]));
        let (handle, stopped, leading) =
            (self.handle.clone(), self.stopped.subscribe(), self.leading.clone());
        watches.spawn(async move {
            handle.synced().await;
            keda::run(handle.client, stopped, leading).await;
        });
        let mut scaling_to_zero = self.handle.scaling_to_zero.subscribe();
        watches.spawn(scaled_objects::poll(self.handle.client.clone(), self.handle.scaling_to_zero.clone()));
        loop {
            tokio::select! {
                Some(event) = inbox.recv() => self.handle_input(event),
                Ok(()) = self.settings.changed() => self.reconcile_all(),
                Ok(()) = self.leading.changed() => self.reconcile_all(),
                Ok(()) = scaling_to_zero.changed() => self.reconcile_all(),
                // A watch ends only if it panics. Without it our view would go stale, so end the loop, which restarts
                // the scaler.
                _ = watches.join_next() => return,
            }
        }
    }

    fn handle_input(&mut self, event: TrackerInput) {
        match event {
            TrackerInput::RevisionsListed => self.listed(&Listing::Revisions),
            TrackerInput::ChildrenListed(kind) => self.listed(&Listing::Children(kind)),
            TrackerInput::PodsListed => self.listed(&Listing::Pods),
            TrackerInput::Revision(key, revision) => {
                self.entry(&key).set_revision(revision);
                self.reconcile(&key);
            }
            TrackerInput::Child(key, kind, child) => {
                let children = &mut self.entry(&key).children;
                match child {
                    Some(child) => children.insert(kind, child),
                    None => children.remove(&kind),
                };
                self.reconcile(&key);
            }
            TrackerInput::Pod(labelled, snapshot) => {
                let pods = &mut self.entry(&labelled.revision).pods;
                match (pods.get_mut(&labelled.name), snapshot) {
                    (Some(pod), Some(snapshot)) if pod.snapshot.id == snapshot.id => pod.update(*snapshot),
                    (_, Some(snapshot)) => {
                        pods.insert(labelled.name.clone(), TrackedPod::new(*snapshot));
                    }
                    (_, None) => {
                        pods.remove(&labelled.name);
                        self.pod_tasks.remove(&labelled);
                    }
                }
                self.publish(&labelled.revision);
            }
            TrackerInput::PodTaskResult(LabelledKey { revision: key, name }, id, task, result) => {
                if let Some(pod) = self.entry(&key).pods.get_mut(&name).filter(|pod| pod.snapshot.id == id) {
                    pod.apply_task_result(task, result);
                }
                self.publish(&key);
            }
            TrackerInput::Diagnosed(LabelledKey { revision: key, name }, id, diagnosis) => {
                if let Some(pod) = self.entry(&key).pods.get_mut(&name).filter(|pod| pod.snapshot.id == id) {
                    pod.diagnose(diagnosis);
                }
                self.publish(&key);
            }
            TrackerInput::JobResult(key, done) => {
                self.jobs.finish(&key, self.entries.entry(key.clone()).or_default(), done);
                self.reconcile(&key);
            }
            TrackerInput::DelayEnded(key) => {
                self.jobs.release(&key);
                self.reconcile(&key);
            }
        }
    }

    fn entry(&mut self, key: &Key) -> &mut WorkloadState {
        self.entries.entry(key.clone()).or_default()
    }

    fn listed(&mut self, listing: &Listing) {
        if self.unlisted.remove(listing) && self.unlisted.is_empty() {
            self.reconcile_all();
            self.synced.send_replace(true);
        }
    }

    fn reconcile_all(&mut self) {
        for key in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.reconcile(&key);
        }
    }

    /// Starts the Revision's next job, and reports its workload.
    fn reconcile(&mut self, key: &Key) {
        if let Some(entry) = self.entries.get_mut(key).filter(|_| self.unlisted.is_empty()) {
            let settings = self.settings.borrow().clone();
            let deployment = Key::new(&key.namespace, render::deployment_name(&key.name, Tier::Full));
            let pause = entry.revision.as_ref().is_some_and(|revision| keda::must_pause(revision, &settings));
            self.stopped
                .send_if_modified(|all| if pause { all.insert(deployment) } else { all.remove(&deployment) });
            self.jobs.advance(key, entry, settings);
            self.publish(key);
        }
    }

    /// Reports the workload to the engine if it has changed, and starts or cancels its pods' background tasks.
    fn publish(&mut self, key: &Key) {
        let Some(entry) = self.entries.get(key).filter(|_| self.unlisted.is_empty()) else { return };
        for tier in [Tier::Full, Tier::Reserved] {
            let (mut versions, id) = (self.handle.versions.lock(), (key.clone(), tier));
            match entry.child(ChildKind::Deployment(tier)) {
                Some(child) => {
                    let scale_version = child.scale.version.clone();
                    let resource_version = child.resource_version.clone();
                    versions.insert(id, ObservedVersion { scale_version, resource_version })
                }
                None => versions.remove(&id),
            };
        }
        let scaled_to_zero_by = self.scaled_to_zero_by(key);
        let workload = entry.workload().map(|workload| Workload { scaled_to_zero_by, ..workload });
        if self.observed.get(key) != workload.as_ref() {
            match &workload {
                Some(workload) => self.observed.insert(key.clone(), workload.clone()),
                None => self.observed.remove(key),
            };
            self.observer.observe(Observation::Workload(key.clone(), workload));
        }
        for (name, pod) in &entry.pods {
            let labelled = LabelledKey { revision: key.clone(), name: name.clone() };
            let revision =
                entry.revision.as_ref().filter(|_| entry.uid() == Some(&pod.snapshot.revision_uid));
            let Some((revision, task)) = revision.zip(pod.task()) else {
                self.pod_tasks.remove(&labelled);
                continue;
            };
            let is_running = (self.pod_tasks.get(&labelled))
                .is_some_and(|running| running.pod == pod.snapshot.id && running.task == task);
            if !is_running {
                let spawned = start_pod_task(&self.handle, revision, labelled.clone(), pod, task);
                self.pod_tasks
                    .insert(labelled, RunningTask { pod: pod.snapshot.id.clone(), task, _handle: spawned });
            }
        }
        let (handle, owner) = (self.handle.clone(), key.clone());
        let report = move |name, id, diagnosis| {
            handle.send(TrackerInput::Diagnosed(LabelledKey { revision: owner, name }, id, diagnosis))
        };
        let diagnoses = self.diagnoses.entry(key.clone()).or_default();
        diagnoses.update(&self.handle.client, &key.namespace, entry.pods.values(), report);
        if entry.is_empty() {
            self.entries.remove(key);
            self.diagnoses.remove(key);
        }
    }

    /// The ScaledObject that scales the Revision's Deployment to zero.
    fn scaled_to_zero_by(&self, revision: &Key) -> Option<String> {
        let all = self.handle.scaling_to_zero.borrow();
        let in_namespace = all.get(&revision.namespace)?;
        let name = render::deployment_name(&revision.name, Tier::Full);
        in_namespace.get(&ScaleTarget::deployment(&name)).cloned()
    }
}

fn start_pod_task(
    handle: &Workloads,
    revision: &Arc<Revision>,
    labelled: LabelledKey,
    pod: &TrackedPod,
    task: PodTask,
) -> JoinSet<()> {
    let (client, handle, id) = (handle.client.clone(), handle.clone(), pod.snapshot.id.clone());
    let report =
        move |result| handle.send(TrackerInput::PodTaskResult(labelled.clone(), id.clone(), task, result));
    let mut spawned = JoinSet::new();
    match task {
        PodTask::Probe { ip, .. } => {
            if let Some(checks) = pod.early_checks(&revision.spec) {
                spawned
                    .spawn(pods::probe(checks, ip, move |passing| report(PodTaskResult::Passing(passing))));
            }
        }
        PodTask::Mounts => {
            spawned.spawn(pods::watch_mounts(client, revision.clone(), move |fault| {
                report(PodTaskResult::MissingMount(fault))
            }));
        }
    }
    spawned
}

async fn watch_pods(handle: Workloads) {
    watch_labelled(Api::<Pod>::all(handle.client.clone()), "pods", |change| {
        handle.send(match change {
            Change::Present(labelled, pod) => {
                TrackerInput::Pod(labelled, PodSnapshot::from_revision_pod(&pod).map(Box::new))
            }
            Change::Gone(labelled) => TrackerInput::Pod(labelled, None),
            Change::Listed => TrackerInput::PodsListed,
        });
    })
    .await;
}

/// Watches one resource type, which all of `kinds` must share. The end of its listing is reported under the first
/// kind.
async fn watch_children(handle: Workloads, kinds: &[ChildKind]) {
    let resource = kinds[0].resource();
    // Match by name too, because other controllers copy a Revision's labels to their own objects, as KEDA does to its
    // HPA.
    let report = |LabelledKey { revision, name }: LabelledKey, object: Option<DynamicObject>| {
        if let Some(kind) = kinds.iter().find(|kind| name == kind.name_for(&revision.name)) {
            handle.send(TrackerInput::Child(revision, *kind, object.as_ref().map(Child::from_object)));
        }
    };
    watch_labelled(
        Api::all_with(handle.client.clone(), &resource),
        &resource.plural,
        |change| match change {
            Change::Present(labelled, object) => report(labelled, Some(object)),
            Change::Gone(labelled) => report(labelled, None),
            Change::Listed => handle.send(TrackerInput::ChildrenListed(kinds[0])),
        },
    )
    .await;
}
