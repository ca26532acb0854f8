//! Converts AuthorizationPolicies and RequestAuthentications into Plugins.
//!
//! Istio's policies add up: a request passes if no `DENY` rule matches it and, where there is an `ALLOW` policy, some
//! `ALLOW` rule does. So the Plugins are worked out for each route, from all the policies that guard it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::policy_targets::{Hop, guarded_routes};
use crate::Compatibility::{Different, Refused};
use crate::fields::{Converted, entries, items, only, refusal, text, texts, unless_empty};
use crate::plan::{Draft, InputId, ObjectId, Plan};
use crate::{Input, Remark};

const GROUP: &str = "security.istio.io";
const AUTHENTICATION: &str = "RequestAuthentication";

/// The policies of one route at one hop.
struct Guard<'a> {
    policies: Vec<(InputId, &'a Input)>,
    /// It is empty if the route takes any host, or if its hosts are not known.
    hosts: Vec<&'a str>,
    /// The RequestAuthentications that a rule has made use of.
    used: BTreeSet<InputId>,
}

pub(crate) fn convert_policies(plan: &mut Plan) {
    let mut by_route = BTreeMap::<(ObjectId, Hop), Vec<_>>::new();
    let mut without_route = BTreeMap::<_, Vec<_>>::new();
    for (id, policy) in
        [plan.of_kind(GROUP, AUTHENTICATION), plan.of_kind(GROUP, "AuthorizationPolicy")].concat()
    {
        let routes = guarded_routes(plan, policy);
        if routes.is_empty() {
            without_route
                .entry((policy.placed_key().namespace, policy.json["spec"]["selector"].to_string()))
                .or_default()
                .push((id, policy));
        }
        plan.report(id, []);
        for route in routes {
            by_route.entry(route).or_default().push((id, policy));
        }
    }
    for ((route, hop), policies) in by_route {
        let spec = plan.objects[&route].json["spec"].clone();
        // Such a route only redirects, as the one for `httpsRedirect` does.
        if items(&spec["rules"]).all(|rule| rule["filters"][0]["type"] == "RequestRedirect")
            && spec.get("rules").is_some()
        {
            continue;
        }
        let mut guard = Guard { policies, hosts: texts(&spec["hostnames"]), used: BTreeSet::new() };
        match guard.plugins(plan) {
            Ok(plugins) => {
                for (policy, draft) in plugins {
                    plan.protect(policy, &route, &[draft]);
                }
                guard.report_on_policies(plan, hop);
            }
            Err((policy, remark)) => {
                plan.report(policy, [remark]);
                plan.expose(policy, &route);
            }
        }
    }
    for ((namespace, _), policies) in without_route {
        let mut guard = Guard { policies, hosts: Vec::new(), used: BTreeSet::new() };
        let plugins = guard.plugins(plan).unwrap_or_else(|(policy, remark)| {
            plan.report(policy, [remark]);
            Vec::new()
        });
        for (policy, draft) in plugins {
            plan.add_plugin(policy, &namespace, &draft);
        }
        for (policy, _) in guard.policies {
            plan.remark(
                policy,
                Refused,
                "spec.selector",
                "no route was found that it guards; name its Plugins on that route, or keep Istio's sidecars",
            );
        }
    }
}

impl Guard<'_> {
    /// The Plugins that must all admit a request, each with the policy that it is named after.
    fn plugins(&mut self, plan: &Plan) -> Result<Vec<(InputId, Draft)>, (InputId, Remark)> {
        let (mut plugins, mut allowing, mut alternatives) = (Vec::new(), None, Some(Vec::new()));
        let (authentications, authorizations): (Vec<_>, Vec<_>) =
            self.policies.iter().copied().partition(|(_, policy)| policy.text("/kind") == AUTHENTICATION);
        for &(id, policy) in &authorizations {
            let (spec, blame) = (&policy.json["spec"], |remark| (id, remark));
            let action = spec["action"].as_str().unwrap_or("ALLOW");
            if action == "AUDIT" || policy.text("/metadata/annotations/istio.io~1dry-run") == "true" {
                continue;
            }
            allowing = allowing.or((action == "ALLOW").then_some(id));
            for (index, rule) in items(&spec["rules"]).enumerate() {
                let at = format!("spec.rules[{index}]");
                if !self.applies(rule, &at).map_err(blame)? {
                    continue;
                }
                match action {
                    "ALLOW" => {
                        alternatives = alternatives
                            .zip(self.allow(rule, &at).map_err(blame)?)
                            .map(|(known, new)| [known, new].concat())
                    }
                    "DENY" => plugins
                        .extend(self.deny(rule, &at).map_err(blame)?.into_iter().map(|draft| (id, draft))),
                    _ => {
                        return Err((
                            id,
                            refusal(
                                "spec.provider",
                                "the auth server is named in Istio's mesh config; write a forward-auth Plugin for it",
                            ),
                        ));
                    }
                }
            }
        }
        plugins
            .extend(allowing.zip(alternatives).map(|(id, alternatives)| (id, Draft::any_of(alternatives))));
        if let (Some(&(id, _)), []) = (authentications.first(), &authorizations[..]) {
            plugins.push((id, Draft::any_of(self.tokens("*", &Map::new()).map_err(|remark| (id, remark))?)));
        }
        for (id, draft) in &plugins {
            plan.check(draft).map_err(|why| (*id, refusal("spec", why)))?;
        }
        Ok(plugins)
    }

    fn report_on_policies(&self, plan: &mut Plan, hop: Hop) {
        for &(id, policy) in &self.policies {
            let note = match (policy.text("/kind") == AUTHENTICATION, hop) {
                (true, _) if self.used.contains(&id) => {
                    "becomes a jwt Plugin, which admits no request without a token"
                }
                (true, _) => "tokens are not checked on a route where no rule asks for one",
                (false, Hop::Gateway) => "its Plugins are on today's routes; a new route needs them too",
                (false, Hop::Sidecar) => {
                    "its Plugins guard only what passes the gateway, and not calls between pods"
                }
            };
            plan.remark(id, Different, "spec", note);
        }
    }

    /// Whether a rule is about this route. One that is about a part of it cannot be converted.
    fn applies(&self, rule: &Value, at: &str) -> Converted<bool> {
        only(rule, at, &["from", "to", "when"])?;
        let mut outcome = Ok(items(&rule["to"]).next().is_none());
        for operation in items(&rule["to"]).map(|to| &to["operation"]) {
            let patterns = texts(&operation["hosts"]);
            let covers = |host: &&str| patterns.iter().any(|pattern| covers(pattern, host));
            let overlaps =
                |host: &&str| covers(host) || patterns.iter().any(|pattern| self::covers(host, pattern));
            let is_whole = patterns.is_empty() || !self.hosts.is_empty() && self.hosts.iter().all(covers);
            if is_whole && only(operation, "", &["hosts"]).is_ok() {
                return Ok(true);
            }
            if is_whole || self.hosts.is_empty() || self.hosts.iter().any(overlaps) {
                outcome = Err(refusal(
                    format!("{at}.to"),
                    "it applies to a part of a route; give that part a rule of its own, with the Plugin as an ExtensionRef filter",
                ));
            }
        }
        outcome
    }

    /// The alternatives that an `ALLOW` rule admits, or `None` if it admits everyone.
    fn allow(&mut self, rule: &Value, at: &str) -> Converted<Option<Vec<Draft>>> {
        let claims = required_claims(rule, at)?;
        if items(&rule["from"]).next().is_none() {
            return if claims.is_empty() { Ok(None) } else { self.tokens("*", &claims).map(Some) };
        }
        let mut alternatives = Vec::new();
        for source in items(&rule["from"]) {
            match only_condition(source, at)? {
                ("requestPrincipals", principals) => {
                    for principal in texts(principals) {
                        alternatives.extend(self.tokens(principal, &claims)?);
                    }
                }
                ("ipBlocks" | "remoteIpBlocks", ranges) if claims.is_empty() => {
                    alternatives.push(source_ranges("allow", ranges))
                }
                ("notIpBlocks" | "notRemoteIpBlocks", ranges) if claims.is_empty() => {
                    alternatives.push(source_ranges("deny", ranges))
                }
                (field, _) => return Err(unconvertible(at, field)),
            }
        }
        Ok(Some(alternatives))
    }

    /// The Plugins that refuse whatever a `DENY` rule matches.
    fn deny(&mut self, rule: &Value, at: &str) -> Converted<Vec<Draft>> {
        only(rule, at, &["from", "to"])?;
        if items(&rule["from"]).next().is_none() {
            return Ok(vec![Draft::any_of(Vec::new())]);
        }
        let plugin = |source| match only_condition(source, at)? {
            ("notRequestPrincipals", principals) => {
                let tokens =
                    texts(principals).into_iter().map(|principal| self.tokens(principal, &Map::new()));
                Ok(Draft::any_of(tokens.collect::<Converted<Vec<_>>>()?.concat()))
            }
            ("ipBlocks" | "remoteIpBlocks", ranges) => Ok(source_ranges("deny", ranges)),
            ("notIpBlocks" | "notRemoteIpBlocks", ranges) => Ok(source_ranges("allow", ranges)),
            (field, _) => Err(unconvertible(at, field)),
        };
        items(&rule["from"]).map(plugin).collect()
    }

    /// A `jwt` Plugin for each issuer that `principal` allows, which is `*` or has the form `issuer/subject`.
    fn tokens(&mut self, principal: &str, claims: &Map<String, Value>) -> Converted<Vec<Draft>> {
        let mut drafts = Vec::new();
        for &(id, policy) in &self.policies {
            for rule in items(&policy.json["spec"]["jwtRules"]) {
                let issuer = text(&rule["issuer"]);
                let subject = if principal == "*" {
                    Some("*")
                } else {
                    principal.strip_prefix(issuer).and_then(|rest| rest.strip_prefix('/'))
                };
                let Some(subject) = subject else { continue };
                let mut claims = claims.clone();
                if subject != "*"
                    && (subject.contains('*') || claims.insert("sub".into(), json!([subject])).is_some())
                {
                    return Err(refusal(
                        "spec.rules",
                        format!("the principal {principal} has no equivalent; name whole subjects"),
                    ));
                }
                drafts.push(jwt(rule, claims).map_err(|remark| Remark {
                    note: format!("in {}, {}", policy.describe(), remark.note),
                    ..remark
                })?);
                self.used.insert(id);
            }
        }
        if drafts.is_empty() {
            return Err(refusal(
                "spec.rules",
                format!(
                    "no RequestAuthentication was found for the principal {principal}; add it to the input"
                ),
            ));
        }
        Ok(drafts)
    }
}

fn jwt(rule: &Value, claims: Map<String, Value>) -> Converted<Draft> {
    let known = [
        "issuer",
        "audiences",
        "jwksUri",
        "jwks",
        "fromHeaders",
        "fromParams",
        "fromCookies",
        "forwardOriginalToken",
        "outputClaimToHeaders",
        "timeout",
    ];
    only(rule, "spec.jwtRules", &known)?;
    let headers = items(&rule["outputClaimToHeaders"]).map(|to| (text(&to["claim"]), text(&to["header"])));
    let config = json!({
        "issuer": rule["issuer"],
        "audiences": rule["audiences"],
        "jwksUri": rule["jwksUri"],
        "jwks": rule["jwks"],
        "requiredClaims": unless_empty(claims.into()),
        "claimHeaders": unless_empty(headers.collect()),
        "header": rule["fromHeaders"][0]["name"],
        "cookie": rule["fromCookies"][0],
        "queryParameter": rule["fromParams"][0],
        "forwardToken": rule["forwardOriginalToken"] == true,
    });
    Ok(Draft::new("jwt", config))
}

/// A rule's `when`, if it asks only for exact values of claims.
fn required_claims(rule: &Value, at: &str) -> Converted<Map<String, Value>> {
    let mut claims = Map::new();
    for condition in items(&rule["when"]) {
        let name = text(&condition["key"])
            .strip_prefix("request.auth.claims[")
            .and_then(|rest| rest.strip_suffix(']'));
        let values = texts(&condition["values"]);
        let is_exact = !values.is_empty()
            && values.iter().all(|value| !value.contains('*'))
            && condition.get("notValues").is_none();
        if name
            .filter(|_| is_exact)
            .is_none_or(|name| claims.insert(name.replace("][", "."), json!(values)).is_some())
        {
            return Err(refusal(
                format!("{at}.when"),
                "only exact values of request.auth.claims have an equivalent",
            ));
        }
    }
    Ok(claims)
}

fn only_condition<'v>(from: &'v Value, at: &str) -> Converted<(&'v str, &'v Value)> {
    match entries(&from["source"]).collect::<Vec<_>>()[..] {
        [condition] => Ok(condition),
        _ => Err(refusal(
            format!("{at}.from"),
            "only a source with one condition is converted; write a Plugin for each",
        )),
    }
}

fn unconvertible(at: &str, field: &str) -> Remark {
    refusal(
        format!("{at}.from.source.{field}"),
        "has no equivalent here, since the gateway knows a caller only by its address or its token",
    )
}

fn source_ranges(verb: &str, ranges: &Value) -> Draft {
    Draft::new("source-ranges", json!({verb: ranges}))
}

/// Whether one of Istio's host patterns takes every request for `host`. A port in it is ignored.
fn covers(pattern: &str, host: &str) -> bool {
    let pattern = pattern.split(':').next().unwrap_or_default().to_ascii_lowercase();
    pattern == host
        || pattern.strip_prefix('*').is_some_and(|end| host.ends_with(end))
        || pattern.strip_suffix('*').is_some_and(|start| host.starts_with(start))
}
