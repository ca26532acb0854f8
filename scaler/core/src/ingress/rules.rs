//! The paths of an Ingress, and its annotations, as rules.

use k8s_openapi::api::networking::v1::{HTTPIngressPath, IngressBackend};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::nginx::{self, Policy};
use tidegate_api::{Ingress, Key};
use tidegate_proto::{Affinity, Filter, Match, PathEdit, PathMatch, Redirect, Rule, StickyCookie, Unusable};

use super::{Compiled, canary, default_backend, host_of, rules, tls};
use crate::access::Guards;
use crate::backends::{self, KNATIVE_GROUP, Unresolved, behind};
use crate::claims;
use crate::view::View;

/// cert-manager routes a token under this path, in an Ingress of its own or in the app's.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

pub(super) struct Compiler<'a> {
    view: &'a View<'a>,
    ingress: &'a Ingress,
    policy: &'a Policy,
    namespace: String,
    guards: Guards,
    out: Compiled,
}

impl<'a> Compiler<'a> {
    pub fn new(view: &'a View<'a>, ingress: &'a Ingress, policy: &'a Policy, mut out: Compiled) -> Self {
        let guards = Guards::of(view, &ingress.metadata, policy);
        out.warnings.extend(guards.fault.clone().map(|why| ("RouteBlocked", why)));
        Self { view, ingress, policy, namespace: Key::of(&ingress.metadata).namespace, guards, out }
    }

    pub fn finish(self) -> Compiled {
        self.out
    }

    pub fn rules(&mut self, host: &str) -> Vec<Rule> {
        let neighbours = super::at(self.view, Key::new(&self.namespace, claims::name(host)));
        let (canaries, mains): (Vec<_>, Vec<_>) = neighbours
            .into_iter()
            .map(|it| (&**it, Policy::of(&it.metadata)))
            .partition(|(_, policy)| policy.canary.enabled);
        if self.policy.canary.enabled {
            self.review_canary(host, mains.iter().map(|(main, _)| *main));
            return Vec::new();
        }
        let has_tls =
            mains.iter().any(|(main, _)| is_certified(main, host)) || is_certified(self.ingress, host);
        let https = self.policy.force_ssl_redirect || self.policy.ssl_redirect && has_tls;

        let mut rules = Vec::new();
        for path in paths(self.ingress, host) {
            let (backend, outer) = (self.backend(&path.backend), self.outer(path, https));
            let twin = canaries.iter().find_map(|(canary, policy)| {
                Some((paths(canary, host).find(|it| is_same(it, path))?, policy))
            });
            let main = behind(&outer, backend);
            match twin {
                Some((twin, policy)) => {
                    rules.extend(canary::rules(
                        &policy.canary,
                        main,
                        behind(&outer, self.backend(&twin.backend)),
                    ));
                }
                None => rules.push(main),
            }
        }
        if let Some(backend) = default_backend(self.ingress) {
            let outer = Rule {
                filters: self.filters(https, "/"),
                forwarding: self.policy.forwarding.clone(),
                ..Rule::default()
            };
            rules.push(behind(&outer, self.backend(backend)));
        }
        if let Some(root) = &self.policy.app_root {
            let when = Match { path: Some(PathMatch::Exact("/".into())), ..Match::default() };
            rules.insert(0, Rule { when, ..Rule::answering(redirect(root, 302)) });
        }
        rules
    }

    /// A canary has no rules of its own: the Ingress that it shadows serves it.
    fn review_canary<'i>(&mut self, host: &str, mains: impl Iterator<Item = &'i Ingress> + Clone) {
        for path in paths(self.ingress, host) {
            self.backend(&path.backend);
            if !mains.clone().flat_map(|main| paths(main, host)).any(|it| is_same(it, path)) {
                let path = path.path.as_deref().unwrap_or_default();
                let message = format!(
                    "No other Ingress in this namespace serves {host}{path}, so the canary gets nothing."
                );
                self.out.warnings.insert(("CanaryAlone", message));
            }
        }
    }

    /// All of a path's rule but its back end.
    fn outer(&mut self, path: &HTTPIngressPath, https: bool) -> Rule {
        let text = path.path.as_deref().filter(|text| !text.is_empty()).unwrap_or("/");
        let on = |path, filters| Rule {
            when: Match { path: Some(path), ..Match::default() },
            filters,
            ..Rule::default()
        };
        if text.strip_prefix(ACME_CHALLENGES).is_some_and(|token| !token.is_empty()) {
            return on(PathMatch::Exact(text.into()), Vec::new());
        }
        let is_pattern = self.policy.use_regex || self.policy.rewrite_target.is_some();
        let pattern = format!("(?i)^(?:{})", if is_pattern { text.into() } else { regex::escape(text) });
        if let Err(expected) = nginx::pattern(&pattern) {
            self.out
                .warnings
                .insert(("RouteBlocked", format!("The path {text:?} is blocked: use {expected}.")));
            // Or else its requests would go to a shorter path, which may be less well guarded.
            let literal = text.split(|it: char| "\\.+*?()|[]{}^$".contains(it)).next().unwrap_or("/");
            let blocked = PathMatch::Pattern(format!("(?i)^{}", regex::escape(literal)), text.len());
            return on(blocked, vec![Filter::Unusable(Unusable::Blocked)]);
        }
        let matched = match path.path_type.as_str() {
            _ if is_pattern => PathMatch::Pattern(pattern.clone(), text.len()),
            "Exact" => PathMatch::Exact(text.into()),
            "Prefix" => PathMatch::Prefix(text.into()),
            _ => PathMatch::Start(text.into()),
        };
        let mut filters = self.filters(https, if is_pattern { "/" } else { text });
        // nginx does not rewrite a path to itself, which is why `/` with a target of `/` changes nothing.
        let target = self.policy.rewrite_target.clone().filter(|target| target != text);
        filters.extend(target.map(|target| Filter::RewritePath(PathEdit::Pattern(pattern, target))));
        Rule { forwarding: self.policy.forwarding.clone(), ..on(matched, filters) }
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

        let mut filters = Vec::from_iter(https.then_some(Filter::RequireHttps));
        filters.extend(self.guards.by_address.iter().cloned().chain(moved));
        filters.extend(cors.0.then(|| Filter::Cors(cors.1.clone())));
        filters.extend((self.policy.body_limit > 0).then_some(Filter::BodyLimit(self.policy.body_limit)));
        filters.extend(self.guards.by_identity.iter().cloned().chain(affinity.map(Filter::Affinity)));
        filters.extend(self.policy.upstream_host.clone().map(Filter::RewriteHost));
        filters
    }

    fn backend(&mut self, backend: &IngressBackend) -> Rule {
        let key = |name: &str| Key::new(&self.namespace, name);
        let resolved = match (&backend.service, &backend.resource) {
            (Some(service), _) => {
                let port = service
                    .port
                    .clone()
                    .and_then(|it| it.number.map(IntOrString::Int).or(it.name.map(IntOrString::String)));
                backends::service(self.view, &key(&service.name), port).map(|(rule, _)| rule)
            }
            (_, Some(it))
                if it.api_group.as_deref() == Some(KNATIVE_GROUP)
                    && matches!(&*it.kind, "Service" | "Route") =>
            {
                backends::knative(self.view, &key(&it.name))
            }
            _ => Err(Unresolved::Missing("A resource back end must be a Knative Service or Route.".into())),
        };
        resolved.unwrap_or_else(|unresolved| {
            match unresolved {
                Unresolved::Pending => self.out.is_pending = true,
                Unresolved::Missing(why) => _ = self.out.warnings.insert(("BackendMissing", why)),
            }
            Rule::answering(Filter::Unusable(Unusable::NoBackend))
        })
    }
}

fn paths<'i>(ingress: &'i Ingress, host: &str) -> impl Iterator<Item = &'i HTTPIngressPath> {
    rules(ingress)
        .filter(move |rule| host_of(rule) == host)
        .flat_map(|rule| &rule.http)
        .flat_map(|http| &http.paths)
}

fn is_same(one: &HTTPIngressPath, other: &HTTPIngressPath) -> bool {
    (&one.path, &one.path_type) == (&other.path, &other.path_type)
}

fn is_certified(ingress: &Ingress, host: &str) -> bool {
    let covers = |name: &String| {
        name == host
            || name.strip_prefix('*').is_some_and(|it| host.find('.').map(|at| &host[at..]) == Some(it))
    };
    tls(ingress)
        .any(|entry| entry.hosts.as_ref().map_or(host != super::ANY_HOST, |names| names.iter().any(covers)))
}

fn redirect(location: &str, status: u16) -> Filter {
    Filter::Redirect(Redirect { status, location: Some(location.into()), ..Redirect::default() })
}
