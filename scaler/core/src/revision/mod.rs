//! A Revision: how many instances it should have, how to get there safely, and its status.

mod activity;
mod answers;
mod contest;
mod count;
mod diary;
mod explain;
mod health;
mod record;
mod reserve;
mod resize;
mod status;

use std::sync::Arc;

use tidegate_api::{Admit, Configuration, Key, Kind, Limits, Revision, Route, Scaling, keys};
use tidegate_proto::PoolId;

pub(crate) use self::activity::Activity;
pub(crate) use self::answers::Answers;
pub(crate) use self::explain::explain;
pub(crate) use self::record::{Failure, LONGEST_REFUSAL, Record, Stage};
pub(crate) use self::reserve::RESERVE_READY;
use self::reserve::Reserved;
use crate::conditions::Verdict;
use crate::feed::pool_id;
use crate::fleet::{Demand, Fleet};
use crate::objects::retention::RoutingState;
use crate::objects::{Reporting, Strings, configuration, is_alive, service_is_stopped};
use crate::rollout::Terms;
use crate::view::View;
use crate::world::Link;
use crate::{Action, Instance, Notice, Tier, Workload, dependencies, hours, scaled};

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
    /// An app that is up wakes with it.
    needed: bool,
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
    let reserved = Reserved::of(&facts);
    let health = health::assess(&facts, activity, reserved.as_ref().and_then(Reserved::failure));
    let needed = count::wanted(&facts, activity, health.record);
    let needed = count::within_ownership(&facts, activity, needed);
    let handing_over = reserved.as_ref().is_some_and(|it| it.is_awaited(activity, health.record));
    let wanted = needed.max(facts.replicas().min(handing_over.into()));
    let in_reserve = reserved.as_ref().map_or(0, |it| it.wanted(needed));
    activity.diary.follow(&facts, wanted, health.record);

    let mut actions = Vec::new();
    for (tier, wanted) in [(Tier::Full, wanted), (Tier::Reserved, in_reserve)] {
        let resizing = activity.resizing.entry(tier).or_default();
        actions.extend(resize::plan(&facts, tier, resizing, wanted));
        let Some(message) = workload.tier(tier).and_then(|it| resizing.wrong_victims(it)) else { continue };
        notices.push(Notice {
            about: revision.clone().into(),
            warning: true,
            reason: Notice::WRONG_VICTIM.into(),
            message,
        });
    }
    let reserve = reserved.and_then(|it| it.verdict(in_reserve, health.record));
    actions.extend(revision.report(status::of(&facts, activity, &health, wanted, reserve)));
    actions
}

/// Whether the Revision is stopped, by its own annotation or with its Service.
pub(crate) fn is_stopped(view: &View, revision: &Revision) -> bool {
    let is_off = tidegate_api::is_stopped(&revision.metadata)
        || service_is_stopped(view, &revision.metadata) && !hours::is_stop_revision(view, revision);
    is_off && !scaled::is_released(view, &Key::of(&revision.metadata))
}

pub(crate) fn scaling(view: &View, revision: &Revision) -> Scaling {
    let limit = Limits::resolve(revision, view.settings()).container_concurrency.unwrap_or(0);
    let none = Strings::new();
    let annotations = revision.metadata.annotations.as_ref().unwrap_or(&none);
    hours::warm(view, revision, Scaling::resolve(annotations, limit, view.settings()))
}

/// The Routes that give the Revision more than 0%.
pub(crate) fn sharing_routes<'w>(view: &View<'w>, key: &Key) -> Vec<&'w Arc<Route>> {
    let mut routes = view.linked::<Route>(Link::RouteTo(Kind::Revision, key.clone()));
    routes.retain(|route| {
        let mut served = route.status.iter().flat_map(|status| &status.traffic);
        served.any(|target| target.revision_name.as_ref() == Some(&key.name) && target.percent > Some(0))
    });
    routes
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
            needed: dependencies::is_needed(view, key),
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
        self.workload.replicas()
    }

    fn live(&self) -> impl Iterator<Item = &'a Instance> + Clone + use<'a> {
        self.workload.live()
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
