//! Converts VirtualServices into HTTPRoutes.

use serde_json::{Value, json};
use tidegate_api::{Key, Kind};

use super::gateway::Parents;
use super::{NETWORKING, is_knatives};
use crate::Compatibility::Different;
use crate::fields::{
    Converted, entries, items, only, refusal, seconds, text, texts, unless_empty, without_nulls,
};
use crate::plan::{Draft, InputId, Plan};

const RULE_FIELDS: [&str; 12] = [
    "name",
    "match",
    "route",
    "redirect",
    "directResponse",
    "rewrite",
    "timeout",
    "retries",
    "mirror",
    "mirrorPercentage",
    "corsPolicy",
    "headers",
];

struct Converter<'p, 'a> {
    plan: &'p mut Plan<'a>,
    id: InputId,
    namespace: String,
}

pub(super) fn convert_all(plan: &mut Plan, gateways: &Parents) {
    for (id, input) in
        plan.of_kind(NETWORKING, "VirtualService").into_iter().filter(|(_, input)| !is_knatives(input))
    {
        let (key, spec) = (input.placed_key(), &input.json["spec"]);
        if texts(&spec["gateways"]).iter().all(|gateway| *gateway == "mesh") {
            plan.remark(
                id,
                Different,
                "spec.gateways",
                "it routes only inside the mesh, which Tidegate leaves to Istio",
            );
            continue;
        }
        match (Converter { plan, id, namespace: key.namespace.clone() }).route(spec, gateways) {
            Ok(spec) => {
                let key = plan.add(id, Kind::HttpRoute, &key, without_nulls(spec));
                plan.remark(id, Different, "", format!("becomes the printed HTTPRoute {key}"));
            }
            Err(remark) => plan.report(id, [remark]),
        }
    }
}

impl Converter<'_, '_> {
    fn differs(&mut self, subject: &str, note: &str) {
        self.plan.remark(self.id, Different, subject, note);
    }

    fn route(&mut self, spec: &Value, gateways: &Parents) -> Converted<Value> {
        only(spec, "spec", &["hosts", "gateways", "http", "exportTo"])?;
        let mut parents = Vec::new();
        for gateway in texts(&spec["gateways"]).into_iter().filter(|gateway| *gateway != "mesh") {
            let key = gateway.split_once('/').map_or_else(
                || service_key(gateway, &self.namespace).unwrap_or_default(),
                |(namespace, name)| Key::new(namespace, name),
            );
            match gateways.get(&key) {
                Some(Some(references)) => parents.extend(references.clone()),
                Some(None) => {
                    return Err(refusal("spec.gateways", format!("Gateway {key} cannot be converted")));
                }
                None => parents.push(json!({"name": key.name, "namespace": key.namespace})),
            }
        }
        let rules = items(&spec["http"])
            .enumerate()
            .map(|(index, rule)| self.rule(rule, &format!("spec.http[{index}]")));
        let rules = rules.collect::<Converted<Vec<_>>>()?;
        if rules.len() > 1 {
            self.differs("spec.http", "the most specific match wins, and not the first");
        }
        let hosts = texts(&spec["hosts"]);
        Ok(
            json!({"parentRefs": parents, "hostnames": (!hosts.contains(&"*")).then_some(hosts), "rules": rules}),
        )
    }

    fn rule(&mut self, rule: &Value, at: &str) -> Converted<Value> {
        only(rule, at, &RULE_FIELDS)?;
        let matches = items(&rule["match"])
            .enumerate()
            .map(|(index, given)| self.matching(given, &format!("{at}.match[{index}]")));
        let matches = matches.collect::<Converted<Vec<_>>>()?;
        let backends = items(&rule["route"]).enumerate().map(|(index, route)| {
            let mut backend =
                self.backend(&route["destination"], &format!("{at}.route[{index}].destination"))?;
            // Istio gives a missing weight nothing, and Gateway API would give it 1.
            backend["weight"] = json!(rule["route"].get(1).map(|_| route["weight"].as_u64().unwrap_or(0)));
            backend["filters"] = unless_empty(header_filters(&route["headers"]).into());
            Ok(backend)
        });
        let backends = backends.collect::<Converted<Vec<_>>>()?;
        let retries = rule.get("retries").filter(|retries| retries["attempts"] != 0);
        if retries.is_some() {
            self.differs(&format!("{at}.retries"), "a failed connection, 502, 503 and 504 are retried");
        }
        let timeouts = without_nulls(
            json!({"request": duration(&rule["timeout"]), "backendRequest": duration(&rule["retries"]["perTryTimeout"])}),
        );
        let filters = self.filters(rule, &matches, at)?;
        Ok(json!({
            "matches": unless_empty(matches.into()),
            "filters": unless_empty(filters.into()),
            "backendRefs": unless_empty(backends.into()),
            "timeouts": unless_empty(timeouts),
            "retry": retries.map(|retries| json!({"attempts": retries["attempts"], "codes": [502, 503, 504]})),
        }))
    }

    fn matching(&mut self, given: &Value, at: &str) -> Converted<Value> {
        only(given, at, &["name", "uri", "method", "headers", "queryParams"])?;
        only(&given["method"], &format!("{at}.method"), &["exact"])?;
        let path = entries(&given["uri"]).next().map(|(kind, value)| match kind {
            "exact" => json!({"type": "Exact", "value": value}),
            "regex" => json!({"type": "RegularExpression", "value": value}),
            _ => json!({"type": "PathPrefix", "value": value}),
        });
        if given["uri"]["prefix"].as_str().is_some_and(|prefix| !prefix.ends_with('/')) {
            self.differs("spec.http", "a prefix matches whole segments, so /api no longer matches /apis");
        }
        let values = |field: &str| {
            let value = |(name, test): (&str, &Value)| match entries(test).next() {
                Some(("exact", value)) => json!({"name": name, "value": value}),
                Some(("regex", value)) => json!({"name": name, "type": "RegularExpression", "value": value}),
                prefix => {
                    json!({"name": name, "type": "RegularExpression", "value": regex_syntax::escape(prefix.map_or("", |(_, value)| text(value))) + ".*"})
                }
            };
            unless_empty(entries(&given[field]).map(value).collect())
        };
        Ok(
            json!({"path": path, "method": given["method"]["exact"], "headers": values("headers"), "queryParams": values("queryParams")}),
        )
    }

    fn backend(&mut self, destination: &Value, at: &str) -> Converted<Value> {
        if destination.get("subset").is_some() {
            return Err(refusal(
                format!("{at}.subset"),
                "has no equivalent; give each subset a Service of its own",
            ));
        }
        let key = service_key(text(&destination["host"]), &self.namespace);
        let key = key.ok_or_else(|| {
            refusal(
                format!("{at}.host"),
                "is no Service of this cluster; put an ExternalName Service in front of it",
            )
        })?;
        let service = self.plan.objects.get(&(Kind::KubeService, key.clone()));
        let only_port =
            service.map(|service| &service.json["spec"]["ports"]).filter(|ports| ports.get(1).is_none());
        let port = destination["port"]["number"].as_u64().or_else(|| only_port?[0]["port"].as_u64());
        if port.is_none() {
            self.differs(at, "it names no port, so 80 is assumed");
        }
        let namespace = Some(&key.namespace).filter(|namespace| **namespace != self.namespace);
        if namespace.is_some() {
            let from = json!([{"group": tidegate_api::gateway::GROUP, "kind": "HTTPRoute", "namespace": self.namespace}]);
            let grant = Key::new(&key.namespace, format!("{}-from-{}", key.name, self.namespace));
            self.plan.add(
                self.id,
                Kind::ReferenceGrant,
                &grant,
                json!({"from": from, "to": [{"group": "", "kind": "Service", "name": key.name}]}),
            );
        }
        Ok(json!({"name": key.name, "namespace": namespace, "port": port.unwrap_or(80)}))
    }

    fn filters(&mut self, rule: &Value, matches: &[Value], at: &str) -> Converted<Vec<Value>> {
        let mut filters = header_filters(&rule["headers"]);
        if let Some(to) = rule.get("redirect") {
            only(to, &format!("{at}.redirect"), &["uri", "authority", "scheme", "port", "redirectCode"])?;
            let path = to.get("uri").map(|uri| json!({"type": "ReplaceFullPath", "replaceFullPath": uri}));
            let status = to["redirectCode"].as_u64().unwrap_or(301);
            let redirect = json!({"scheme": to["scheme"], "hostname": to["authority"], "port": to["port"], "path": path, "statusCode": status});
            filters.push(json!({"type": "RequestRedirect", "requestRedirect": redirect}));
        }
        if let Some(to) = rule.get("rewrite") {
            only(to, &format!("{at}.rewrite"), &["uri", "authority"])?;
            let is_prefix = |given: &Value| given["path"].is_null() || given["path"]["type"] == "PathPrefix";
            let path = match (to.get("uri"), matches.iter().any(is_prefix) || matches.is_empty()) {
                (Some(_), true) if matches.len() > 1 => {
                    return Err(refusal(
                        format!("{at}.rewrite"),
                        "a prefix is replaced only in a rule with one match; split the rule",
                    ));
                }
                (Some(uri), true) => json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": uri}),
                (Some(uri), false) => json!({"type": "ReplaceFullPath", "replaceFullPath": uri}),
                (None, _) => Value::Null,
            };
            filters.push(
                json!({"type": "URLRewrite", "urlRewrite": {"hostname": to["authority"], "path": path}}),
            );
        }
        if let Some(mirror) = rule.get("mirror") {
            let percent = rule["mirrorPercentage"]["value"].as_f64().map(|percent| percent.round() as u64);
            let backend = self.backend(mirror, &format!("{at}.mirror"))?;
            filters.push(json!({"type": "RequestMirror", "requestMirror": {"backendRef": backend, "percent": percent}}));
        }
        let cors =
            rule.get("corsPolicy").map(|policy| cors(policy, &format!("{at}.corsPolicy"))).transpose()?;
        let answer = rule.get("directResponse").map(|answer| {
            Draft::new(
                "direct-response",
                json!({"statusCode": answer["status"], "body": answer["body"]["string"]}),
            )
        });
        for draft in cors.into_iter().chain(answer) {
            self.plan.check(&draft).map_err(|why| refusal(at, why))?;
            let name = self.plan.add_plugin(self.id, &self.namespace, &draft).name;
            filters.push(json!({"type": "ExtensionRef", "extensionRef": {"group": tidegate_api::plugins::GROUP, "kind": "Plugin", "name": name}}));
        }
        Ok(filters)
    }
}

fn header_filters(headers: &Value) -> Vec<Value> {
    let sides = [
        ("request", "RequestHeaderModifier", "requestHeaderModifier"),
        ("response", "ResponseHeaderModifier", "responseHeaderModifier"),
    ];
    let filter = |(side, type_, field): (&str, &str, &str)| {
        let edits = headers.get(side)?;
        let pairs = |verb: &str| {
            unless_empty(
                entries(&edits[verb]).map(|(name, value)| json!({"name": name, "value": value})).collect(),
            )
        };
        Some(
            json!({"type": type_, field: {"set": pairs("set"), "add": pairs("add"), "remove": edits["remove"]}}),
        )
    };
    sides.into_iter().filter_map(filter).collect()
}

fn cors(policy: &Value, at: &str) -> Converted<Draft> {
    only(
        policy,
        at,
        &[
            "allowOrigin",
            "allowOrigins",
            "allowMethods",
            "allowHeaders",
            "exposeHeaders",
            "allowCredentials",
            "maxAge",
        ],
    )?;
    let mut origins = texts(&policy["allowOrigin"]);
    for origin in items(&policy["allowOrigins"]) {
        only(origin, &format!("{at}.allowOrigins"), &["exact"])?;
        origins.push(text(&origin["exact"]));
    }
    let config = json!({
        "allowOrigins": origins,
        "allowMethods": policy["allowMethods"],
        "allowHeaders": policy["allowHeaders"],
        "exposeHeaders": policy["exposeHeaders"],
        "allowCredentials": policy["allowCredentials"],
        "maxAge": seconds(&policy["maxAge"]),
    });
    Ok(Draft::new("cors", config))
}

/// Istio allows fractions, such as `0.5s`, and Gateway API does not.
fn duration(value: &Value) -> Option<String> {
    let duration = tidegate_api::duration::parse(value.as_str()?)?;
    Some(if duration.subsec_millis() == 0 {
        format!("{}s", duration.as_secs())
    } else {
        format!("{}ms", duration.as_millis())
    })
}

/// The object that `name` or `name.namespace.svc.…` stands for.
fn service_key(host: &str, own_namespace: &str) -> Option<Key> {
    match host.split('.').collect::<Vec<_>>()[..] {
        [name] => Some(Key::new(own_namespace, name)),
        [name, namespace, "svc", ..] => Some(Key::new(namespace, name)),
        _ => None,
    }
}
