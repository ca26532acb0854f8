//! Compiles the paths of an Ingress, with its annotations, into rules.

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1::{HTTPIngressPath, IngressBackend};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::nginx::{self, Policy};
use tidegate_api::{Ingress, Key};
use tidegate_proto::{
    Affinity, Filter, Match, PathEdit, PathMatch, Redirect, Route, Rule, StickyCookie, Unusable,
};

use super::canary;
use super::class::{self, is_ours};
use super::index::{PathsByHost, TlsHosts, path_key, paths_by_host};
use super::spec::{default_backend, host_of, rules};
use crate::backends::{self, KNATIVE_GROUP, Unresolved, behind};
use crate::engine::{Index, View};
use crate::model::Action;
use crate::routing::access::{AccessRules, is_acme_challenge};
use crate::routing::blocked::{self, ROUTE_BLOCKED};
use crate::routing::size_limit::SizeLimit;

/// The result of compiling one Ingress.
#[derive(Default)]
pub(crate) struct Compiled {
    pub route: Route,
    /// A back end refers to an object that has not been observed yet, so the previous route should keep serving.
    pub is_pending: bool,
    /// The writes that create the ClusterDomainClaims which its hosts still need.
    pub claims: Vec<Action>,
    /// The reason and the message of each warning Event.
    pub warnings: BTreeSet<(&'static str, String)>,
}

pub(super) struct Compiler<'a> {
    view: &'a View<'a>,
    ingress: &'a Ingress,
    policy: &'a Policy,
    size_limit: &'a SizeLimit,
    namespace: String,
    paths: PathsByHost<'a>,
    tls_hosts: TlsHosts<'a>,
    access_rules: AccessRules,
    out: Compiled,
}

impl<'a> Compiler<'a> {
    pub fn new(
        view: &'a View<'a>,
        ingress: &'a Ingress,
        policy: &'a Policy,
        size_limit: &'a SizeLimit,
        mut out: Compiled,
    ) -> Self {
        let access_rules = AccessRules::from_policy(view, &ingress.metadata, policy);
        if let Some(why) = access_rules.fault.clone() {
            out.warnings.insert((ROUTE_BLOCKED, why));
        }
        let (paths, tls_hosts) = (paths_by_host(ingress), TlsHosts::from_ingress(ingress));
        let namespace = Key::from_meta(&ingress.metadata).namespace;
        Self { view, ingress, policy, size_limit, namespace, paths, tls_hosts, access_rules, out }
    }

    pub fn finish(self) -> Compiled {
        self.out
    }

    pub fn rules(&mut self, host: &str) -> Vec<Rule> {
        let (paths, size_limit) = (self.paths.remove(host).unwrap_or_default(), self.size_limit);
        if self.policy.canary.enabled {
            self.check_canary(host, &paths);
            return Vec::new();
        }
        let has_tls = || {
            self.tls_hosts.covers(host)
                || class::any(self.view, Index::IngressesByTlsHost(Key::new(&self.namespace, host)))
        };
        let https = self.policy.force_ssl_redirect || self.policy.ssl_redirect && has_tls();

        let mut rules = Vec::new();
        if let Some(root) = &self.policy.app_root {
            let when = on_path(PathMatch::Exact("/".into()));
            rules.extend(
                size_limit
                    .admit(&when, || [Rule { when: when.clone(), ..Rule::answering(redirect(root, 302)) }]),
            );
        }
        for path in paths {
            let when = self.path_match(path);
            rules.extend(size_limit.admit(&when, || self.path_rules(host, path, &when, https)));
        }
        if let Some(backend) = default_backend(self.ingress) {
            rules.extend(size_limit.admit(&Match::default(), || {
                let (filters, forwarding) = (self.filters(https, "/"), self.policy.forwarding.clone());
                [behind(&Rule { filters, forwarding, ..Rule::default() }, self.backend(backend))]
            }));
        }
        rules
    }

    /// Collects the warnings for a canary. It has no rules of its own, because the main Ingress for each path
    /// compiles them.
    fn check_canary(&mut self, host: &str, paths: &[&HTTPIngressPath]) {
        for path in paths {
            // Resolving the back end records a warning if it is missing.
            self.backend(&path.backend);
            if !class::any(self.view, Index::IngressesByPath(path_key(&self.namespace, host, path))) {
                let path = path.path.as_deref().unwrap_or_default();
                let message = format!(
                    "No other Ingress in this namespace serves {host}{path}, so the canary gets nothing."
                );
                self.out.warnings.insert(("CanaryAlone", message));
            }
        }
    }

    /// The match for a path. As in ingress-nginx, `use-regex` or `rewrite-target` makes it a regular expression.
    fn path_match(&mut self, path: &HTTPIngressPath) -> Match {
        let text = path_text(path);
        on_path(match path.path_type.as_str() {
            _ if is_acme_challenge(text) => PathMatch::Exact(text.into()),
            _ if self.policy.use_regex || self.policy.rewrite_target.is_some() => self.pattern(text),
            "Exact" => PathMatch::Exact(text.into()),
            "Prefix" => PathMatch::Prefix(text.into()),
            _ => PathMatch::Start(text.into()),
        })
    }

    /// The match for a regular expression. One that cannot be used gets a covering match, which `frontend_rule`
    /// blocks.
    fn pattern(&mut self, text: &str) -> PathMatch {
        let pattern = format!("(?i)^(?:{text})");
        let Err(error) = self.size_limit.check_pattern(&pattern) else {
            return PathMatch::Pattern(pattern, text.len());
        };
        if self.size_limit.is_exceeded() {
            return blocked::covering(text, !self.access_rules.is_empty());
        }
        let message = format!("The path {text:?} is blocked: use {}.", nginx::simpler_pattern(&error));
        self.out.warnings.insert((ROUTE_BLOCKED, message));
        blocked::covering(text, true)
    }

    /// A path's rule or, if it has a canary, its rules.
    fn path_rules(&mut self, host: &str, path: &HTTPIngressPath, when: &Match, https: bool) -> Vec<Rule> {
        let outer = self.frontend_rule(path_text(path), when, https);
        let main = behind(&outer, self.backend(&path.backend));
        let Some((ingress, counterpart)) = self.canary_of(host, path) else { return vec![main] };
        let policy = self.view.policy(&ingress.metadata);
        let mut canary = behind(&outer, self.backend(&counterpart.backend));
        if !is_acme_challenge(path_text(path)) {
            canary = AccessRules::from_policy(self.view, &ingress.metadata, &policy).protect(canary);
        }
        canary::rules(&policy.canary, main, canary)
    }

    /// The first canary Ingress for this path, with the canary's own entry for the path.
    fn canary_of(&self, host: &str, path: &HTTPIngressPath) -> Option<(&'a Ingress, &'a HTTPIngressPath)> {
        let canaries =
            self.view.by_index::<Ingress>(Index::CanariesByPath(path_key(&self.namespace, host, path)));
        let canary = canaries.into_iter().find(|canary| is_ours(self.view, canary))?;
        let of_host = rules(canary).filter(|rule| host_of(rule) == host).flat_map(|rule| &rule.http);
        let is_same = |other: &&HTTPIngressPath| other.path_type == path.path_type && other.path == path.path;
        Some((canary, of_host.flat_map(|http| &http.paths).find(is_same)?))
    }

    /// A path's match, filters and forwarding options, without its back end.
    fn frontend_rule(&self, text: &str, when: &Match, https: bool) -> Rule {
        let forwarding = self.policy.forwarding.clone();
        let rule = match &when.path {
            _ if is_acme_challenge(text) => Rule::default(),
            Some(PathMatch::StartAnyCase(..)) => Rule::answering(Filter::Unusable(Unusable::Blocked)),
            Some(PathMatch::Pattern(pattern, _)) => {
                let mut filters = self.filters(https, "/");
                // nginx does not rewrite a path to itself, which is why `/` with a target of `/` changes nothing.
                if let Some(target) = self.policy.rewrite_target.clone().filter(|target| target != text) {
                    filters.push(Filter::RewritePath(PathEdit::Pattern(pattern.clone(), target)));
                }
                Rule { filters, forwarding, ..Rule::default() }
            }
            _ => Rule { filters: self.filters(https, text), forwarding, ..Rule::default() },
        };
        Rule { when: when.clone(), ..rule }
    }

    fn filters(&self, https: bool, cookie_path: &str) -> Vec<Filter> {
        let Policy { cors, sticky, permanent_redirect, temporal_redirect, .. } = self.policy;
        let moved = [temporal_redirect, permanent_redirect]
            .into_iter()
            .find_map(|(to, code)| Some(redirect(to.as_ref()?, *code)));
        let cookie = sticky.by_cookie.then(|| StickyCookie {
            name: sticky.name.clone().unwrap_or_else(|| "INGRESSCOOKIE".into()),
            attributes: format!(
                "; Path={}; HttpOnly{}",
                sticky.path.as_deref().unwrap_or(cookie_path),
                sticky.attributes
            ),
        });
        let affinity = cookie.map(Affinity::Cookie).or_else(|| sticky.hash_by.clone().map(Affinity::Hash));

        let mut filters = Vec::new();
        if https {
            filters.push(Filter::RequireHttps);
        }
        filters.extend_from_slice(&self.access_rules.by_address);
        if let Some(redirect) = moved {
            filters.push(redirect);
        }
        if cors.0 {
            filters.push(Filter::Cors(cors.1.clone()));
        }
        if self.policy.body_limit > 0 {
            filters.push(Filter::BodyLimit(self.policy.body_limit));
        }
        filters.extend_from_slice(&self.access_rules.by_identity);
        if let Some(affinity) = affinity {
            filters.push(Filter::Affinity(affinity));
        }
        if let Some(host) = &self.policy.upstream_host {
            filters.push(Filter::RewriteHost(host.clone()));
        }
        filters
    }

    /// Resolves a back end. If that fails, it records why and returns a rule that answers with an error.
    fn backend(&mut self, backend: &IngressBackend) -> Rule {
        let key = |name: &str| Key::new(&self.namespace, name);
        let resolved = match (&backend.service, &backend.resource) {
            (Some(service), _) => {
                let port = service.port.clone().and_then(|port| {
                    port.number.map(IntOrString::Int).or(port.name.map(IntOrString::String))
                });
                backends::service(self.view, &key(&service.name), port).map(|(rule, _)| rule)
            }
            (_, Some(resource))
                if resource.api_group.as_deref() == Some(KNATIVE_GROUP)
                    && matches!(&*resource.kind, "Service" | "Route") =>
            {
                backends::knative(self.view, &key(&resource.name))
            }
            _ => Err(Unresolved::Missing("A resource back end must be a Knative Service or Route.".into())),
        };
        match resolved {
            Ok(rule) => return rule,
            Err(Unresolved::Pending) => self.out.is_pending = true,
            Err(Unresolved::Missing(why)) => {
                self.out.warnings.insert(("BackendMissing", why));
            }
        }
        Rule::answering(Filter::Unusable(Unusable::NoBackend))
    }
}

fn path_text(path: &HTTPIngressPath) -> &str {
    path.path.as_deref().filter(|text| !text.is_empty()).unwrap_or("/")
}

fn on_path(path: PathMatch) -> Match {
    Match { path: Some(path), ..Match::default() }
}

fn redirect(location: &str, status: u16) -> Filter {
    Filter::Redirect(Redirect { status, location: Some(location.into()), ..Redirect::default() })
}
