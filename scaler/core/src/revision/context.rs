//! The inputs to every decision about one Revision, gathered once for each run of the reconciler.

use std::time::Duration;

use tidegate_api::{
    Configuration, Key, Kind, Limits, Membership, Revision, Route, Scaling, SleepPolicy, TrafficTarget, keys,
    scaled,
};
use tidegate_proto::PoolId;

use crate::apps::revisions::{self, RoutingState, is_stopped, scaling};
use crate::apps::start_state::StartState;
use crate::apps::{lookup, manual_wake, schedule, wake_after, wake_with};
use crate::engine::{Index, View};
use crate::model::{Instance, Workload, pool_id};
use crate::replicas::{Demand, GatewayReplicas, SILENT_AFTER};
use crate::rollout::ReplicaBounds;

/// Everything that the decisions about one Revision rest on.
pub(crate) struct RevisionContext<'a> {
    pub view: &'a View<'a>,
    pub gateways: &'a GatewayReplicas,
    pub key: &'a Key,
    pub pool: PoolId,
    pub revision: &'a Revision,
    pub workload: &'a Workload,
    pub scaling: Scaling,
    pub limits: Limits,
    pub sleep: SleepPolicy,
    pub demand: Demand,
    /// The start state as it is stored in the status, which is what the other scalers act on.
    pub start_state: StartState,
    pub stopped: bool,
    /// Some Route names it, or may be about to.
    pub reachable: bool,
    /// No new request can come to it.
    pub retired: bool,
    /// Another app depends on it, or `tidegate wake` keeps it awake.
    pub needed: bool,
    /// It is at zero, and may not start until this dependency is ready.
    pub awaited: Option<String>,
    pub bounds: ReplicaBounds,
    pub membership: Option<Membership>,
}

impl<'a> RevisionContext<'a> {
    pub fn gather(
        view: &'a View<'a>,
        key: &'a Key,
        gateways: &'a GatewayReplicas,
        revision: &'a Revision,
        workload: &'a Workload,
    ) -> Self {
        let pool = pool_id(key);
        let serves_while_stopped = schedule::serves_while_stopped(view, revision);
        let reachable = serves_while_stopped || RoutingState::from_label(revision) != RoutingState::Reserve;
        let may_wait = workload.replicas() == 0 && !lookup::is_released(view, key);
        Self {
            scaling: scaling(view, revision),
            limits: Limits::resolve(revision, view.settings()),
            demand: gateways.demand(view, &pool),
            start_state: StartState::from_status(revision),
            stopped: is_stopped(view, revision),
            retired: !reachable || !serves_while_stopped && has_no_share(view, key),
            sleep: SleepPolicy::from_meta(&revision.metadata),
            needed: wake_with::is_needed(view, key) || manual_wake::until(view, key).is_some(),
            awaited: may_wait.then(|| wake_after::awaited(view, revision)).flatten(),
            bounds: ReplicaBounds::for_revision(view, revision),
            membership: lookup::membership(view, &revision.metadata),
            reachable,
            view,
            gateways,
            key,
            pool,
            revision,
            workload,
        }
    }

    pub fn replicas(&self) -> u32 {
        self.workload.replicas()
    }

    pub fn live(&self) -> impl Iterator<Item = &'a Instance> + Clone + use<'a> {
        self.workload.live()
    }

    /// How many full-size instances can take requests.
    pub fn usable(&self) -> u32 {
        self.live().filter(|instance| instance.is_usable()).count() as u32
    }

    /// Whether requests are routed to it now. After a rollback, a Route still names its newest Revision but gives it none.
    pub fn gets_traffic(&self) -> bool {
        !self.retired
            && (scaled::owning_service(self.key).is_some()
                || schedule::serves_while_stopped(self.view, self.revision)
                || served_targets(self.view, self.key)
                    .any(|target| target.percent > Some(0) || target.tag.is_some()))
    }

    /// The minimum number of instances, after any reduction by a rollout.
    pub fn min(&self) -> u32 {
        (u64::from(self.usual_min()) * u64::from(self.bounds.min_percent)).div_ceil(100) as u32
    }

    /// The minimum number of instances outside a rollout.
    pub fn usual_min(&self) -> u32 {
        if self.reachable { self.scaling.min.max(u32::from(!self.scaling.scale_to_zero)) } else { 0 }
    }

    /// How many instances must be ready before the Revision becomes Ready for the first time.
    pub fn initial(&self) -> u32 {
        let usual = self.capped(self.scaling.initial.max(self.usual_min()));
        if self.bounds.min_percent == 0 { usual.min(1) } else { usual }
    }

    /// For how long every gateway must have reported before the last instance may go.
    ///
    /// That is at most the window even if `idle-timeout` is days, in which some gateway is sure to restart. It is at
    /// least the time after which a missing report counts as silence.
    pub fn quiet_window(&self) -> Duration {
        let window = self.scaling.window;
        self.sleep.idle_timeout.map_or(window, |timeout| timeout.max(SILENT_AFTER).min(window))
    }

    /// Limits `count` to `max-scale`.
    pub fn capped(&self, count: u32) -> u32 {
        count.min(self.scaling.max.unwrap_or(u32::MAX))
    }

    /// Whether the Revision is worth starting without a request: a Route may use it, or it is its Configuration's
    /// newest and has to be verified.
    pub fn should_start(&self) -> bool {
        let is_newest = || {
            let name = keys::label(&self.revision.metadata, keys::CONFIGURATION)?;
            Some(revisions::is_latest(self.revision, self.view.sibling::<Configuration>(self.key, name)?))
        };
        self.reachable || is_newest() == Some(true)
    }
}

/// Whether Routes list the Revision, but only at 0% and without a tag.
fn has_no_share(view: &View, key: &Key) -> bool {
    let mut targets = served_targets(view, key).peekable();
    targets.peek().is_some() && targets.all(|target| target.percent == Some(0) && target.tag.is_none())
}

/// The Revision's entries in the status of every Route.
fn served_targets<'s>(view: &View<'s>, key: &Key) -> impl Iterator<Item = &'s TrafficTarget> {
    let routes = view.by_index::<Route>(Index::RoutesByTarget(Kind::Revision, key.clone()));
    let served = routes.into_iter().flat_map(|route| &route.status).flat_map(|status| &status.traffic);
    served.filter(|target| target.revision_name.as_ref() == Some(&key.name))
}
