//! What is wrong with the object that a route comes from, or with those that it relies on.

use tidegate_api::gateway::{AnyRoute, CONTROLLER};
use tidegate_api::{Key, KubeService, Object, Route, Status};
use tidegate_plugin::Refusal;
use tidegate_proto::{HostListing, Unusable};

use super::sources;
use crate::engine::{Stored, View};
use crate::gateway_api::matching::Matching;
use crate::indexer::backend_keys;
use crate::knative::aliases::aliased;
use crate::knative::route_rules::Splits;
use crate::object::conditions::{ACCESS_READY, CERTIFICATE_READY, ConditionState, HasStatus, READY};
use crate::routing::access;
use crate::{gateway_api, ingress};

/// The faults in whole sentences, which may repeat. `hosts` is what the gateway serves from the object.
pub(super) fn all(view: &View, object: &Object, hosts: &[HostListing]) -> Vec<String> {
    let mut faults = match object {
        Object::Service(service) => of_knative(service.common()),
        Object::Route(route) => of_knative(route.common()),
        Object::DomainMapping(mapping) => of_knative(mapping.common()),
        Object::Ingress(canary) if sources::is_canary(view, object) => {
            let describe = |key| format!("Service {key} has no ready pod, so this canary gets no requests.");
            ingress::canary::empty_backends(view, canary).into_iter().map(describe).collect()
        }
        Object::HttpRoute(route) => of_gateway_route(view, route, hosts),
        Object::GrpcRoute(route) => of_gateway_route(view, route, hosts),
        Object::TcpRoute(route) => of_gateway_route(view, route, hosts),
        Object::TlsRoute(route) => of_gateway_route(view, route, hosts),
        _ => Vec::new(),
    };
    if has_unusable_rule(hosts, Unusable::Blocked) {
        faults.extend(match object {
            Object::Service(_) | Object::Route(_) => blocking(view, &object.key()),
            _ => of_blocked_backends(view, object),
        });
    }
    faults
}

/// Why access rules or Plugins block the Knative Service, Route or Kubernetes Service with this name.
pub(super) fn blocking(view: &View, key: &Key) -> Vec<String> {
    let route = match view.get::<KubeService>(key) {
        Some(service) if let Some((route, _)) = aliased(view, service) => Some(route),
        Some(service) => {
            return Vec::from_iter(
                access::blocked_condition(view, &service.metadata).map(|fault| fault.message),
            );
        }
        None => view.get::<Route>(key).map(|route| &**route),
    };
    route
        .and_then(|route| Splits::new(view, route))
        .map(|splits| splits.blocking_faults())
        .unwrap_or_default()
}

fn of_knative(status: Option<&Status>) -> Vec<String> {
    let conditions =
        [READY, ACCESS_READY, CERTIFICATE_READY].map(|name| ConditionState::stored(status, name));
    // The further lines quote the app's output, which is shown with the app.
    let first_line = |condition: &ConditionState| condition.message.lines().next().map(String::from);
    conditions.iter().filter(|condition| condition.is_failed()).filter_map(first_line).collect()
}

fn of_gateway_route<M: Matching>(view: &View, route: &AnyRoute<M>, hosts: &[HostListing]) -> Vec<String>
where
    AnyRoute<M>: Stored,
{
    let parents = route.status.iter().flat_map(|status| &status.parents);
    let ours = parents.filter(|parent| parent.controller_name == CONTROLLER);
    let failed = ours.flat_map(|parent| &parent.conditions).filter(|condition| {
        let state = (condition.type_.as_str(), condition.status.as_str());
        matches!(state, ("Accepted" | "ResolvedRefs", "False") | ("PartiallyInvalid", "True"))
    });
    let mut faults = Vec::from_iter(failed.map(|condition| condition.message.clone()));
    faults.extend(gateway_api::faults::of_parents(view, route));
    if !has_unusable_rule(hosts, Unusable::Invalid) {
        return faults;
    }
    // A rule with no back end answers 500, but it is valid in Gateway API, so no condition reports it.
    for (index, rule) in route.spec.rules.iter().enumerate() {
        let may_answer = rule
            .filters
            .iter()
            .any(|filter| filter.request_redirect.is_some() || filter.extension_ref.is_some());
        if !may_answer && rule.backend_refs.iter().all(|backend| backend.weight == Some(0)) {
            faults.push(format!(
                "spec.rules[{index}] leads nowhere. Give it a back end with a weight above 0."
            ));
        }
    }
    faults
}

/// The cause is left out for a back end in another namespace, which the viewer may have no right to read.
fn of_blocked_backends(view: &View, object: &Object) -> Vec<String> {
    let mut faults = Vec::new();
    for key in backend_keys(object) {
        for cause in blocking(view, &key) {
            let cause = if key.namespace == object.key().namespace { &cause } else { "Ask its owner." };
            faults.push(format!("Service {key} is itself blocked. {cause}"));
        }
    }
    faults
}

fn has_unusable_rule(hosts: &[HostListing], why: Unusable) -> bool {
    let reason = Refusal::unusable(why).reason;
    let backends = hosts.iter().flat_map(|host| &host.rules).flat_map(|rule| &rule.backends);
    backends.flat_map(|backend| &backend.answer).any(|answer| answer.reason == reason)
}
