//! Finds the routes that one of Istio's security policies guards.

use serde_json::Value;
use tidegate_api::{Key, Kind, keys};

use super::NETWORKING;
use crate::fields::{entries, items, referent, target_refs, text};
use crate::plan::{ObjectId, Plan};
use crate::{Input, policies};

/// A policy in this namespace applies to the workloads of all.
const ROOT_NAMESPACE: &str = "istio-system";

/// Where a policy is enforced. A request must pass the policies of both places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hop {
    Gateway,
    Sidecar,
}

pub(super) fn guarded_routes(plan: &Plan, policy: &Input) -> Vec<(ObjectId, Hop)> {
    let (spec, namespace) = (&policy.json["spec"], policy.placed_key().namespace);
    let selector = &spec["selector"]["matchLabels"];
    let is_in_scope = |key: &Key| {
        target_refs(spec).next().is_none() && (namespace == ROOT_NAMESPACE || key.namespace == namespace)
    };
    let mut found = Vec::new();

    let named = policies::targets(plan, policy);
    for ((kind, key), planned) in plan.objects.iter().filter(|((kind, _), _)| *kind == Kind::Gateway) {
        let origin = &plan.inputs[planned.origin];
        let is_selected = if origin.group() == NETWORKING {
            // Such a Gateway selects pods in any namespace.
            let pods = &origin.json["spec"]["selector"];
            target_refs(spec).next().is_none()
                && if selector.is_null() { is_in_scope(key) } else { may_select_gateway(selector, pods) }
        } else {
            is_in_scope(key)
                && entries(selector)
                    .all(|(name, value)| name.ends_with("/gateway-name") && *value == *key.name)
        };
        if is_selected || named.contains(&(*kind, key.clone())) {
            found.extend(plan.routes_of(key).into_iter().map(|route| (route, Hop::Gateway)));
        }
    }

    let is_guarded = |service: &Key| {
        target_refs(spec)
            .any(|target| target["kind"] == "Service" && referent(target, &namespace) == *service)
            || is_in_scope(service) && selects_workload(plan, selector, service)
    };
    for (id @ (kind, key), planned) in &plan.objects {
        if backends(*kind, key, &planned.json).iter().any(is_guarded) {
            found.push((id.clone(), Hop::Sidecar));
        }
    }
    found
}

/// The pods' own labels are not known. They count as selected unless a label that both name differs.
fn may_select_gateway(selector: &Value, pods: &Value) -> bool {
    let is_gateway =
        entries(selector).any(|(name, value)| pods[name] == *value || text(value).contains("ingressgateway"));
    is_gateway && entries(selector).all(|(name, value)| pods.get(name).is_none_or(|other| other == value))
}

/// Goes by the Service's own selector and, where that is silent, by its name.
fn selects_workload(plan: &Plan, selector: &Value, service: &Key) -> bool {
    let known = plan
        .objects
        .get(&(Kind::KubeService, service.clone()))
        .map_or(&Value::Null, |found| &found.json["spec"]["selector"]);
    let differs = entries(selector).any(|(name, value)| known.get(name).is_some_and(|other| other != value));
    let agrees = entries(selector).any(|(name, value)| known[name] == *value || *value == *service.name);
    !differs && (agrees || entries(selector).next().is_none())
}

/// The Services that an object sends requests from outside to.
fn backends(kind: Kind, key: &Key, object: &Value) -> Vec<Key> {
    let (spec, rules) = (&object["spec"], items(&object["spec"]["rules"]));
    let references: Vec<_> = match kind {
        Kind::Service if object["metadata"]["labels"][keys::VISIBILITY] != keys::CLUSTER_LOCAL => {
            return vec![key.clone()];
        }
        _ if kind.is_gateway_route() => rules.flat_map(|rule| items(&rule["backendRefs"])).collect(),
        Kind::Ingress => {
            let backends = rules.flat_map(|rule| items(&rule["http"]["paths"])).map(|path| &path["backend"]);
            backends.chain(spec.get("defaultBackend")).map(|backend| &backend["service"]).collect()
        }
        _ => Vec::new(),
    };
    references.into_iter().map(|reference| referent(reference, &key.namespace)).collect()
}
