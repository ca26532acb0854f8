//! Converts Istio's ingress objects into Gateway API's objects and Plugins.

mod authorization;
mod gateway;
mod policy_targets;
mod virtual_service;

pub(crate) use self::authorization::convert_policies;
use crate::Input;
use crate::plan::Plan;

const NETWORKING: &str = "networking.istio.io";

pub(crate) fn convert_routing(plan: &mut Plan) {
    let gateways = gateway::convert_all(plan);
    virtual_service::convert_all(plan, &gateways);
}

/// Whether Knative's `net-istio` has made the object. Tidegate serves Knative's Routes without any of those.
fn is_knatives(input: &Input) -> bool {
    let labels = &input.json["metadata"]["labels"];
    labels.get("networking.internal.knative.dev/ingress").is_some()
        || labels.get("networking.knative.dev/ingress-provider").is_some()
}
