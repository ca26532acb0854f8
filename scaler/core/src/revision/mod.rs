//! A Revision: how many instances it should have, how to get there safely, and its status.

mod activity;
mod answers;
mod count;
mod health;
mod record;
mod resize;
mod status;

use tidegate_api::{Admit, Configuration, Key, Kind, Limits, Revision, Route, Scaling, keys};
use tidegate_proto::PoolId;

pub(crate) use self::activity::Activity;
pub(crate) use self::answers::Answers;
pub(crate) use self::record::{LONGEST_REFUSAL, Record, Stage};
use crate::conditions::Verdict;
use crate::feed::pool_id;
use crate::fleet::{Demand, Fleet};
use crate::objects::retention::RoutingState;
use crate::objects::{Reporting, Strings, configuration, is_alive, service_is_stopped};
use crate::rollout::Terms;
use crate::view::View;
use crate::world::Link;
use crate::{Action, Instance, Notice, Workload, hours};

/// Everything that the decisions about one Revision rest on.
struct Facts<'a> {
    view: &'a View<'a>,
    fleet: &'a Fleet,
    key: &'a Key,
    pool: PoolId,
    revision: &'a Revision,
    workload: &'a Workload,
    scaling: Scaling,
    limits: Limits,
    demand: Demand,
    /// As stored, which is what the other scalers go by.
    record: Record,
    stopped: bool,
    /// Some Route names it, or may be about to.
    reachable: bool,
    /// No new request can come to it.
    retired: bool,
    terms: Terms,
}

pub(crate) fn plan(
    view: &View,
    key: &Key,
    fleet: &Fleet,
    activity: &mut Activity,
    notices: &mut Vec<Notice>,
) -> Vec<Action> {
    let Some(revision) = view.get::<Revision>(key).filter(|it| is_alive(&it.metadata)) else {
        return Vec::new();
    };
    let Some(workload) = view.workload(key) else {
        let refusal = Verdict::check(revision.validate(None, view.settings())).err();
        return Vec::from_iter(revision.report(status::without_workload(view, revision, refusal)));
    };
    let facts = Facts::gather(view, key, fleet, revision, workload);
    activity.follow(&facts);
    let health = health::assess(&facts, activity);
    let wanted = count::wanted(&facts, activity, health.record);

    let mut actions = resize::plan(&facts, activity, wanted);
    if let Some(message) = activity.wrong_victims(&facts) {
        notices.push(Notice {
            about: revision.clone().into(),
            warning: true,
            reason: Notice::WRONG_VICTIM.into(),
            message,
        });
    }
    actions.extend(revision.report(status::of(&facts, activity, &health, wanted)));
    actions
}

/// Whether the Revision is stopped, by its own annotation or with its Service.
pub(crate) fn is_stopped(view: &View, revision: &Revision) -> bool {
    tidegate_api::is_stopped(&revision.metadata)
        || service_is_stopped(view, &revision.metadata) && !hours::is_stop_revision(view, revision)
}

pub(crate) fn scaling(view: &View, revision: &Revision) -> Scaling {
    let limit = Limits::resolve(revision, view.settings()).container_concurrency.unwrap_or(0);
    let none = Strings::new();
    let annotations = revision.metadata.annotations.as_ref().unwrap_or(&none);
    hours::warm(view, revision, Scaling::resolve(annotations, limit, view.settings()))
}

/// Whether Routes list the Revision, but only at 0% and without a tag.
fn has_no_share(view: &View, key: &Key) -> bool {
    let routes = view.linked::<Route>(Link::RouteTo(Kind::Revision, key.clone()));
    let served = routes.iter().flat_map(|route| &route.status).flat_map(|status| &status.traffic);
    let mut its_own = served.filter(|target| target.revision_name.as_ref() == Some(&key.name)).peekable();
    its_own.peek().is_some() && its_own.all(|target| target.percent == Some(0) && target.tag.is_none())
}

impl<'a> Facts<'a> {
    fn gather(
        view: &'a View<'a>,
        key: &'a Key,
        fleet: &'a Fleet,
        revision: &'a Revision,
        workload: &'a Workload,
    ) -> Self {
        let pool = pool_id(key);
        let stands_in = hours::stands_in(view, revision);
        let reachable = stands_in || RoutingState::of(revision) != RoutingState::Reserve;
        Self {
            scaling: scaling(view, revision),
            limits: Limits::resolve(revision, view.settings()),
            demand: fleet.demand(view, &pool),
            record: Record::of(revision),
            stopped: is_stopped(view, revision),
            retired: !reachable || !stands_in && has_no_share(view, key),
            terms: Terms::of(view, revision),
            reachable,
            view,
            fleet,
            key,
            pool,
            revision,
            workload,
        }
    }

    fn replicas(&self) -> u32 {
        self.workload.scale.as_ref().map_or(0, |scale| scale.replicas)
    }

    fn live(&self) -> impl Iterator<Item = &'a Instance> + Clone + use<'a> {
        self.workload.instances.iter().filter(|instance| instance.is_live())
    }

    fn usable(&self) -> u32 {
        self.live().filter(|instance| instance.is_usable()).count() as u32
    }

    /// The fewest instances that it keeps.
    fn min(&self) -> u32 {
        (u64::from(self.usual_min()) * u64::from(self.terms.min_percent)).div_ceil(100) as u32
    }

    fn usual_min(&self) -> u32 {
        if self.reachable { self.scaling.min.max(u32::from(!self.scaling.scale_to_zero)) } else { 0 }
    }

    /// How many instances make it ready for the first time.
    fn initial(&self) -> u32 {
        let usual = self.capped(self.scaling.initial.max(self.usual_min()));
        if self.terms.min_percent == 0 { usual.min(1) } else { usual }
    }

    fn capped(&self, count: u32) -> u32 {
        count.min(self.scaling.max.unwrap_or(u32::MAX))
    }

    /// Whether anyone cares that it can start. The newest Revision is verified even if no Route names it.
    fn matters(&self) -> bool {
        let is_newest = || {
            let name = keys::label(&self.revision.metadata, keys::CONFIGURATION)?;
            Some(configuration::is_latest(self.revision, self.view.beside::<Configuration>(self.key, name)?))
        };
        self.reachable || is_newest() == Some(true)
    }
}
