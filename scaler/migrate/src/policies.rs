//! Finds what other gateways' policies apply to, and refuses the objects that Tidegate neither reads nor converts.

use serde_json::Value;
use tidegate_api::gateway::GROUP;
use tidegate_api::{Key, Kind, Settings, selects};

use crate::Compatibility::{Different, Refused};
use crate::Input;
use crate::fields::{entries, items, referent, target_refs, text};
use crate::plan::{InputId, ObjectId, Plan};

/// The kinds that have a conversion of their own.
const CONVERTED: [&str; 3] = ["AuthorizationPolicy", "RequestAuthentication", "SecurityPolicy"];
/// Kinds that route or filter requests, by their group.
const UNREAD: [(&str, &[&str]); 6] = [
    (GROUP, &["UDPRoute"]),
    ("extensions.istio.io", &["WasmPlugin"]),
    ("networking.istio.io", &["EnvoyFilter"]),
    ("projectcontour.io", &["HTTPProxy"]),
    ("traefik.containo.us", &["IngressRoute", "IngressRouteTCP"]),
    ("traefik.io", &["IngressRoute", "IngressRouteTCP"]),
];
/// Envoy Gateway's policies that only tune traffic, unless they have one of these fields.
const TUNING: [(&str, &[&str]); 2] = [
    ("BackendTrafficPolicy", &["/spec/rateLimit"]),
    ("ClientTrafficPolicy", &["/spec/tls/clientValidation", "/spec/headers/earlyRequestHeaders"]),
];
/// The fields of a ClientTrafficPolicy that say how a proxy in front names the client.
const CLIENT_ADDRESS: [&str; 3] = ["clientIPDetection", "enableProxyProtocol", "proxyProtocol"];

pub(crate) fn refuse_unread(plan: &mut Plan, settings: &Settings) {
    for (id, input) in plan.inputs.iter().enumerate().filter(|(_, input)| input.object.is_none()) {
        let (kind, spec) = (input.text("/kind"), &input.json["spec"]);
        let is_policy =
            target_refs(spec).any(|target| target["group"] == GROUP) || spec.get("targetSelectors").is_some();
        if UNREAD.iter().any(|(group, kinds)| *group == input.group() && kinds.contains(&kind)) {
            let note = "Tidegate does not read this kind; write an HTTPRoute or a Plugin in its place, or keep its controller";
            plan.remark(id, Refused, "kind", note);
        } else if is_policy && !CONVERTED.contains(&kind) {
            review_policy(plan, id, settings);
        }
    }
}

fn review_policy(plan: &mut Plan, id: InputId, settings: &Settings) {
    let policy = &plan.inputs[id];
    // Behind a proxy that is not trusted, every client has that proxy's address, which an allow-list may well admit.
    for field in CLIENT_ADDRESS.into_iter().filter(|field| policy.json["spec"].get(field).is_some()) {
        let standing = if settings.edge.trusted_proxies.is_empty() { Refused } else { Different };
        let note = "the settings trusted-proxies and proxy-protocol take its place; give them in --settings";
        plan.remark(id, standing, &format!("spec.{field}"), note);
    }
    let protection = match TUNING.iter().find(|(kind, _)| *kind == policy.text("/kind")) {
        Some((_, fields)) => fields
            .iter()
            .find(|field| policy.json.pointer(field).is_some())
            .map(|field| field[1..].replace('/', ".")),
        None => Some("kind".into()),
    };
    let Some(subject) = protection else {
        return plan.remark(id, Different, "kind", "has no effect: Tidegate does not read this kind");
    };
    let note =
        "Tidegate does not read it, and it may restrict access; put a Plugin in its place, and leave it out";
    plan.remark(id, Refused, &subject, note);
    for target in targets(plan, policy) {
        plan.expose(id, &target);
    }
}

/// The Gateways and routes that a policy names or selects, as far as they are among the inputs.
pub(crate) fn targets(plan: &Plan, policy: &Input) -> Vec<ObjectId> {
    let (spec, namespace) = (&policy.json["spec"], policy.placed_key().namespace);
    let is_target = |kind: Kind, key: &Key, object: &Value| {
        let labels = entries(&object["metadata"]["labels"])
            .map(|(name, value)| (name.into(), text(value).into()))
            .collect();
        // A selector that cannot be read is taken to select, so that nothing loses its protection.
        let is_selected = |selector: &Value| {
            serde_json::from_value(selector.clone()).map_or(true, |selector| selects(&selector, &labels))
        };
        target_refs(spec).any(|target| target["kind"] == kind.name() && referent(target, &namespace) == *key)
            || key.namespace == namespace
                && items(&spec["targetSelectors"])
                    .any(|selector| selector["kind"] == kind.name() && is_selected(selector))
    };
    let candidates = plan.objects.iter().filter(|((kind, _), _)| {
        matches!(kind, Kind::Gateway | Kind::ListenerSet) || kind.is_gateway_route()
    });
    candidates
        .filter(|((kind, key), planned)| is_target(*kind, key, &planned.json))
        .map(|(id, _)| id.clone())
        .collect()
}
