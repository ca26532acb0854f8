//! A Route: the split and the URLs that gateways are to serve, and whether they all do.
//!
//! Gateways take their table from status. So a change is written twice: first with `IngressReady`
//! Unknown, and again as True once every gateway has applied that very version of the object.

use tidegate_api::{Addressable, Admit, Key, Route, RouteStatus, Status};

use super::ingress_conditions::{no_certificate, not_routed_yet};
use super::{aliases, hosts, retention, traffic};
use crate::engine::View;
use crate::model::{Action, route_id};
use crate::object::conditions::{
    CERTIFICATE_PROVISIONED, ConditionState, Conditions, HasStatus, INGRESS_READY, READY,
};
use crate::object::metadata::is_alive;
use crate::replicas::GatewayReplicas;
use crate::rollout::RevisionMetrics;
use crate::rollout::{self, Progress, RolloutStates};

/// `gateway` is the Kubernetes Service that the Route's own stand for, if there is a cluster.
pub(crate) fn reconcile(
    view: &View,
    key: &Key,
    gateways: &GatewayReplicas,
    metrics: &dyn RevisionMetrics,
    gateway: Option<&Key>,
) -> Vec<Action> {
    let Some(stored) = view.get::<Route>(key).filter(|route| is_alive(&route.metadata)) else {
        return Vec::new();
    };
    if retention::may_lose_a_target(view, stored) {
        return Vec::new();
    }
    let mut route = Route::clone(stored);
    route.apply_defaults(None, view.settings());
    let old = stored.status.clone().unwrap_or_default();

    let resolved = ConditionState::check(route.validate(None, view.settings())).and_then(|()| {
        let progress = rollout::advance(view, &route, metrics);
        Ok((traffic::resolve(view, &route, &progress.latest)?, progress))
    });
    let (mut traffic, mut assigned, progress) = match resolved {
        Ok((traffic, progress)) => {
            (traffic, progress.rolled_back.clone().unwrap_or_else(ConditionState::ok), progress)
        }
        Err(condition) => (
            old.traffic.clone(),
            condition,
            Progress { states: RolloutStates::frozen(stored), ..Progress::default() },
        ),
    };
    // A host that cannot be had is left out, and the Route's other hosts are served.
    let mut url_of = |tag| hosts::url(view, &route, tag).map_err(|condition| assigned = condition).ok();
    let url = url_of(None);
    for target in &mut traffic {
        target.url = target.tag.as_deref().and_then(|tag| url_of(Some(tag)));
    }

    let mut actions = Vec::new();
    let aliased = gateway.map(|gateway| aliases::reconcile(view, &route, &traffic, gateway, &mut actions));
    let unchanged = (&url, &traffic) == (&old.url, &old.traffic) && !traffic.is_empty();
    // Gateways acknowledge a failing Route even if they lack one of its Revisions, so they are asked again when it recovers.
    let recovering = ConditionState::stored(stored.common(), READY).is_failed() && !assigned.is_failed();
    let served =
        unchanged && !recovering && gateways.serves(view, &route_id(key), &stored.metadata, stored.common());
    let ingress = match aliased.filter(|condition| !condition.is_ok()).or(progress.shifting) {
        Some(condition) => condition,
        _ if served => ConditionState::ok(),
        _ => not_routed_yet(),
    };

    let common = Conditions::after(stored.common(), view.now)
        .require("AllTrafficAssigned", assigned)
        .require(INGRESS_READY, ingress)
        .require(CERTIFICATE_PROVISIONED, no_certificate(view))
        .aggregate(&stored.metadata);
    let common = Status { annotations: progress.states.annotations(), ..common };
    let inside = format!("http://{}", hosts::cluster_host(&view.settings().network, key, None));
    let address = Some(Addressable { url: Some(inside) });
    actions.extend(stored.status_update(RouteStatus { common, url, address, traffic }));
    actions
}
