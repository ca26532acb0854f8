//! Pages dozing processes out, as the agent does for a node's pods.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use tidegate_api::{Revision, SleepPolicy};
use tidegate_core::{Observation, Obstacle};
use tidegate_pager::{DEFAULT_RATE, OwnCgroup, Pager, ProcessCgroup, Target, Targets};
use tidegate_proto::EndpointId;
use tidegate_scaler::Observer;
use tokio::sync::watch;
use tracing::error;

/// Does nothing until some Revision is to doze.
pub(crate) struct LocalPaging {
    observer: Observer,
    targets: watch::Sender<Targets>,
    own_cgroup: OnceLock<Result<OwnCgroup, Obstacle>>,
}

impl LocalPaging {
    pub fn new(observer: Observer) -> Self {
        Self { observer, targets: watch::Sender::default(), own_cgroup: OnceLock::new() }
    }

    /// Starts the pager, unless it runs. Under cgroup v2, this works only before the first app has been started.
    pub fn start(&self) -> &Result<OwnCgroup, Obstacle> {
        self.own_cgroup.get_or_init(|| {
            let pager = Pager::new(self.targets.subscribe(), DEFAULT_RATE);
            let (mut report, observer) = (pager.report(), self.observer.clone());
            tokio::spawn(async move {
                while report.changed().await.is_ok() {
                    observer.observe(Observation::Paging(report.borrow_and_update().clone()));
                }
            });
            tokio::spawn(async move {
                if let Err(error) = pager.run().await {
                    error!("dozing apps cannot be paged out: {error}");
                }
            });
            OwnCgroup::prepare()
        })
    }

    /// A cgroup for a new instance of this Revision.
    pub fn cgroup_for(&self, revision: &Revision, instance: &str) -> Result<Arc<ProcessCgroup>, Obstacle> {
        if !SleepPolicy::from_meta(&revision.metadata).dozes {
            let message =
                "The instance was started before it was told to doze, so only the next one will free memory.";
            return Err(Obstacle::new("NoCgroup", message));
        }
        self.start().as_ref().map_err(Clone::clone)?.create(instance).map(Arc::new)
    }

    /// Keeps a dozing instance paged out, until it is forgotten.
    pub fn page_out(&self, id: &EndpointId, since: Timestamp, cgroup: Result<&ProcessCgroup, &Obstacle>) {
        let target = Target::new(since, cgroup.map(ProcessCgroup::cgroup).cloned().map_err(Clone::clone));
        self.targets.send_modify(|targets| drop(targets.insert(id.clone(), target)));
    }

    pub fn forget(&self, id: &EndpointId) {
        self.targets.send_if_modified(|targets| targets.remove(id).is_some());
    }
}
