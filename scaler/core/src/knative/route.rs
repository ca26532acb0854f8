//! The reconciler of Routes. It resolves their traffic and URLs, and waits for every gateway to serve them.
//!
//! Gateways are configured from a Route's status, so each change is written twice: first with `IngressReady` Unknown,
//! and then with True once every gateway has applied that exact version of the object.

use tidegate_api::{Addressable, Admit, Key, Route, RouteStatus, Status};

use super::ingress_conditions::not_routed_yet;
use super::{aliases, certificates, hosts, retention, traffic};
use crate::engine::View;
use crate::model::{Action, route_id};
use crate::object::conditions::{
    CERTIFICATE_PROVISIONED, CERTIFICATE_READY, ConditionState, Conditions, HasStatus, INGRESS_READY, READY,
};
use crate::object::metadata::is_alive;
use crate::replicas::GatewayReplicas;
use crate::rollout::RevisionMetrics;
use crate::rollout::{self, Progress, RolloutStates};

/// `internal_service` is the Kubernetes Service that the Route's aliases point at. It is `None` without a cluster.
pub(crate) fn reconcile(
    view: &View,
    key: &Key,
    gateways: &GatewayReplicas,
    metrics: &dyn RevisionMetrics,
    internal_service: Option<&Key>,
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
    // A host that is invalid or taken is left out and fails `AllTrafficAssigned`. The other hosts are still served.
    let mut url_of = |tag| match hosts::url(view, &route, tag) {
        Ok(url) => Some(url),
        Err(condition) => {
            assigned = condition;
            None
        }
    };
    let url = url_of(None);
    for target in &mut traffic {
        target.url = target.tag.as_deref().and_then(|tag| url_of(Some(tag)));
    }

    let mut actions = Vec::new();
    let aliased =
        internal_service.map(|service| aliases::reconcile(view, &route, &traffic, service, &mut actions));
    let unchanged = (&url, &traffic) == (&old.url, &old.traffic) && !traffic.is_empty();
    // A gateway acknowledges a failing Route even if it lacks one of the Route's Revisions. That acknowledgement
    // proves nothing once the Route recovers, so the gateways must acknowledge it again.
    let recovering = ConditionState::stored(stored.common(), READY).is_failed() && !assigned.is_failed();
    let served =
        unchanged && !recovering && gateways.serves(view, &route_id(key), &stored.metadata, stored.common());
    let ingress = match aliased.filter(|condition| !condition.is_ok()).or(progress.shifting) {
        Some(condition) => condition,
        _ if served => ConditionState::ok(),
        _ => not_routed_yet(),
    };

    let acme_hosts = certificates::route_hosts(view, stored);
    let common = Conditions::after(stored.common(), view.now)
        .require("AllTrafficAssigned", assigned)
        .require(INGRESS_READY, ingress)
        .require(CERTIFICATE_PROVISIONED, certificates::provisioned(view, &acme_hosts))
        .warn_if(CERTIFICATE_READY, certificates::failure(view, &acme_hosts))
        .aggregate(&stored.metadata);
    let common = Status { annotations: progress.states.annotations(), ..common };
    let inside = format!("http://{}", hosts::cluster_host(&view.settings().network, key, None));
    let address = Some(Addressable { url: Some(inside) });
    if let Some(update) = stored.status_update(RouteStatus { common, url, address, traffic }) {
        actions.push(update);
    }
    actions
}
