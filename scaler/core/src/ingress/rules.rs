//! Compiles the paths of an Ingress, with its annotations, into rules.

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1::{HTTPIngressPath, IngressBackend};
use tidegate_api::nginx::{self, Policy};
use tidegate_api::{Ingress, Key, splitting};
use tidegate_proto::{
    Filter, Listener, Match, PathEdit, PathMatch, Redirect, Route, Rule, Unusable, VirtualHost,
};

use super::backend::Backend;
use super::class::{self, is_ours};
use super::filters::{HostFilters, redirect};
use super::host_policy::HostPolicy;
use super::index::{PathsByHost, TlsHosts, path_key, paths_by_host, typed_path_key};
use super::spec::{ANY_HOST, default_backend, host_of, rules};
use super::{canary, snippets};
use crate::backends::{Unresolved, behind, with_tags, with_tcp_options};
use crate::engine::{Index, View};
use crate::model::Action;
use crate::routing::access::{AccessRules, is_acme_challenge};
use crate::routing::blocked::{self, ROUTE_BLOCKED};
use crate::routing::nginx_access::own_key;
use crate::routing::size_limit::SizeLimit;
use crate::routing::tcp::{self, TcpRemarks};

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
    out: Compiled,
}

impl<'a> Compiler<'a> {
    pub fn new(
        view: &'a View<'a>,
        ingress: &'a Ingress,
        policy: &'a Policy,
        size_limit: &'a SizeLimit,
        out: Compiled,
    ) -> Self {
        let (paths, tls_hosts) = (paths_by_host(ingress), TlsHosts::from_ingress(ingress));
        let namespace = Key::from_meta(&ingress.metadata).namespace;
        Self { view, ingress, policy, size_limit, namespace, paths, tls_hosts, out }
    }

    pub fn finish(self) -> Compiled {
        self.out
    }

    /// The host's rules for HTTP and, with `ssl-passthrough`, its rule for TLS connections.
    pub fn virtual_hosts(&mut self, host: &str) -> Vec<VirtualHost> {
        let paths = self.paths.remove(host).unwrap_or_default();
        let mut served =
            VirtualHost { listener: Listener::Public, names: vec![host.into()], rules: Vec::new() };
        if self.policy.canary.enabled {
            self.check_canary(host, &paths);
            return vec![served];
        }
        let has_tls = || {
            self.policy.ssl_passthrough
                || self.tls_hosts.covers(host)
                || class::any(self.view, Index::IngressesByTlsHost(Key::new(&self.namespace, host)))
        };
        let requires_https = self.policy.force_ssl_redirect || self.policy.ssl_redirect && has_tls();
        let host_policy = HostPolicy::new(self.view, self.ingress, host);
        let filters = HostFilters::new(self.view, self.ingress, self.policy, &host_policy, requires_https);
        if let Some(why) = filters.access_rules.fault.clone() {
            self.out.warnings.insert((ROUTE_BLOCKED, why));
        }
        if let Some(Err(why)) = filters.custom_headers.clone() {
            self.out.warnings.insert(("AnnotationIgnored", why));
        }
        self.size_limit.charge(&host_policy.aliases);
        served.names.extend(host_policy.aliases);
        served.rules = self.rules(host, &paths, &filters);
        let rules = if self.policy.ssl_passthrough {
            self.passthrough_rules(host, &paths, &filters)
        } else {
            Vec::new()
        };
        let passed_through = (!rules.is_empty()).then(|| VirtualHost {
            listener: Listener::Passthrough,
            names: served.names.clone(),
            rules,
        });
        [served].into_iter().chain(passed_through).collect()
    }

    /// As in ingress-nginx, all of the host's TLS connections go to the back end of the path `/`.
    fn passthrough_rules(
        &mut self,
        host: &str,
        paths: &[&HTTPIngressPath],
        filters: &HostFilters,
    ) -> Vec<Rule> {
        let root = paths.iter().find(|path| path_text(path) == "/").map(|path| &path.backend);
        let Some(backend) = root.or(default_backend(self.ingress)).filter(|_| host != ANY_HOST) else {
            let message = format!(
                "{}ssl-passthrough has no effect on {host}. It needs a host name and the path /.",
                nginx::PREFIX
            );
            self.out.warnings.insert(("AnnotationIgnored", message));
            return Vec::new();
        };
        if paths.iter().any(|path| path.backend != *backend) {
            let message = format!(
                "All TLS connections to {host} go to the back end of its path /. Give the other paths another host."
            );
            self.out.warnings.insert(("PathsIgnored", message));
        }
        let (mut backend, mut remarks) = (self.resolve(backend), TcpRemarks::default());
        if self.policy.uses_cluster_ip {
            backend.use_cluster_ip(self.view);
        }
        let rule = with_tcp_options(self.view, &backend.service, backend.rule, &mut remarks);
        let mut rule = filters.access_rules.protect(rule);
        tcp::adapt(self.view, &mut rule, &mut remarks);
        self.out.warnings.extend(remarks.into_warnings());
        self.size_limit.admit(&Match::default(), || [rule])
    }

    fn rules(&mut self, host: &str, paths: &[&HTTPIngressPath], filters: &HostFilters) -> Vec<Rule> {
        let (size_limit, mut rules) = (self.size_limit, Vec::new());
        let mut answering = filters.location_rules(self.ingress);
        if let Some(root) = &self.policy.app_root {
            answering.push(Rule {
                when: on_path(PathMatch::Exact("/".into())),
                ..Rule::answering(redirect(root, 302))
            });
        }
        for rule in answering {
            rules.extend(size_limit.admit(&rule.when.clone(), || [rule]));
        }
        for path in paths {
            let when = self.path_match(path, filters);
            rules.extend(size_limit.admit(&when, || self.path_rules(host, path, &when, filters)));
        }
        if let Some(backend) = default_backend(self.ingress) {
            let when = Match::default();
            rules.extend(size_limit.admit(&when, || [self.rule("/", &when, backend, filters)]));
        }
        rules
    }

    /// Collects the warnings for a canary. It has no rules of its own, because the main Ingress for each path
    /// compiles them.
    fn check_canary(&mut self, host: &str, paths: &[&HTTPIngressPath]) {
        for path in paths {
            // Resolving the back end records a warning if it is missing.
            self.resolve(&path.backend);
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
    fn path_match(&mut self, path: &HTTPIngressPath, filters: &HostFilters) -> Match {
        let text = path_text(path);
        on_path(match path.path_type.as_str() {
            _ if is_acme_challenge(text) => PathMatch::Exact(text.into()),
            _ if self.policy.use_regex || self.policy.rewrite_target.is_some() => self.pattern(text, filters),
            "Exact" => PathMatch::Exact(text.into()),
            "Prefix" => PathMatch::Prefix(text.into()),
            _ => PathMatch::Start(text.into()),
        })
    }

    /// The match for a regular expression. One that cannot be used gets a covering match, which `frontend_rule`
    /// blocks.
    fn pattern(&mut self, text: &str, filters: &HostFilters) -> PathMatch {
        let pattern = format!("(?i)^(?:{text})");
        let Err(error) = self.size_limit.check_pattern(&pattern) else {
            return PathMatch::Pattern(pattern, text.len());
        };
        if self.size_limit.is_exceeded() {
            return blocked::covering(text, !filters.access_rules.is_empty());
        }
        let message = format!("The path {text:?} is blocked: use {}.", nginx::simpler_pattern(&error));
        self.out.warnings.insert((ROUTE_BLOCKED, message));
        blocked::covering(text, true)
    }

    /// A path's rules: one, or several if it has a canary, and the redirect to a trailing slash.
    fn path_rules(
        &mut self,
        host: &str,
        path: &HTTPIngressPath,
        when: &Match,
        filters: &HostFilters,
    ) -> Vec<Rule> {
        let main = self.rule(path_text(path), when, &path.backend, filters);
        let mut rules = match self.canary_rule(host, path, when, filters) {
            Some((config, canary)) => canary::rules(&config, main, canary),
            None => vec![main],
        };
        rules.extend(self.slash_redirect(host, when));
        rules
    }

    fn rule(&mut self, text: &str, when: &Match, backend: &IngressBackend, filters: &HostFilters) -> Rule {
        let mut backend = self.resolve(backend);
        if self.policy.uses_cluster_ip {
            backend.use_cluster_ip(self.view);
        }
        let mut outer = self.frontend_rule(text, when, &backend, filters);
        let Some(name) = self.policy.default_backend.as_ref().filter(|_| !is_acme_challenge(text)) else {
            return self.combine(&outer, backend);
        };
        let fallback = self.report(Backend::at_first_port(self.view, own_key(&self.namespace, name)));
        if backend.is_empty(self.view) && !fallback.is_empty(self.view) {
            let mut headers = filters.error_headers(&backend);
            headers.push(("X-Code".into(), "503".into()));
            outer.filters.push(Filter::RequestHeaders(snippets::replacing(headers)));
            (outer.forwarding.protocol, outer.forwarding.tls) = (None, None);
            return behind(&outer, fallback.rule);
        }
        outer.filters.extend(filters.error_pages(&backend, &fallback));
        self.combine(&outer, backend)
    }

    fn combine(&self, outer: &Rule, backend: Backend) -> Rule {
        let main = behind(outer, backend.rule);
        if splitting::routes_tags(&self.ingress.metadata) && backend.unresolved.is_none() {
            with_tags(self.view, &backend.service, outer, main)
        } else {
            main
        }
    }

    /// The path's canary and its rule. As in ingress-nginx, one that has no pod gets no requests.
    fn canary_rule(
        &mut self,
        host: &str,
        path: &HTTPIngressPath,
        when: &Match,
        filters: &HostFilters,
    ) -> Option<(nginx::Canary, Rule)> {
        let (ingress, counterpart) = self.canary_of(host, path)?;
        let (mut backend, policy) = (self.resolve(&counterpart.backend), self.view.policy(&ingress.metadata));
        if backend.is_empty(self.view) {
            return None;
        }
        if policy.uses_cluster_ip {
            backend.use_cluster_ip(self.view);
        }
        let mut rule = behind(&self.frontend_rule(path_text(path), when, &backend, filters), backend.rule);
        if !is_acme_challenge(path_text(path)) {
            rule = AccessRules::from_policy(self.view, &ingress.metadata, &policy).protect(rule);
        }
        Some((policy.canary.clone(), rule))
    }

    /// nginx redirects `/docs` to `/docs/` if only the latter is a path.
    fn slash_redirect(&self, host: &str, when: &Match) -> Option<Rule> {
        let Some(PathMatch::Start(with_slash)) = &when.path else { return None };
        let without = with_slash.strip_suffix('/').filter(|without| !without.is_empty())?;
        let others = [
            ("Exact", without),
            ("Prefix", without),
            ("ImplementationSpecific", without),
            ("Prefix", with_slash),
        ];
        let is_served = |(path_type, path): (&str, &str)| {
            class::any(
                self.view,
                Index::IngressesByPath(typed_path_key(&self.namespace, host, path_type, path)),
            )
        };
        let to =
            Redirect { status: 301, path: Some(PathEdit::Whole(with_slash.clone())), ..Redirect::default() };
        let rule =
            Rule { when: on_path(PathMatch::Exact(without.into())), ..Rule::answering(Filter::Redirect(to)) };
        (!others.into_iter().any(is_served)).then_some(rule)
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
    fn frontend_rule(&self, text: &str, when: &Match, backend: &Backend, filters: &HostFilters) -> Rule {
        let rule = match &when.path {
            _ if is_acme_challenge(text) => Rule::default(),
            Some(PathMatch::StartAnyCase(..)) => Rule::answering(Filter::Unusable(Unusable::Blocked)),
            Some(PathMatch::Pattern(pattern, _)) => {
                // nginx does not rewrite a path to itself, which is why `/` with a target of `/` changes nothing.
                let target = self.policy.rewrite_target.as_deref().filter(|target| *target != text);
                filters.path_rule("/", target.map(|target| (pattern.as_str(), target)), backend)
            }
            _ => filters.path_rule(text, None, backend),
        };
        Rule { when: when.clone(), ..rule }
    }

    fn resolve(&mut self, backend: &IngressBackend) -> Backend<'a> {
        self.report(Backend::resolve(self.view, &self.namespace, backend))
    }

    /// Records why a back end could not be resolved, if so.
    fn report(&mut self, backend: Backend<'a>) -> Backend<'a> {
        match &backend.unresolved {
            Some(Unresolved::Pending) => self.out.is_pending = true,
            Some(Unresolved::Missing(why)) => {
                self.out.warnings.insert(("BackendMissing", why.clone()));
            }
            None => {}
        }
        backend
    }
}

fn path_text(path: &HTTPIngressPath) -> &str {
    path.path.as_deref().filter(|text| !text.is_empty()).unwrap_or("/")
}

fn on_path(path: PathMatch) -> Match {
    Match { path: Some(path), ..Match::default() }
}
