//! Questions about a Revision that can be answered from stored objects alone.

use std::sync::Arc;

use tidegate_api::{Configuration, Key, Kind, Limits, Revision, Route, Scaling, keys, scaled};

use super::lookup;
use super::schedule::{self, service_is_stopped};
use crate::engine::{Index, View};
use crate::object::metadata::{StringMap, is_owned_by};

pub(crate) fn revisions_of<'s>(view: &View<'s>, configuration: &Configuration) -> Vec<&'s Arc<Revision>> {
    let mut revisions =
        view.by_index::<Revision>(Index::RevisionsByConfiguration(Key::from_meta(&configuration.metadata)));
    revisions.retain(|revision| is_owned_by(&revision.metadata, &configuration.metadata));
    revisions
}

/// The name that the user gave the template's Revision, if it is not to be generated.
pub(crate) fn chosen_name(configuration: &Configuration) -> Option<&str> {
    configuration.spec.template.metadata.name.as_deref().filter(|name| !name.is_empty())
}

/// The generation of the Configuration that this Revision was created from.
pub(crate) fn generation(revision: &Revision) -> Option<i64> {
    keys::label(&revision.metadata, keys::CONFIGURATION_GENERATION)?.parse().ok()
}

/// Whether a Revision is the one that its Configuration's present template asks for.
pub(crate) fn is_latest(revision: &Revision, configuration: &Configuration) -> bool {
    match chosen_name(configuration) {
        Some(name) => revision.metadata.name.as_deref() == Some(name),
        None => generation(revision) == configuration.metadata.generation,
    }
}

/// The values of Knative's `routingState` label. Its `reserve` is unrelated to reserved instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RoutingState {
    /// No Route has referred to it yet.
    Pending,
    /// Some Route names it.
    Active,
    /// No Route names it any more.
    Reserve,
}

impl RoutingState {
    pub fn from_label(revision: &Revision) -> Self {
        let label = keys::label(&revision.metadata, keys::ROUTING_STATE);
        [Self::Active, Self::Reserve]
            .into_iter()
            .find(|state| Some(state.label()) == label)
            .unwrap_or(Self::Pending)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Active => "active",
            Self::Reserve => "reserve",
        }
    }
}

/// Whether the Revision is stopped, by its own annotation or with its Service.
pub(crate) fn is_stopped(view: &View, revision: &Revision) -> bool {
    let is_stopped = tidegate_api::is_stopped(&revision.metadata)
        || service_is_stopped(view, &revision.metadata) && !schedule::is_stop_revision(view, revision);
    is_stopped && !lookup::is_released(view, &Key::from_meta(&revision.metadata))
}

/// Whether it is stopped by an annotation, and not merely outside its opening hours.
pub(crate) fn is_stopped_by_hand(view: &View, revision: &Revision) -> bool {
    let service = lookup::service_of(view, &revision.metadata);
    is_stopped(view, revision)
        && service.into_iter().chain([&revision.metadata]).any(tidegate_api::is_stopped)
}

/// The Revision's autoscaling settings as they apply now, with warm hours taken into account.
pub(crate) fn scaling(view: &View, revision: &Revision) -> Scaling {
    let limit = Limits::resolve(revision, view.settings()).container_concurrency.unwrap_or(0);
    let none = StringMap::new();
    let annotations = revision.metadata.annotations.as_ref().unwrap_or(&none);
    schedule::with_warm_hours(view, revision, Scaling::resolve(annotations, limit, view.settings()))
}

/// The Routes that give the Revision more than 0%.
pub(crate) fn sharing_routes<'s>(view: &View<'s>, key: &Key) -> Vec<&'s Arc<Route>> {
    let mut routes = view.by_index::<Route>(Index::RoutesByTarget(Kind::Revision, key.clone()));
    routes.retain(|route| {
        let mut served = route.status.iter().flat_map(|status| &status.traffic);
        served.any(|target| target.revision_name.as_ref() == Some(&key.name) && target.percent > Some(0))
    });
    routes
}

/// The apps that give the Revision more than 0% of their traffic.
pub(crate) fn sharing_apps(view: &View, key: &Key) -> impl Iterator<Item = Key> + use<> {
    let routes =
        Vec::from_iter(sharing_routes(view, key).iter().map(|route| Key::from_meta(&route.metadata)));
    routes.into_iter().chain(scaled::owning_service(key))
}

/// The Revisions that get more than 0% of an app's traffic.
pub(crate) fn sharing_revisions<'s>(view: &View<'s>, app: &Key) -> Vec<&'s Arc<Revision>> {
    let Some(route) = view.get::<Route>(app) else {
        return Vec::from_iter(view.get::<Revision>(&scaled::virtual_revision(app)));
    };
    let shares =
        route.status.iter().flat_map(|status| &status.traffic).filter(|target| target.percent > Some(0));
    shares.filter_map(|target| view.sibling::<Revision>(app, target.revision_name.as_ref()?)).collect()
}
