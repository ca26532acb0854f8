//! The filters and the forwarding options that an Ingress's annotations give to its paths on one host.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tidegate_api::nginx::{self, Access, Policy, Snippet};
use tidegate_api::{Ingress, Key, Source};
use tidegate_proto::{
    Affinity, BackendTls, Filter, Forwarding, Match, PathEdit, Redirect, Retry, Rule, StickyCookie, Trust,
};

use super::backend::Backend;
use super::host_policy::HostPolicy;
use super::snippets;
use crate::engine::View;
use crate::routing::access::AccessRules;
use crate::routing::builtin;
use crate::routing::nginx_access::{self, Blocked, own_key};

const DEFAULT_TRIES: u32 = 3;
const MAX_TRIES: u32 = 11;

pub(super) struct HostFilters<'a> {
    view: &'a View<'a>,
    key: Key,
    policy: &'a Policy,
    requires_https: bool,
    pub access_rules: AccessRules,
    /// What applies to the host's every `location`: its client certificates and its `allow` and `deny`.
    host_access: Access,
    /// `configuration-snippet`, with what it inherits.
    snippet: Snippet,
    server_snippet: Option<Snippet>,
    /// `backend-protocol` and `proxy-ssl-*`, as yet without the server's name.
    backend_tls: Option<BackendTls>,
    /// The headers that `custom-headers` names, or why it has no effect.
    pub custom_headers: Option<Result<Vec<(String, String)>, String>>,
}

impl<'a> HostFilters<'a> {
    pub fn new(
        view: &'a View<'a>,
        ingress: &Ingress,
        policy: &'a Policy,
        host: &HostPolicy,
        requires_https: bool,
    ) -> Self {
        let key = Key::from_meta(&ingress.metadata);
        let backend_tls = backend_tls(view, &key.namespace, policy);
        let access_rules = match (host.complete(&policy.access), &backend_tls) {
            _ if policy.is_blocked() => AccessRules::blocking(None),
            (_, Err(fault)) => AccessRules::blocking(fault.clone()),
            (Some(access), _) => AccessRules::from_access(view, &ingress.metadata, &access),
            (None, _) => AccessRules::blocking(Some(
                "The route is blocked, since the Ingress that asks for client certificates on its host is. Correct that one.".into(),
            )),
        };
        let mut snippet = snippets::inherit(&policy.snippet, host.snippet());
        // A `return` for the whole host runs before any path is looked at.
        snippet.response = host.snippet().and_then(|outer| outer.response.clone()).or(snippet.response);

        let source =
            policy.custom_headers.as_ref().map(|name| Source::ConfigMap(own_key(&key.namespace, name)));
        let custom_headers = source.as_ref().and_then(|source| {
            let headers = nginx_access::headers_in(view.secret_data(source)?);
            Some(
                headers
                    .map_err(|why| format!("{}custom-headers has no effect: {source} {why}.", nginx::PREFIX)),
            )
        });
        Self {
            view,
            key,
            policy,
            requires_https,
            access_rules,
            host_access: host.complete(&Access::default()).unwrap_or_default(),
            snippet,
            server_snippet: host.snippet().cloned(),
            backend_tls: backend_tls.unwrap_or_default(),
            custom_headers,
        }
    }

    /// The rule for a path, without its match and its back end. `rewrite` is its expression and its target.
    pub fn path_rule(&self, cookie_path: &str, rewrite: Option<(&str, &str)>, backend: &Backend) -> Rule {
        let Policy { cors: (has_cors, cors), permanent_redirect, temporal_redirect, .. } = self.policy;
        let moved = [temporal_redirect, permanent_redirect]
            .into_iter()
            .find_map(|(to, code)| Some(redirect(to.as_ref()?, *code)));
        let body_limit = Some(self.policy.body_limit).filter(|&limit| limit > 0).or(self.snippet.body_limit);

        let mut filters = Vec::from_iter(self.requires_https.then_some(Filter::RequireHttps));
        filters.extend_from_slice(&self.access_rules.by_address);
        filters.extend(moved);
        filters.extend(has_cors.then(|| Filter::Cors(cors.clone())));
        filters.extend(body_limit.filter(|&limit| limit > 0).map(Filter::BodyLimit));
        filters.extend_from_slice(&self.access_rules.by_identity);
        filters.extend(snippets::response(self.view, &self.snippet));
        filters.extend(self.affinity(cookie_path));
        filters.extend(
            self.policy.upstream_host.as_ref().map(|host| Filter::RewriteHost(self.expand(host, backend))),
        );
        filters.extend(rewrite.map(|(pattern, target)| self.rewrite(pattern, target)));
        filters.extend(self.response_rewrite());
        filters.extend(snippets::edits(self.view, &self.snippet, |text| self.expand(text, backend)));
        if let Some(Ok(headers)) = &self.custom_headers
            && !headers.is_empty()
        {
            filters.push(Filter::ResponseHeaders(snippets::replacing(headers.clone())));
        }
        Rule { filters, forwarding: self.forwarding(backend), ..Rule::default() }
    }

    /// The rules for the `location` blocks of the Ingress's own snippets. Without `return`, nginx would look for a
    /// file, and so answer with 404.
    pub fn location_rules(&self, ingress: &Ingress) -> Vec<Rule> {
        let of_host = self.policy.server_snippet.iter().flat_map(|snippet| &snippet.locations);
        let of_host = of_host.map(|location| (location, self.server_snippet.as_ref()));
        let mut rules = Vec::new();
        for ((path, own), outer) in
            of_host.chain(self.snippet.locations.iter().map(|location| (location, Some(&self.snippet))))
        {
            let mut snippet = snippets::inherit(own, outer);
            let mut access = self.host_access.clone();
            access.source_rules =
                if snippet.response.is_some() { Vec::new() } else { snippet.source_rules.clone() };
            snippet.response.get_or_insert((404, None));

            let AccessRules { by_address, by_identity, .. } =
                AccessRules::from_access(self.view, &ingress.metadata, &access);
            let mut filters = [by_address, by_identity].concat();
            filters.extend(snippets::response(self.view, &snippet));
            let names = [&*self.key.namespace, &self.key.name, "", ""];
            filters.extend(snippets::edits(self.view, &snippet, |text| {
                nginx::expand_route_variables(text, names)
            }));
            rules.push(Rule {
                when: Match { path: Some(path.clone()), ..Match::default() },
                filters,
                ..Rule::default()
            });
        }
        rules
    }

    /// The filter for `custom-http-errors`, which asks `pages`.
    pub fn error_pages(&self, backend: &Backend, pages: &Backend) -> Option<Filter> {
        let config = json!({
            "statusCodes": self.policy.error_codes,
            "backendRef": {"name": "pages"},
            "keepAppErrors": self.policy.keeps_app_errors || self.snippet.keeps_app_errors,
            "requestHeaders": BTreeMap::from_iter(self.error_headers(backend)),
        });
        (!self.policy.error_codes.is_empty()).then(|| {
            builtin::filter_with(self.view, "error-pages", config, |mut spec| {
                spec.backends.insert("pages".into(), pages.rule.clone());
                spec
            })
        })
    }

    /// What a default back end is told about the path that it stands in for.
    pub fn error_headers(&self, backend: &Backend) -> Vec<(String, String)> {
        let names = ["X-Namespace", "X-Ingress-Name", "X-Service-Name", "X-Service-Port"];
        names
            .into_iter()
            .zip(self.route_names(backend))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    fn route_names<'b>(&'b self, backend: &'b Backend) -> [&'b str; 4] {
        [&self.key.namespace, &self.key.name, &backend.service.name, &backend.port_name]
    }

    fn expand(&self, text: &str, backend: &Backend) -> String {
        nginx::expand_route_variables(text, self.route_names(backend))
    }

    fn affinity(&self, cookie_path: &str) -> Option<Filter> {
        let sticky = &self.policy.sticky;
        let cookie = sticky.by_cookie.then(|| StickyCookie {
            name: sticky.name.clone().unwrap_or_else(|| "INGRESSCOOKIE".into()),
            attributes: format!(
                "; Path={}; HttpOnly{}",
                sticky.path.as_deref().unwrap_or(cookie_path),
                sticky.attributes
            ),
            expires_after: sticky.expires_after,
        });
        cookie
            .map(Affinity::Cookie)
            .or_else(|| sticky.hash_by.clone().map(Affinity::Hash))
            .map(Filter::Affinity)
    }

    /// As in nginx, a target that is a URL redirects.
    fn rewrite(&self, pattern: &str, target: &str) -> Filter {
        if let Some((scheme, host, path)) = nginx::split_url(target) {
            let path = Some(PathEdit::Pattern(pattern.into(), path.into()));
            return Filter::Redirect(Redirect {
                status: 302,
                scheme: Some(scheme.into()),
                host: Some(host.into()),
                path,
                ..Redirect::default()
            });
        }
        let Some(prefix) = &self.policy.forwarded_prefix else {
            return Filter::RewritePath(PathEdit::Pattern(pattern.into(), target.into()));
        };
        let path = json!({"regex": pattern, "replaceRegexMatch": target, "includeUnmatched": true});
        builtin::filter(self.view, "rewrite", json!({"path": path, "forwardedPrefix": prefix}))
    }

    fn response_rewrite(&self) -> Option<Filter> {
        let rewrites = &self.policy.response_rewrites;
        let location = rewrites.location_from.clone().zip(rewrites.location_to.clone());
        let [location, domain, path] = [&location, &rewrites.cookie_domain, &rewrites.cookie_path]
            .map(|replacement| replacement.as_ref().map(|(from, to)| json!({"from": from, "to": to})));
        let is_wanted = location.is_some() || domain.is_some() || path.is_some();
        let config = json!({"location": location, "cookieDomain": domain, "cookiePath": path});
        is_wanted.then(|| builtin::filter(self.view, "response-rewrite", config))
    }

    fn forwarding(&self, backend: &Backend) -> Forwarding {
        let Policy { forwarding, proxy_ssl, retried_statuses, tries, .. } = self.policy;
        let mut tls = self.backend_tls.clone();
        if let Some(tls) = tls.as_mut().filter(|_| proxy_ssl.verifies || proxy_ssl.sends_name) {
            tls.server_name =
                self.expand(proxy_ssl.name.as_deref().unwrap_or("$service_name.$namespace.svc"), backend);
        }
        // To nginx, 0 tries are no limit.
        let attempts = tries
            .map_or(DEFAULT_TRIES, |tries| if tries == 0 { MAX_TRIES } else { tries.min(MAX_TRIES) })
            - 1;
        let retry = Retry {
            statuses: retried_statuses.clone().unwrap_or_default(),
            attempts,
            backoff: Duration::ZERO,
        };
        Forwarding {
            tls,
            retry: (retried_statuses.is_some() || tries.is_some()).then_some(retry),
            read_timeout: self.snippet.read_timeout.or(forwarding.read_timeout),
            send_timeout: self.snippet.send_timeout.or(forwarding.send_timeout),
            ..forwarding.clone()
        }
    }
}

pub(super) fn redirect(location: &str, status: u16) -> Filter {
    Filter::Redirect(Redirect { status, location: Some(location.into()), ..Redirect::default() })
}

fn backend_tls(view: &View, namespace: &str, policy: &Policy) -> Result<Option<BackendTls>, Blocked> {
    let (Some(mut tls), options) = (policy.forwarding.tls.clone(), &policy.proxy_ssl) else {
        return Ok(None);
    };
    tls.client.omits_sni = !options.sends_name;
    tls.client.requires_tls13 = options.requires_tls13;
    if let Some(secret) = &options.secret {
        let source = Source::Secret(own_key(namespace, secret));
        nginx_access::read(view, &source, |data| {
            if data.entries()?.contains_key("tls.key") {
                tls.client.certificate = Some(data.shared_certificate(&source)?);
            }
            if options.verifies {
                tls.trust = Trust::Bundles(vec![data.shared_authorities(&source)?]);
            }
            Ok(())
        })?;
    }
    Ok(Some(tls))
}
