//! Lookups for the rollout of one Configuration on one Route.

use std::sync::Arc;

use tidegate_api::{Class, Configuration, Key, Kind, Revision, RolloutPolicy, Route, Service, keys};

use super::state::RolloutState;
use crate::apps::revisions;
use crate::engine::{Index, View};

/// One Route, and one Configuration that it follows.
pub(super) struct RolloutContext<'a> {
    pub view: &'a View<'a>,
    pub route: &'a Route,
    pub configuration: &'a Configuration,
    pub key: Key,
}

impl<'a> RolloutContext<'a> {
    pub fn new(view: &'a View<'a>, route: &'a Route, configuration: &str) -> Option<Self> {
        let key = Key::new(Key::from_meta(&route.metadata).namespace, configuration);
        Some(Self { view, route, configuration: view.get::<Configuration>(&key)?, key })
    }

    /// The newest Revision that either is ready or was rolled back. A Revision can be rolled back without ever
    /// becoming ready, and its fallback must then serve instead of any ready Revision in between.
    pub fn latest_decided<'n>(&self, state: &RolloutState, ready: &'n str) -> &'n str
    where
        'a: 'n,
    {
        self.latest_created().filter(|name| state.rejection(name).is_some()).unwrap_or(ready)
    }

    /// The rollout policy for a Revision. It is read from the Service if there is one, because a change to the
    /// Service reaches the Route only after the Configuration has created the Revision.
    pub fn policy(&self, revision: &Revision) -> RolloutPolicy {
        let owner = self.service().map_or(&self.route.metadata, |service| &service.metadata);
        let mut policy = RolloutPolicy::resolve(owner, &revision.metadata, self.view.settings());
        // A budget cannot be enforced when another autoscaler sets the count.
        if policy.surge.is_some() && revisions::scaling(self.view, revision).class != Class::Kpa {
            policy.surge = None;
        }
        policy
    }

    pub fn service(&self) -> Option<&'a Arc<Service>> {
        self.view.sibling(&self.key, keys::label(&self.route.metadata, keys::SERVICE)?)
    }

    /// Whether this is a Revision of the Configuration.
    pub fn owns(&self, revision: &str) -> bool {
        let owner =
            self.revision(revision).and_then(|revision| keys::label(&revision.metadata, keys::CONFIGURATION));
        owner == Some(&self.key.name)
    }

    /// How much of the Route's traffic follows the Configuration.
    pub fn percent(&self) -> i64 {
        let targets = self.route.spec.traffic.iter();
        let following = targets.filter(|target| target.configuration_name.as_ref() == Some(&self.key.name));
        following.filter_map(|target| target.percent).sum()
    }

    /// The Revisions to which that traffic goes now.
    pub fn serving(&self) -> impl Iterator<Item = &'a str> {
        let served = self.route.status.iter().flat_map(|status| &status.traffic);
        let following =
            served.filter(|target| target.latest_revision == Some(true) && target.percent > Some(0));
        following.filter_map(|target| target.revision_name.as_deref()).filter(|name| self.owns(name))
    }

    /// Whether some Route asks for a Revision by name, so that it is wanted whatever becomes of a rollout.
    pub fn is_pinned(&self, revision: &str) -> bool {
        let routes = self.routes_to(revision);
        routes
            .iter()
            .flat_map(|route| &route.spec.traffic)
            .any(|target| target.revision_name.as_deref() == Some(revision))
    }

    pub fn routes_to(&self, revision: &str) -> Vec<&'a Arc<Route>> {
        self.view.by_index(Index::RoutesByTarget(Kind::Revision, self.sibling_key(revision)))
    }

    /// How many instances of a Revision take requests.
    pub fn ready(&self, revision: &str) -> u32 {
        let instances = self
            .view
            .workload(&self.sibling_key(revision))
            .into_iter()
            .flat_map(|workload| &workload.instances);
        instances.filter(|instance| instance.is_usable() && instance.draining.is_none()).count() as u32
    }

    pub fn revision(&self, name: &str) -> Option<&'a Arc<Revision>> {
        self.view.get(&self.sibling_key(name))
    }

    pub fn sibling_key(&self, name: &str) -> Key {
        Key::new(&self.key.namespace, name)
    }

    pub fn latest_ready(&self) -> Option<&'a str> {
        self.configuration.status.as_ref()?.latest_ready_revision_name.as_deref()
    }

    pub fn latest_created(&self) -> Option<&'a str> {
        self.configuration.status.as_ref()?.latest_created_revision_name.as_deref()
    }
}
