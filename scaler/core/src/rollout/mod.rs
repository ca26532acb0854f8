//! Moves the traffic that follows a Configuration's latest Revision, no faster than it can be served.
//!
//! The Route's planner calls [`advance`] and stores the result. Each Revision's planner reads its
//! [`Terms`] from what is stored, so traffic and instance counts change in one write.

mod begin;
mod budget;
mod explain;
mod shift;
mod state;
mod terms;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_api::{Class, Configuration, Key, Kind, Revision, RolloutPolicy, Route, Service, keys};
use tidegate_proto::PoolId;

pub(crate) use self::explain::explain;
pub(crate) use self::state::Lines;
use self::state::{Line, Rejection};
pub(crate) use self::terms::Terms;
use crate::conditions::Verdict;
use crate::revision::{self, Activity};
use crate::view::View;
use crate::world::Link;

/// Where a Route's rollouts stand after one more step.
#[derive(Default)]
pub(crate) struct Progress {
    pub lines: Lines,
    /// By Configuration.
    pub latest: BTreeMap<String, Latest>,
    pub shifting: Option<Verdict>,
    pub rolled_back: Option<Verdict>,
}

/// What "the latest Revision" means for now.
pub(crate) struct Latest {
    /// For a target that has no traffic to shift.
    pub revision: String,
    /// For the others, in percent and oldest first.
    pub shares: Vec<(String, u32)>,
}

pub(crate) fn advance(view: &View, route: &Route, activities: &BTreeMap<PoolId, Activity>) -> Progress {
    let mut stored = Lines::of(route).0;
    let mut progress = Progress::default();
    for name in route.spec.traffic.iter().filter_map(|target| target.configuration_name.as_ref()) {
        let Some(scene) = Scene::of(view, route, name).filter(|_| !progress.latest.contains_key(name)) else {
            continue;
        };
        let Some(ready) = scene.latest_ready() else { continue };
        let mut line = stored.remove(name).filter(|_| scene.percent() > 0).unwrap_or_default();
        line.frozen = false;
        if scene.percent() > 0 {
            scene.advance(&mut line, ready, activities);
        }

        let revision = line.instead_of(scene.judged(&line, ready)).to_owned();
        let shares = line.rollout.as_ref().map_or_else(|| vec![(revision.clone(), 100)], |it| it.shares());
        if let Some(rollout) = line.rollout.as_ref().filter(|rollout| rollout.is_shifting()) {
            let message = format!(
                "Revision {:?} has {}% of the traffic that is due to it.",
                rollout.to,
                rollout.share()
            );
            progress.shifting = Some(Verdict::pending("RolloutInProgress", message));
        }
        if let Some(Rejection { revision, fallback, why }) =
            scene.latest_created().and_then(|it| line.rejection(it))
        {
            let message = format!(
                "Revision {revision:?} {why}, so {fallback:?} serves instead. Deploy again to retry."
            );
            progress.rolled_back = Some(Verdict::failed("RolledBack", message));
        }
        progress.latest.insert(name.clone(), Latest { revision, shares });
        if line.rollout.is_some() || !line.rejected.is_empty() {
            progress.lines.0.insert(name.clone(), line);
        }
    }
    progress
}

/// One Route, and one Configuration that it follows.
struct Scene<'a> {
    view: &'a View<'a>,
    route: &'a Route,
    configuration: &'a Configuration,
    key: Key,
}

impl<'a> Scene<'a> {
    fn of(view: &'a View<'a>, route: &'a Route, configuration: &str) -> Option<Self> {
        let key = Key::new(Key::of(&route.metadata).namespace, configuration);
        Some(Self { view, route, configuration: view.get::<Configuration>(&key)?, key })
    }

    fn advance(&self, line: &mut Line, ready: &str, activities: &BTreeMap<PoolId, Activity>) {
        line.rejected
            .retain(|it| it.revision == ready || Some(it.revision.as_str()) == self.latest_created());
        // Under a budget the rollout begins before the Revision is ready, since it must make room first.
        let starting = self.latest_created().filter(|name| {
            self.revision(name).is_some_and(|revision| self.policy(revision).surge.is_some())
                && self.view.workload(&self.beside(name)).is_some_and(|workload| workload.scale.is_some())
        });
        let under_way = line.rollout.as_ref().filter(|it| it.budget.is_some()).map(|it| it.to.as_str());
        let waiting = under_way.filter(|_| self.latest_created() != Some(ready));
        let Some(goal) =
            self.revision(line.instead_of(starting.or(waiting).unwrap_or(self.judged(line, ready))))
        else {
            return;
        };

        if line.rollout.as_ref().is_none_or(|rollout| Some(&rollout.to) != goal.metadata.name.as_ref()) {
            line.rollout = begin::towards(self, goal, line.rollout.take(), activities);
        }
        let Some(rollout) = &mut line.rollout else { return };
        if let Some(why) = verdict::against(self, rollout, goal, activities) {
            line.rejected.push(Rejection {
                revision: rollout.to.clone(),
                fallback: rollout.fallback.clone(),
                why,
            });
            shift::turn_back(self, rollout);
        }
        if self.revision(&rollout.to).is_none_or(|goal| !shift::step(self, rollout, goal)) {
            line.rollout = None;
        }
    }

    /// The newest Revision that is ready or was rejected. One that never became ready can have been
    /// rejected too, and its fallback then serves ahead of any that it superseded.
    fn judged<'n>(&self, line: &Line, ready: &'n str) -> &'n str
    where
        'a: 'n,
    {
        self.latest_created().filter(|name| line.rejection(name).is_some()).unwrap_or(ready)
    }

    /// From the Service where there is one, since a change reaches the Route only after the Configuration.
    fn policy(&self, revision: &Revision) -> RolloutPolicy {
        let service = keys::label(&self.route.metadata, keys::SERVICE);
        let service = service.and_then(|name| self.view.beside::<Service>(&self.key, name));
        let owner = service.map_or(&self.route.metadata, |service| &service.metadata);
        let mut policy = RolloutPolicy::resolve(owner, &revision.metadata, self.view.settings());
        // No budget holds against an autoscaler that is not ours.
        policy.surge.take_if(|_| revision::scaling(self.view, revision).class != Class::Kpa);
        policy
    }

    /// How much of the Route's traffic follows the Configuration.
    fn percent(&self) -> i64 {
        let targets = self.route.spec.traffic.iter();
        let following = targets.filter(|target| target.configuration_name.as_ref() == Some(&self.key.name));
        following.filter_map(|target| target.percent).sum()
    }

    /// The Revisions to which that traffic goes now.
    fn serving(&self) -> impl Iterator<Item = &'a str> {
        let served = self.route.status.iter().flat_map(|status| &status.traffic);
        let following = served.filter(|it| it.latest_revision == Some(true) && it.percent > Some(0));
        following.filter_map(|target| target.revision_name.as_deref()).filter(|name| {
            let owner = self.revision(name).and_then(|it| keys::label(&it.metadata, keys::CONFIGURATION));
            owner == Some(&self.key.name)
        })
    }

    /// Whether some Route asks for a Revision by name, so that it is wanted whatever becomes of a rollout.
    fn is_pinned(&self, revision: &str) -> bool {
        let routes = self.routes_to(revision);
        routes.iter().flat_map(|it| &it.spec.traffic).any(|it| it.revision_name.as_deref() == Some(revision))
    }

    fn routes_to(&self, revision: &str) -> Vec<&'a Arc<Route>> {
        self.view.linked(Link::RouteTo(Kind::Revision, self.beside(revision)))
    }

    /// How many instances of a Revision take requests.
    fn ready(&self, revision: &str) -> u32 {
        let instances = self.view.workload(&self.beside(revision)).into_iter().flat_map(|it| &it.instances);
        instances.filter(|instance| instance.is_usable() && instance.draining.is_none()).count() as u32
    }

    fn revision(&self, name: &str) -> Option<&'a Arc<Revision>> {
        self.view.get(&self.beside(name))
    }

    fn beside(&self, name: &str) -> Key {
        Key::new(&self.key.namespace, name)
    }

    fn latest_ready(&self) -> Option<&'a str> {
        self.configuration.status.as_ref()?.latest_ready_revision_name.as_deref()
    }

    fn latest_created(&self) -> Option<&'a str> {
        self.configuration.status.as_ref()?.latest_created_revision_name.as_deref()
    }
}
