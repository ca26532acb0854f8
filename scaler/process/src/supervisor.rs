//! Keeps as many instances of each Revision running as the engine asks for, as a ReplicaSet does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Limits, Reserve, Revision, Scaling, Settings, SleepPolicy, keys};
use tidegate_core::{Doze, Instance, Observation, Obstacle, Phase, Scale, Size, Tier, Workload, WriteError};
use tidegate_pager::ProcessCgroup;
use tidegate_proto::EndpointId;
use tidegate_scaler::Observer;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use uuid::Uuid;

use crate::instance::{Environment, InstanceTask, Status, Template};
use crate::paging::LocalPaging;

/// The most instances of a Revision that has no `max-scale`. A limit is needed because no scheduler protects this
/// machine.
const DEFAULT_MAX_INSTANCES: u32 = 64;
/// How long the instances of a deleted Revision get to finish their requests before SIGTERM.
const DELETION_GRACE_PERIOD: Duration = Duration::from_secs(5);

type GroupId = (Key, Tier);

/// A change of one instance's status.
pub(crate) struct StatusUpdate {
    group: GroupId,
    id: EndpointId,
    /// `None` once the instance is gone.
    status: Option<Status>,
}

pub(crate) struct Supervisor {
    groups: BTreeMap<GroupId, Group>,
    observer: Observer,
    environment: watch::Receiver<Environment>,
    events: mpsc::UnboundedSender<StatusUpdate>,
    tasks: JoinSet<()>,
    stop_all: CancellationToken,
    paging: LocalPaging,
    /// Counts writes, to give each scale a new version.
    writes: u64,
}

/// The instances of one tier of a Revision.
struct Group {
    /// The stored version, so that no earlier one is kept in memory.
    revision: Arc<Revision>,
    /// `timeoutSeconds`.
    timeout: Duration,
    max_instances: u32,
    scale: Scale,
    /// Oldest first.
    members: Vec<Member>,
}

struct Member {
    instance: Instance,
    stop: CancellationToken,
    /// The cgroup through which it is paged out, or why it has none.
    cgroup: Result<Arc<ProcessCgroup>, Obstacle>,
}

impl Supervisor {
    /// The caller must pass each update from the receiver to [`Self::on_status_update`].
    pub fn new(
        observer: Observer,
        environment: watch::Receiver<Environment>,
    ) -> (Self, mpsc::UnboundedReceiver<StatusUpdate>) {
        let (events, receiver) = mpsc::unbounded_channel();
        let supervisor = Self {
            groups: BTreeMap::new(),
            paging: LocalPaging::new(observer.clone()),
            observer,
            environment,
            events,
            tasks: JoinSet::new(),
            stop_all: CancellationToken::new(),
            writes: 0,
        };
        (supervisor, receiver)
    }

    /// Creates a Revision's workload at zero replicas, or updates its limit if it exists.
    pub fn sync_revision(&mut self, revision: &Arc<Revision>, settings: &Settings) {
        let key = Key::from_meta(&revision.metadata);
        if SleepPolicy::from_meta(&revision.metadata).dozes {
            self.paging.start();
        }
        let scaling =
            Scaling::resolve(&revision.metadata.annotations.clone().unwrap_or_default(), 0, settings);
        let max_instances =
            scaling.max.unwrap_or(DEFAULT_MAX_INSTANCES.max(scaling.min).max(scaling.initial));
        if self
            .groups
            .get(&(key.clone(), Tier::Full))
            .is_some_and(|group| group.revision.metadata.uid != revision.metadata.uid)
        {
            self.remove(&key);
        }
        let reserved = Reserve::from_meta(&revision.metadata).map(|_| Tier::Reserved);
        let mut is_new = false;
        for id in [Tier::Full].into_iter().chain(reserved).map(|tier| (key.clone(), tier)) {
            let max_instances = if id.1 == Tier::Full { max_instances } else { DEFAULT_MAX_INSTANCES };
            if let Some(group) = self.groups.get_mut(&id) {
                group.revision = revision.clone();
                group.max_instances = max_instances;
            } else {
                let scale = Scale { replicas: 0, version: self.next_version() };
                self.groups.insert(id, Group::new(revision, settings, max_instances, scale));
                is_new = true;
            }
        }
        if is_new {
            self.publish(&key);
        }
    }

    /// Stops the instances of a deleted Revision.
    pub fn remove(&mut self, key: &Key) {
        let Some(full) = self.groups.remove(&(key.clone(), Tier::Full)) else { return };
        let reserved = self.groups.remove(&(key.clone(), Tier::Reserved));
        for Member { instance, stop, .. } in
            [full].into_iter().chain(reserved).flat_map(|group| group.members)
        {
            self.paging.forget(&instance.id);
            let grace_period =
                if instance.phase == Phase::Starting { Duration::ZERO } else { DELETION_GRACE_PERIOD };
            tokio::spawn(async move {
                tokio::time::sleep(grace_period).await;
                stop.cancel();
            });
        }
        self.publish(key);
    }

    /// Sets the replica count, unless the scale is no longer at `version`.
    pub fn scale(&mut self, key: &Key, tier: Tier, replicas: u32, version: &str) -> Result<(), WriteError> {
        let next = self.next_version();
        let group = self.groups.get_mut(&(key.clone(), tier)).filter(|group| group.scale.version == version);
        let group = group.ok_or(WriteError::Conflict)?;
        if replicas == group.scale.replicas {
            return Ok(());
        }
        group.log_scale(tier, replicas);
        group.scale = Scale { replicas, version: next };

        let wanted = replicas.min(group.max_instances) as usize;
        let mut live: Vec<_> = group.members.iter_mut().filter(|member| member.instance.is_live()).collect();
        live.sort_by_key(|member| removal_order(&member.instance));
        let running = live.len();
        for member in live.into_iter().take(running.saturating_sub(wanted)) {
            member.instance.phase = Phase::Terminating;
            member.stop.cancel();
            self.paging.forget(&member.instance.id);
        }
        for _ in running..wanted {
            self.start(key, tier);
        }
        self.publish(key);
        Ok(())
    }

    /// Sets or clears an instance's drain mark. Clearing it changes the scale version, so that a scale-down which was
    /// decided earlier fails.
    pub fn mark(
        &mut self,
        key: &Key,
        tier: Tier,
        id: &EndpointId,
        draining: Option<Timestamp>,
        version: &str,
    ) -> Result<(), WriteError> {
        let next = self.next_version();
        let group = self
            .groups
            .get_mut(&(key.clone(), tier))
            .filter(|group| draining.is_some() || group.scale.version == version);
        let group = group.ok_or(WriteError::Conflict)?;
        let member = group.members.iter_mut().find(|member| member.instance.id == *id);
        member.ok_or(WriteError::Conflict)?.instance.draining = draining;
        if draining.is_none() {
            group.scale.version = next;
        }
        self.publish(key);
        Ok(())
    }

    /// Changes the scale version, so that a count which was decided earlier is refused.
    pub fn fence(&mut self, key: &Key, version: &str) -> Result<(), WriteError> {
        let next = self.next_version();
        let group =
            self.groups.get_mut(&(key.clone(), Tier::Full)).filter(|group| group.scale.version == version);
        group.ok_or(WriteError::Conflict)?.scale.version = next;
        self.publish(key);
        Ok(())
    }

    /// Sets or clears an instance's doze mark. A process has no requests to shrink, so it is only paged out.
    pub fn doze(&mut self, key: &Key, id: &EndpointId, doze: Option<Doze>) -> Result<(), WriteError> {
        let members =
            self.groups.get_mut(&(key.clone(), Tier::Full)).into_iter().flat_map(|group| &mut group.members);
        let member =
            members.filter(|member| member.instance.is_live()).find(|member| member.instance.id == *id);
        let Member { instance, cgroup, .. } = member.ok_or(WriteError::Conflict)?;
        match (std::mem::replace(&mut instance.doze, doze), doze) {
            (None, Some(_)) => info!("{} dozes", key.name),
            (Some(_), None) => info!("{} wakes from its doze", key.name),
            _ => {}
        }
        match doze {
            Some(doze) => self.paging.page_out(id, doze.since, cgroup.as_deref()),
            None => self.paging.forget(id),
        }
        self.publish(key);
        Ok(())
    }

    pub fn on_status_update(&mut self, StatusUpdate { group, id, status }: StatusUpdate) {
        // Reap the tasks that have ended, or the set would grow without bound.
        while self.tasks.try_join_next().is_some() {}
        let Some(Group { members, .. }) = self.groups.get_mut(&group) else { return };
        let Some(index) = members.iter().position(|member| member.instance.id == id) else { return };
        let instance = &mut members[index].instance;
        match status {
            None => {
                members.remove(index);
            }
            Some(_) if !instance.is_live() => return,
            Some(Status { address, phase, fault }) => {
                instance.address = address;
                instance.phase = phase;
                instance.fault = fault;
                instance.running = address.is_some();
            }
        }
        self.publish(&group.0);
    }

    /// Stops every instance, and waits until they are gone.
    pub async fn shutdown(self) {
        self.stop_all.cancel();
        self.tasks.join_all().await;
    }

    fn start(&mut self, key: &Key, tier: Tier) {
        let owner = (key.clone(), tier);
        let Some(group) = self.groups.get_mut(&owner) else { return };
        let uid = Uuid::new_v4().to_string();
        let infix = if tier == Tier::Reserved { "-reserved" } else { "" };
        let (name, id) = (format!("{}{infix}-{}", key.name, &uid[..5]), EndpointId::new(uid));
        let stop = self.stop_all.child_token();
        let (events, subject) = (self.events.clone(), id.clone());
        let report = move |status| {
            let _ = events.send(StatusUpdate { group: owner.clone(), id: subject.clone(), status });
        };
        let report_gone = report.clone();
        let cgroup = self.paging.cgroup_for(&group.revision, &name);
        let task = InstanceTask::new(
            name.clone(),
            Arc::new(group.template()),
            self.environment.clone(),
            stop.clone(),
            cgroup.clone().ok(),
            move |status| {
                report(Some(status));
            },
        );
        self.tasks.spawn(async move {
            task.run().await;
            report_gone(None);
        });
        let created = Timestamp::now();
        let instance = Instance {
            id,
            name,
            created,
            address: None,
            phase: Phase::Starting,
            scheduled: false,
            running: false,
            draining: None,
            fault: None,
            doze: None,
            size: Size::default(),
        };
        group.members.push(Member { instance, stop, cgroup });
    }

    fn publish(&self, key: &Key) {
        let workload_for = |tier| self.groups.get(&(key.clone(), tier)).map(Group::workload);
        let workload = workload_for(Tier::Full)
            .map(|full| Workload { reserved: workload_for(Tier::Reserved).map(Box::new), ..full });
        self.observer.observe(Observation::Workload(key.clone(), workload));
    }

    fn next_version(&mut self) -> String {
        self.writes += 1;
        self.writes.to_string()
    }
}

impl Group {
    fn new(revision: &Arc<Revision>, settings: &Settings, max_instances: u32, scale: Scale) -> Self {
        let timeout = Limits::resolve(revision, settings).timeout;
        Self { revision: revision.clone(), timeout, max_instances, scale, members: Vec::new() }
    }

    fn template(&self) -> Template {
        let Key { namespace, name } = Key::from_meta(&self.revision.metadata);
        let label = |label| keys::label(&self.revision.metadata, label).unwrap_or_default().to_owned();
        Template {
            namespace,
            service: label(keys::SERVICE),
            configuration: label(keys::CONFIGURATION),
            revision: name,
            container: self.revision.spec.serving_container().cloned().unwrap_or_default(),
            timeout: self.timeout,
        }
    }

    fn workload(&self) -> Workload {
        let fault = self.template().fault();
        Workload {
            scale: fault.is_none().then(|| self.scale.clone()),
            fault,
            instances: self.members.iter().map(|member| member.instance.clone()).collect(),
            ..Workload::default()
        }
    }

    fn log_scale(&self, tier: Tier, to: u32) {
        let (name, from, max_instances) = (self.template().revision, self.scale.replicas, self.max_instances);
        let failed = self.members.iter().any(|member| member.instance.fault.is_some());
        match (from, to) {
            _ if tier == Tier::Reserved => info!("{name} keeps {} in reserve", to.min(max_instances)),
            (0, 1) => info!("{name} wakes"),
            (0, _) => info!("{name} wakes with {to} instances"),
            (_, 0) if failed => info!("{name} rests until its next attempt"),
            (_, 0) => info!("{name} goes to sleep"),
            _ => info!("{name} scales from {from} to {to} instances"),
        }
        if tier == Tier::Full && from <= max_instances && to > max_instances {
            warn!("{name} gets only {max_instances} instances: set {} to allow more", keys::MAX_SCALE);
        }
    }
}

/// The order in which a ReplicaSet removes pods: those that are not ready first, then the draining, then the newest.
fn removal_order(instance: &Instance) -> impl Ord + use<> {
    (instance.is_usable(), instance.draining.is_none(), Reverse(instance.created))
}
