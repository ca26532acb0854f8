//! The rules of a route, with their back ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};
use tidegate_api::gateway::{MirrorFilter, ObjectRef, RouteRule};
use tidegate_api::{Key, Kind, KubeService, plugins as api};
use tidegate_proto::{Filter, Forwarding, Match, Mirror, Protocol, Rule, SharedText, Unusable};

use super::filters::References;
use super::matching::Matching;
use super::reference_grants::check_reference;
use super::{backend_tls, filters, session_persistence};
use crate::backends::{self, KNATIVE_GROUP, Unresolved, behind, weighted};
use crate::engine::View;
use crate::knative::aliases::aliased;
use crate::object::conditions::ConditionState;
use crate::routing::access::AccessRules;
use crate::routing::size_limit::SizeLimit;
use crate::routing::tcp::{self, TcpRemarks};
use crate::routing::{builtin, external_name, plugins};

/// How many unresolved references a condition lists, since its message may have at most 32 KiB.
const MAX_REPORTED: usize = 32;

pub(super) struct CompiledRules<'a> {
    view: &'a View<'a>,
    kind: Kind,
    namespace: String,
    /// The protocol that this kind of route forces on its back ends.
    protocol: Option<Protocol>,
    context: RuleContext<'a>,
    pub rules: Vec<Rule>,
    /// A back end refers to an object that has not been observed yet.
    pub is_pending: bool,
    /// The `ResolvedRefs` condition of each reference that could not be resolved.
    pub unresolved: Vec<ConditionState>,
    /// The index of each rule that cannot be served as written, with the cause and the fix.
    pub unsupported: Vec<(usize, String)>,
    /// The back ends of mirrors that get no copies, because their annotations have access rules.
    pub guarded_mirrors: BTreeSet<Key>,
    pub tcp_remarks: TcpRemarks,
}

/// The listener that a route's rules are compiled for.
#[derive(Clone, Copy)]
pub(super) struct RuleContext<'a> {
    /// The listener's host name, which tells it from others on the same port.
    pub section: Option<&'a str>,
    /// The access rules of the route, of its ListenerSet and of the Gateway.
    pub access_rules: &'a [AccessRules],
    /// Whether clients do their TLS handshake with the back end, so that the gateway must add none.
    pub passes_tls_through: bool,
    /// The certificate that the Gateway shows to back ends, if it names one.
    pub client_certificate: Option<&'a Result<SharedText, ConditionState>>,
    /// Whether the route lets the tag header choose among the tags of a Knative Service.
    pub routes_tags: bool,
    pub size_limit: &'a SizeLimit,
}

impl<'a> RuleContext<'a> {
    /// For finding the faults that a route has on every listener.
    pub fn anywhere(size_limit: &'a SizeLimit) -> Self {
        Self {
            section: None,
            access_rules: &[],
            passes_tls_through: false,
            client_certificate: None,
            routes_tags: false,
            size_limit,
        }
    }
}

impl<'a> CompiledRules<'a> {
    pub fn compile<M: Matching>(
        view: &'a View<'a>,
        kind: Kind,
        route: &Key,
        given: &[RouteRule<M>],
        context: RuleContext<'a>,
    ) -> Self {
        let RuleContext { section, access_rules, size_limit, .. } = context;
        let (namespace, section) = (route.namespace.clone(), section.map(String::from));
        let mut all = Self {
            view,
            kind,
            namespace,
            protocol: M::PROTOCOL,
            context,
            tcp_remarks: TcpRemarks::default(),
            rules: Vec::new(),
            is_pending: false,
            unresolved: Vec::new(),
            unsupported: Vec::new(),
            guarded_mirrors: BTreeSet::new(),
        };
        let (everything, no_rule) = ([M::default()], [RouteRule::default()]);
        for (at, rule) in if given.is_empty() { &no_rule } else { given }.iter().enumerate() {
            let mut fault = None;
            for given in if rule.matches.is_empty() { &everything[..] } else { &rule.matches } {
                match given.compile(size_limit) {
                    Ok(when) => {
                        let when = Match { section: section.clone(), ..when };
                        let compiled = size_limit.admit(&when, || {
                            // A rule with an unsupported filter answers with an error. Serving it without that filter
                            // is unsafe, because the filter may be what restricts access.
                            let compiled = all
                                .rule(rule, &format!("{kind}/{route}/{at}"), &when)
                                .unwrap_or_else(|why| {
                                    fault = Some(why);
                                    Rule { when: when.clone(), ..invalid() }
                                });
                            let mut compiled = access_rules
                                .iter()
                                .fold(compiled, |compiled, access_rules| access_rules.protect(compiled));
                            if !M::IS_HTTP {
                                tcp::adapt(view, &mut compiled, &mut all.tcp_remarks);
                            }
                            [compiled]
                        });
                        all.rules.extend(compiled);
                    }
                    Err(why) => {
                        fault = Some(why);
                        // Gateway API says to drop a rule whose match is invalid. If the route has access rules, its
                        // requests could then reach a rule that has none, so its paths are blocked instead.
                        let is_guarded = may_be_guarded(rule)
                            || access_rules.iter().any(|access_rules| !access_rules.is_empty());
                        if is_guarded || size_limit.is_exceeded() {
                            let path = Some(given.widest_path(is_guarded));
                            let when = Match { path, section: section.clone(), ..Match::default() };
                            all.rules.extend(
                                size_limit.admit(&when, || [Rule { when: when.clone(), ..invalid() }]),
                            );
                        }
                    }
                }
            }
            if let Some(why) = fault {
                all.unsupported.push((at, why));
            }
        }
        let closed =
            all.tcp_remarks.closed.iter().map(|why| ConditionState::failed("UnsupportedProtocol", why));
        all.unresolved.extend(closed);
        all
    }

    /// `ResolvedRefs`, which has the reason of the first fault and the message of each.
    pub fn resolved_refs(&self) -> ConditionState {
        let Some(first) = self.unresolved.first() else { return ConditionState::ok() };
        let mut seen = BTreeSet::new();
        let messages = self
            .unresolved
            .iter()
            .map(|fault| fault.message.as_str())
            .filter(|message| seen.insert(*message));
        ConditionState::failed(&first.reason, messages.take(MAX_REPORTED).collect::<Vec<_>>().join(" "))
    }

    /// `id` tells the rule from every other.
    fn rule<M: Matching>(&mut self, rule: &RouteRule<M>, id: &str, when: &Match) -> Result<Rule, String> {
        if let Some(field) = rule.http_field().filter(|_| !M::IS_HTTP) {
            return Err(format!("a {} has no {field}; remove that field", self.kind));
        }
        let session_persistence =
            rule.session_persistence.as_ref().map(|given| session_persistence::compile(given, id));
        let session_persistence = session_persistence.transpose()?.map(Arc::new);
        let outer = Rule {
            when: when.clone(),
            filters: filters::compile(&rule.filters, when, self)?,
            forwarding: Forwarding {
                protocol: M::PROTOCOL,
                session_persistence,
                ..filters::forwarding(rule)?
            },
            ..Rule::default()
        };
        let annotated =
            self.context.access_rules.iter().flat_map(|rules| [&rules.by_address, &rules.by_identity]);
        let is_routed_by_model =
            M::IS_HTTP && annotated.chain([&outer.filters]).any(|filters| plugins::has_model_router(filters));
        let mut branches = Vec::new();
        for backend in &rule.backend_refs {
            let mut own = outer.clone();
            own.filters.extend(filters::compile(&backend.filters, when, self)?);
            let mut resolved = self.backend(&backend.to);
            if !M::IS_HTTP {
                let key = backend.to.key(&self.namespace);
                resolved = resolved
                    .map(|rule| backends::with_tcp_options(self.view, &key, rule, &mut self.tcp_remarks));
            }
            let branch = match resolved {
                Some(rule) if is_routed_by_model => behind(&own, backends::as_placeholder(rule)),
                Some(rule) if self.context.routes_tags => {
                    backends::with_tags(self.view, &backend.to.key(&self.namespace), &own, behind(&own, rule))
                }
                resolved => behind(&own, resolved.unwrap_or_else(invalid)),
            };
            branches.push((backend.weight.unwrap_or(1), branch));
        }
        if branches.is_empty() && is_routed_by_model {
            return Ok(outer);
        }
        if branches.is_empty() && rule.filters.iter().any(|filter| filter.extension_ref.is_some()) {
            // A Plugin may answer. `invalid` counts as an access rule, and would be put in front of it.
            let error = builtin::filter(self.view, "direct-response", json!({"statusCode": 500}));
            return Ok(behind(&outer, Rule::answering(error)));
        }
        Ok(weighted(branches).unwrap_or_else(|| behind(&outer, invalid())))
    }

    /// Resolves a back end, or records why that failed.
    fn backend(&mut self, reference: &ObjectRef) -> Option<Rule> {
        match self.resolve(reference) {
            Ok(Ok(rule)) => return Some(rule),
            Ok(Err(Unresolved::Pending)) => self.is_pending = true,
            Ok(Err(Unresolved::Missing(why))) => {
                self.unresolved.push(ConditionState::failed("BackendNotFound", why))
            }
            Err(not_allowed) => self.unresolved.push(not_allowed),
        }
        None
    }

    /// The outer error says that the reference is not allowed, and the inner one that its target was not found.
    fn resolve(&self, reference: &ObjectRef) -> Result<Result<Rule, Unresolved>, ConditionState> {
        let (kind, key) = (reference.group_and_kind("", "Service"), reference.key(&self.namespace));
        if !matches!(kind, ("", "Service") | (KNATIVE_GROUP, "Service" | "Route")) {
            let message =
                format!("{} {key} cannot be a back end. Name a Kubernetes Service or a Knative one.", kind.1);
            return Err(ConditionState::failed("InvalidKind", message));
        }
        check_reference(self.view, self.kind, &self.namespace, kind, &key)?;
        if kind.0 == KNATIVE_GROUP {
            return Ok(backends::knative(self.view, &key));
        }
        let found =
            backends::service(self.view, &key, reference.port.map(|port| IntOrString::Int(port.into())));
        Ok(found.and_then(|(rule, port)| {
            // An ExternalName need not list the port, and its TLS policy must still apply.
            let is_external = self.view.get::<KubeService>(&key).is_some_and(|service| {
                external_name::name_of(service).is_some() && aliased(self.view, service).is_none()
            });
            let port_name = port.map(|port| port.name.as_deref()).or(is_external.then_some(None));
            let policy = port_name.filter(|_| !self.context.passes_tls_through);
            let Some(tls) = policy.and_then(|name| backend_tls::for_port(self.view, &key, name)) else {
                return Ok(rule);
            };
            match (tls, self.context.client_certificate.cloned().transpose()) {
                (_, Err(fault)) if fault.is_pending() => Err(Unresolved::Pending),
                (None, _) | (_, Err(_)) => Ok(invalid()),
                (Some(mut tls), Ok(certificate)) => {
                    tls.client.certificate = certificate;
                    Ok(Rule { forwarding: Forwarding { tls: Some(tls), ..rule.forwarding }, ..rule })
                }
            }
        }))
    }
}

impl References for CompiledRules<'_> {
    /// Copies go to the Revision with the largest share, through the back end's Plugins. They do not pass the access
    /// rules in nginx's annotations, so a back end that has any gets no copies.
    fn mirror(&mut self, mirror: &MirrorFilter) -> Option<Filter> {
        let rule = self.backend(&mirror.backend_ref)?;
        let (plugins, others): (Vec<_>, Vec<_>) =
            rule.filters.into_iter().partition(|filter| plugins::plugin_key(filter).is_some());
        if others.iter().any(Filter::is_access_rule) {
            self.guarded_mirrors.insert(mirror.backend_ref.key(&self.namespace));
            return None;
        }
        let pool = rule.split.iter().max_by_key(|target| target.weight)?.pool.clone();
        let forwarding =
            Forwarding { protocol: self.protocol.or(rule.forwarding.protocol), ..rule.forwarding };
        let filter = Filter::Mirror(Mirror { pool, forwarding, per_million: filters::per_million(mirror) });
        if plugins.is_empty() {
            return Some(filter);
        }
        let mut spec = tidegate_builtin::to_spec(&filter);
        for backend in Arc::make_mut(&mut spec).backends.values_mut() {
            backend.filters.clone_from(&plugins);
        }
        Some(Filter::Plugin(spec))
    }

    fn external_auth(&mut self, server: &ObjectRef, config: Value) -> Result<Filter, String> {
        if let Ok(Err(error)) = self
            .view
            .settings()
            .plugins
            .types
            .registry
            .get("forward-auth")
            .map(|type_| type_.validate(&config))
        {
            return Err(format!("an ExternalAuth filter is not valid: {}; {}", error.cause, error.fix));
        }
        let Some(rule) = self.backend(server) else { return Ok(Filter::Unusable(Unusable::Invalid)) };
        Ok(builtin::filter_with(self.view, "forward-auth", config, |mut spec| {
            spec.backends.insert("auth".into(), rule);
            spec
        }))
    }

    /// Gateway API forbids skipping an extension that cannot be resolved, so its requests get an error instead.
    fn extension(&mut self, reference: &Value) -> Result<Filter, String> {
        let name = api::extension_name(reference);
        if let Some(fault) = api::extension_fault(reference, "extensionRef") {
            let reason = if name.is_some() { "RefNotPermitted" } else { "InvalidKind" };
            self.unresolved.push(ConditionState::failed(reason, fault.sentence()));
            return Err(format!("an ExtensionRef filter cannot be resolved; {}", fault.fix));
        }
        let key = Key::new(&self.namespace, name.unwrap_or_default());
        match plugins::filter(self.view, &key).map_err(|fault| fault.describe(&key)) {
            Ok(filter) => Ok(filter),
            Err(None) => Ok(Filter::Unusable(Unusable::Blocked)),
            Err(Some(why)) => {
                self.unresolved
                    .push(ConditionState::failed("BackendNotFound", format!("extensionRef: {why}")));
                Ok(Filter::Unusable(Unusable::Invalid))
            }
        }
    }
}

/// Whether the rule or one of its back ends has an `ExternalAuth` filter, or an `ExtensionRef` that may be an access rule.
fn may_be_guarded<M: Default>(rule: &RouteRule<M>) -> bool {
    let of_backends = rule.backend_refs.iter().flat_map(|backend| &backend.filters);
    rule.filters
        .iter()
        .chain(of_backends)
        .any(|filter| filter.extension_ref.is_some() || filter.external_auth.is_some())
}

fn invalid() -> Rule {
    Rule::answering(Filter::Unusable(Unusable::Invalid))
}
