//! Converts Envoy Gateway's SecurityPolicies into Plugins.

use serde_json::{Value, json};
use tidegate_api::{Key, Kind, Settings};

use crate::Compatibility::{Different, Refused};
use crate::fields::{
    Converted, entries, items, only, referent, refusal, seconds, target_refs, text, texts, unless_empty,
};
use crate::plan::{Draft, Plan};
use crate::{Input, Remark, policies};

const GROUP: &str = "gateway.envoyproxy.io";

struct Converter<'a> {
    inputs: &'a [Input],
    policy: Key,
    cluster_domain: &'a str,
    /// How the Plugins differ from the policy.
    remarks: Vec<Remark>,
}

pub(crate) fn convert_policies(plan: &mut Plan, settings: &Settings) {
    for (id, policy) in plan.of_kind(GROUP, "SecurityPolicy") {
        let cluster_domain = &settings.network.cluster_domain;
        let mut converter = Converter {
            inputs: plan.inputs,
            policy: policy.placed_key(),
            cluster_domain,
            remarks: Vec::new(),
        };
        let (spec, targets) = (&policy.json["spec"], policies::targets(plan, policy));
        let checked = |drafts: Vec<Draft>| {
            drafts
                .iter()
                .try_for_each(|draft| plan.check(draft))
                .map(|()| drafts)
                .map_err(|why| refusal("spec", why))
        };
        let drafts = match converter.convert(spec).and_then(checked) {
            Ok(drafts) => drafts,
            Err(remark) => {
                plan.report(id, [remark]);
                for target in &targets {
                    plan.expose(id, target);
                }
                continue;
            }
        };
        plan.report(id, converter.remarks);
        for target in &targets {
            plan.protect(id, target, &drafts);
            if target.0 == Kind::Gateway {
                plan.remark(
                    id,
                    Different,
                    "spec",
                    "a Gateway's Plugins run on all of its routes, even on those with a policy of their own",
                );
            }
        }
        for reference in target_refs(spec) {
            let key = referent(reference, &converter.policy.namespace);
            if !targets.iter().any(|(kind, found)| reference["kind"] == kind.name() && *found == key) {
                let names: Vec<_> =
                    drafts.iter().map(|draft| plan.add_plugin(id, &key.namespace, draft).name).collect();
                let note = format!(
                    "{} {key} was not found; annotate it with tidegate.dev/plugins: {}",
                    text(&reference["kind"]),
                    names.join(", ")
                );
                plan.remark(id, Refused, "spec.targetRefs", note);
            } else if reference.get("sectionName").is_some() {
                plan.remark(
                    id,
                    Different,
                    "spec.targetRefs",
                    format!("the Plugins run on all of {key}, and not on one section"),
                );
            }
        }
    }
}

impl Converter<'_> {
    fn convert(&mut self, spec: &Value) -> Converted<Vec<Draft>> {
        let parts = ["cors", "basicAuth", "apiKeyAuth", "extAuth", "oidc", "jwt", "authorization"];
        only(spec, "spec", &[&parts[..], &["targetRef", "targetRefs", "targetSelectors"]].concat())?;
        let (mut drafts, mut claims) = (Vec::new(), Value::Null);
        if let Some(authorization) = spec.get("authorization") {
            match required_claims(authorization, &spec["jwt"]) {
                Some(required) => claims = required,
                None => drafts.push(source_ranges(authorization)?),
            }
        }
        for (part, value) in parts.into_iter().filter_map(|part| Some((part, spec.get(part)?))) {
            drafts.push(match part {
                "cors" => cors(value)?,
                "basicAuth" => self.basic_auth(value)?,
                "apiKeyAuth" => self.api_key(value)?,
                "extAuth" => self.forward_auth(value)?,
                "oidc" => self.oidc(value)?,
                "jwt" => jwt(value, &claims)?,
                _ => continue,
            });
        }
        Ok(drafts)
    }

    fn differs(&mut self, subject: impl Into<String>, note: impl Into<String>) {
        self.remarks.push(Remark::new(Different, subject, note));
    }

    /// Like [`only`], where the fields in `harmless` get a remark.
    fn accept(&mut self, value: &Value, at: &str, known: &[&str], harmless: &[&str]) -> Converted<()> {
        for field in harmless.iter().filter(|field| value.get(field).is_some_and(|value| value != false)) {
            self.differs(format!("{at}.{field}"), "is left out");
        }
        only(value, at, &[known, harmless].concat())
    }

    fn secret_name(&self, reference: &Value, at: &str) -> Converted<String> {
        let key = referent(reference, &self.policy.namespace);
        if key.namespace == self.policy.namespace {
            Ok(key.name)
        } else {
            Err(refusal(at, "a Plugin reads only its own namespace's Secrets; copy it there"))
        }
    }

    fn basic_auth(&mut self, auth: &Value) -> Converted<Draft> {
        // An app that trusts `forwardUsernameHeader` would get it from the client.
        only(auth, "spec.basicAuth", &["users"])?;
        let name = self.secret_name(&auth["users"], "spec.basicAuth.users")?;
        Ok(Draft::new("basic-auth", json!({"secretRef": {"name": name, "key": ".htpasswd"}})))
    }

    fn api_key(&mut self, auth: &Value) -> Converted<Draft> {
        const AT: &str = "spec.apiKeyAuth";
        only(auth, AT, &["credentialRefs", "extractFrom", "forwardClientIDHeader", "sanitize"])?;
        let mut references = Vec::new();
        for reference in items(&auth["credentialRefs"]) {
            let key = Key::new(&self.policy.namespace, self.secret_name(reference, AT)?);
            let secret =
                self.inputs.iter().find(|input| input.text("/kind") == "Secret" && input.placed_key() == key);
            let secret = secret.ok_or_else(|| refusal(AT, format!("an api-key Plugin lists each client of Secret {key}; run this on files that have that Secret")))?;
            let clients = entries(&secret.json["data"]).chain(entries(&secret.json["stringData"]));
            references.extend(clients.map(|(client, _)| json!({"name": key.name, "key": client})));
        }
        let places = |field: &str| {
            items(&auth["extractFrom"]).flat_map(|from| texts(&from[field])).collect::<Vec<_>>()
        };
        let [headers, parameters, cookies] = ["headers", "params", "cookies"].map(places);
        if headers.len() > 1 || parameters.len() > 1 || !cookies.is_empty() {
            self.differs(
                format!("{AT}.extractFrom"),
                "only the first header and the first parameter are read",
            );
        }
        let config = json!({
            "secretRefs": references,
            "header": headers.first(),
            "queryParameter": parameters.first(),
            "clientHeader": auth["forwardClientIDHeader"],
            "forwardKey": auth["sanitize"] != true,
        });
        Ok(Draft::new("api-key", config))
    }

    fn forward_auth(&mut self, auth: &Value) -> Converted<Draft> {
        const AT: &str = "spec.extAuth";
        self.accept(
            auth,
            AT,
            &["http", "headersToExtAuth"],
            &["failOpen", "recomputeRoute", "timeout", "statusOnError"],
        )?;
        let http = &auth["http"];
        self.accept(
            http,
            &format!("{AT}.http"),
            &["backendRef", "backendRefs", "path", "headersToBackend"],
            &["backendSettings"],
        )?;
        let server = items(&http["backendRefs"])
            .chain(http.get("backendRef"))
            .next()
            .filter(|server| server["kind"].as_str().is_none_or(|kind| kind == "Service"));
        let server =
            server.ok_or_else(|| refusal(format!("{AT}.http"), "the auth server must be a Service"))?;
        let (key, prefix) =
            (referent(server, &self.policy.namespace), text(&http["path"]).trim_end_matches('/'));
        let (patterns, copied): (Vec<_>, Vec<_>) =
            texts(&http["headersToBackend"]).into_iter().partition(|name| name.contains('*'));
        for pattern in patterns {
            self.differs(
                format!("{AT}.http.headersToBackend"),
                format!("{pattern} is left out; list those headers under allowedResponseHeaders"),
            );
        }
        let mut config = json!({"allowedRequestHeaders": texts(&auth["headersToExtAuth"]), "allowedResponseHeaders": unless_empty(json!(copied))});
        if key.namespace == self.policy.namespace {
            config["backendRef"] = json!({"name": key.name, "port": server["port"]});
            config["pathPrefix"] = json!(Some(prefix).filter(|prefix| !prefix.is_empty()));
        } else {
            // A Plugin's `backendRef` cannot leave its namespace, so the same request is made by URL.
            let (Key { namespace, name }, port) = (key, server["port"].as_u64().unwrap_or(80));
            config["url"] =
                format!("http://{name}.{namespace}.svc.{}:{port}{prefix}$request_uri", self.cluster_domain)
                    .into();
            config["method"] = "$request_method".into();
            config["requestHeaders"] = json!({"Host": "$http_host"});
            config["relayResponses"] = true.into();
        }
        Ok(Draft::new("forward-auth", config))
    }

    fn oidc(&mut self, oidc: &Value) -> Converted<Draft> {
        const AT: &str = "spec.oidc";
        let known = [
            "provider",
            "clientID",
            "clientIDRef",
            "clientSecret",
            "scopes",
            "redirectURL",
            "logoutPath",
            "forwardAccessToken",
        ];
        let harmless = [
            "cookieConfig",
            "cookieDomain",
            "cookieNames",
            "csrfTokenTTL",
            "defaultRefreshTokenTTL",
            "defaultTokenTTL",
            "denyRedirect",
            "disableTokenEncryption",
            "passThroughAuthHeader",
            "refreshToken",
            "resources",
        ];
        self.accept(oidc, AT, &known, &harmless)?;
        self.accept(
            &oidc["provider"],
            &format!("{AT}.provider"),
            &["issuer"],
            &[
                "authorizationEndpoint",
                "tokenEndpoint",
                "endSessionEndpoint",
                "backendRefs",
                "backendSettings",
            ],
        )?;
        let id_secret =
            oidc.get("clientIDRef").map(|reference| self.secret_name(reference, AT)).transpose()?;
        let callback = text(&oidc["redirectURL"]).splitn(4, '/').nth(3).map(|path| format!("/{path}"));
        let cookie_secret = format!("{}-cookie", self.policy.name);
        self.differs(AT, format!("sessions need a key, and the route is blocked without it: kubectl -n {} create secret generic {cookie_secret} --from-literal key=\"$(openssl rand -base64 32)\"", self.policy.namespace));
        let config = json!({
            "issuer": oidc["provider"]["issuer"],
            "clientId": oidc["clientID"],
            "clientIdRef": id_secret.map(|name| json!({"name": name, "key": "client-id"})),
            "clientSecretRef": {"name": self.secret_name(&oidc["clientSecret"], AT)?, "key": "client-secret"},
            "cookieSecretRef": {"name": cookie_secret, "key": "key"},
            "scopes": texts(&oidc["scopes"]).into_iter().filter(|scope| *scope != "openid").collect::<Value>(),
            "callbackPath": callback,
            "logoutPath": oidc["logoutPath"].as_str().unwrap_or("/logout"),
            "forwardAccessToken": oidc["forwardAccessToken"],
        });
        Ok(Draft::new("oidc", config))
    }
}

fn cors(cors: &Value) -> Converted<Draft> {
    only(
        cors,
        "spec.cors",
        &["allowOrigins", "allowMethods", "allowHeaders", "exposeHeaders", "allowCredentials", "maxAge"],
    )?;
    let mut config: serde_json::Map<_, _> =
        entries(cors).map(|(key, value)| (key.into(), value.clone())).collect();
    config.insert("maxAge".into(), json!(seconds(&cors["maxAge"])));
    Ok(Draft::new("cors", config.into()))
}

fn jwt(jwt: &Value, required_claims: &Value) -> Converted<Draft> {
    only(jwt, "spec.jwt", &["providers", "optional"])?;
    if jwt["optional"] == true {
        return Err(refusal(
            "spec.jwt.optional",
            "a jwt Plugin admits no request without a token; require one, or leave the check to the app",
        ));
    }
    let provider = |(index, provider): (usize, &Value)| {
        let at = format!("spec.jwt.providers[{index}]");
        only(
            provider,
            &at,
            &["name", "issuer", "audiences", "remoteJWKS", "localJWKS", "claimToHeaders", "extractFrom"],
        )?;
        only(&provider["localJWKS"], &format!("{at}.localJWKS"), &["type", "inline"])?;
        let (from, headers) = (&provider["extractFrom"], items(&provider["claimToHeaders"]));
        let config = json!({
            "issuer": provider["issuer"],
            "audiences": provider["audiences"],
            "jwksUri": provider["remoteJWKS"]["uri"],
            "jwks": provider["localJWKS"]["inline"],
            "requiredClaims": required_claims,
            "claimHeaders": unless_empty(headers.map(|to| (text(&to["claim"]), text(&to["header"]))).collect()),
            "header": from["headers"][0]["name"],
            "cookie": from["cookies"][0],
            "queryParameter": from["params"][0],
        });
        Ok(Draft::new("jwt", config))
    };
    items(&jwt["providers"]).enumerate().map(provider).collect::<Converted<_>>().map(Draft::any_of)
}

/// The claims that a token needs, if the authorization is one rule that asks for nothing else, of the only provider.
fn required_claims(authorization: &Value, jwt: &Value) -> Option<Value> {
    let ([rule], [_]) =
        (authorization["rules"].as_array()?.as_slice(), jwt["providers"].as_array()?.as_slice())
    else {
        return None;
    };
    only(rule, "", &["name", "action", "principal"]).ok()?;
    only(&rule["principal"], "", &["jwt"]).ok()?;
    let token = rule["principal"].get("jwt")?;
    only(token, "", &["provider", "claims"]).ok()?;
    let claims: Value =
        items(&token["claims"]).map(|claim| (text(&claim["name"]), claim["values"].clone())).collect();
    // Two conditions on one claim must both hold, which one list of values cannot say.
    let is_whole = entries(&claims).count() == items(&token["claims"]).count();
    (is_whole && rule["action"] == "Allow" && authorization["defaultAction"] != "Allow").then_some(claims)
}

fn source_ranges(authorization: &Value) -> Converted<Draft> {
    only(authorization, "spec.authorization", &["rules", "defaultAction"])?;
    let mut rules = Vec::new();
    for (index, rule) in items(&authorization["rules"]).enumerate() {
        let at = format!("spec.authorization.rules[{index}]");
        only(rule, &at, &["name", "action", "principal"])?;
        only(&rule["principal"], &format!("{at}.principal"), &["clientCIDRs"])?;
        rules.extend(
            items(&rule["principal"]["clientCIDRs"])
                .map(|range| json!({"range": range, "allow": rule["action"] == "Allow"})),
        );
    }
    let denies_the_rest = authorization["defaultAction"] != "Allow";
    Ok(match rules.is_empty() && denies_the_rest {
        true => Draft::any_of(Vec::new()),
        false => Draft::new(
            "source-ranges",
            json!({"rules": rules, "deny": denies_the_rest.then_some(["0.0.0.0/0", "::/0"])}),
        ),
    })
}
