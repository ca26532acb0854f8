//! Converts Istio's Gateways.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidegate_api::gateway::CLASS;
use tidegate_api::{Key, Kind, names};

use super::{NETWORKING, is_knatives};
use crate::Compatibility::Different;
use crate::fields::{Converted, items, only, refusal, text, texts, without_nulls};
use crate::plan::{InputId, Plan};

/// For each of Istio's Gateways, the `parentRefs` of the routes that attach to it. It is `None` if that Gateway could
/// not be converted.
pub(super) type Parents = BTreeMap<Key, Option<Vec<Value>>>;

struct Listener {
    spec: Value,
    redirects: bool,
}

pub(super) fn convert_all(plan: &mut Plan) -> Parents {
    let mut parents = Parents::new();
    for (id, input) in
        plan.of_kind(NETWORKING, "Gateway").into_iter().filter(|(_, input)| !is_knatives(input))
    {
        let key = input.placed_key();
        let converted = match listeners(&input.json["spec"]) {
            Ok(listeners) => Some(add(plan, id, &key, &listeners)),
            Err(remark) => {
                plan.report(id, [remark]);
                None
            }
        };
        parents.insert(key, converted);
    }
    parents
}

fn add(plan: &mut Plan, id: InputId, wanted: &Key, listeners: &[Listener]) -> Vec<Value> {
    let specs: Value = listeners.iter().map(|listener| listener.spec.clone()).collect();
    let key = plan.add(
        id,
        Kind::Gateway,
        wanted,
        without_nulls(json!({"gatewayClassName": CLASS, "listeners": specs})),
    );
    plan.remark(id, Different, "", format!("becomes the printed Gateway {key}"));
    if listeners.iter().any(|listener| !listener.spec["tls"].is_null()) {
        plan.remark(
            id,
            Different,
            "spec.servers",
            format!(
                "Istio reads certificates where its gateway's pods run; they must now be in {}",
                key.namespace
            ),
        );
    }
    let parent = json!({"name": key.name, "namespace": key.namespace});
    let sections = |redirects: bool| -> Vec<_> {
        let chosen = listeners.iter().filter(|listener| listener.redirects == redirects);
        chosen.map(|listener| json!({"name": key.name, "namespace": key.namespace, "sectionName": listener.spec["name"]})).collect()
    };
    let redirecting = sections(true);
    if redirecting.is_empty() {
        return vec![parent];
    }
    let filter =
        json!({"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "statusCode": 301}});
    let route = Key::new(&key.namespace, names::child(&key.name, "-https-redirect"));
    plan.add(
        id,
        Kind::HttpRoute,
        &route,
        json!({"parentRefs": redirecting, "rules": [{"filters": [filter]}]}),
    );
    sections(false)
}

/// Each host of each server becomes a listener.
fn listeners(spec: &Value) -> Converted<Vec<Listener>> {
    let mut listeners = Vec::new();
    for (index, server) in items(&spec["servers"]).enumerate() {
        let (at, tls, port) = (format!("spec.servers[{index}]"), &server["tls"], &server["port"]["number"]);
        only(server, &at, &["name", "port", "hosts", "tls"])?;
        let known = ["mode", "credentialName", "httpsRedirect", "minProtocolVersion", "maxProtocolVersion"];
        only(tls, &format!("{at}.tls"), &known)?;
        if tls["minProtocolVersion"] == "TLSV1_3" {
            return Err(refusal(
                format!("{at}.tls.minProtocolVersion"),
                "Tidegate also accepts TLS 1.2; allow that",
            ));
        }
        let protocol =
            match (text(&server["port"]["protocol"]).to_ascii_uppercase().as_str(), text(&tls["mode"])) {
                ("HTTP" | "HTTP2" | "GRPC" | "HTTPS", "SIMPLE") => "HTTPS",
                ("HTTP" | "HTTP2" | "GRPC", "") => "HTTP",
                (_, "MUTUAL" | "OPTIONAL_MUTUAL") => {
                    return Err(refusal(
                        format!("{at}.tls.mode"),
                        "use SIMPLE, and put a client-certificate Plugin on the Gateway",
                    ));
                }
                _ => return Err(refusal(at, "Tidegate serves only HTTP, and HTTPS in the mode SIMPLE")),
            };
        for host in texts(&server["hosts"]) {
            let (namespace, host) = host.split_once('/').unwrap_or(("*", host));
            let namespaces = match namespace {
                "*" => json!({"from": "All"}),
                "." => json!({"from": "Same"}),
                name => {
                    json!({"from": "Selector", "selector": {"matchLabels": {"kubernetes.io/metadata.name": name}}})
                }
            };
            let spec = json!({
                "name": format!("{}-{}", protocol.to_ascii_lowercase(), listeners.len() + 1),
                "port": port,
                "protocol": protocol,
                "hostname": Some(host).filter(|host| *host != "*"),
                "tls": (protocol == "HTTPS").then(|| json!({"certificateRefs": [{"name": tls["credentialName"]}]})),
                "allowedRoutes": {"namespaces": namespaces},
            });
            listeners.push(Listener { spec, redirects: protocol == "HTTP" && tls["httpsRedirect"] == true });
        }
    }
    Ok(listeners)
}
