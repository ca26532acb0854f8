//! The rules of an HTTPRoute or a GRPCRoute, with their back ends.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::gateway::{MirrorFilter, ObjectRef, RouteRule};
use tidegate_api::{Key, Kind};
use tidegate_proto::{Filter, Forwarding, Match, Mirror, Rule, Unusable};

use super::matching::Matching;
use super::reference_grants::check_reference;
use super::{backend_tls, filters};
use crate::backends::{self, KNATIVE_GROUP, Unresolved, behind, weighted};
use crate::engine::View;
use crate::object::conditions::ConditionState;
use crate::routing::access::AccessRules;
use crate::routing::size_limit::SizeLimit;

/// How many unresolved references a condition lists, since its message may have at most 32 KiB.
const MAX_REPORTED: usize = 32;

pub(super) struct CompiledRules<'a> {
    view: &'a View<'a>,
    kind: Kind,
    namespace: String,
    pub rules: Vec<Rule>,
    /// A back end refers to an object that has not been observed yet.
    pub is_pending: bool,
    /// The `ResolvedRefs` condition of each reference that could not be resolved.
    unresolved: Vec<ConditionState>,
    /// A sentence for each rule that cannot be served as written.
    pub unsupported: Vec<String>,
    /// The back ends of mirrors that get no copies, because they have access rules.
    pub guarded_mirrors: BTreeSet<Key>,
}

/// The listener that a route's rules are compiled for.
#[derive(Clone, Copy)]
pub(super) struct RuleContext<'a> {
    /// The listener's host name, which tells it from others on the same port.
    pub section: Option<&'a str>,
    /// The access rules of the route and of the Gateway.
    pub access_rules: &'a [&'a AccessRules],
    pub size_limit: &'a SizeLimit,
}

impl<'a> CompiledRules<'a> {
    pub fn compile<M: Matching>(
        view: &'a View<'a>,
        kind: Kind,
        route: &Key,
        given: &[RouteRule<M>],
        context: RuleContext,
    ) -> Self {
        let RuleContext { section, access_rules, size_limit } = context;
        let (namespace, section) = (route.namespace.clone(), section.map(String::from));
        let mut all = Self {
            view,
            kind,
            namespace,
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
                            let compiled = all.rule(rule, &when).unwrap_or_else(|why| {
                                fault = Some(why);
                                Rule { when: when.clone(), ..invalid() }
                            });
                            [access_rules
                                .iter()
                                .fold(compiled, |compiled, access_rules| access_rules.protect(compiled))]
                        });
                        all.rules.extend(compiled);
                    }
                    Err(why) => {
                        fault = Some(why);
                        // Gateway API says to drop a rule whose match is invalid. If the route has access rules, its
                        // requests could then reach a rule that has none, so its paths are blocked instead.
                        let is_guarded = access_rules.iter().any(|access_rules| !access_rules.is_empty());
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
                all.unsupported.push(format!("Dropped Rule {at}: {why}."));
            }
        }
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

    fn rule<M: Matching>(&mut self, rule: &RouteRule<M>, when: &Match) -> Result<Rule, String> {
        let outer = Rule {
            when: when.clone(),
            filters: filters::compile(&rule.filters, when, |mirror| self.mirror::<M>(mirror))?,
            forwarding: Forwarding { protocol: M::PROTOCOL, ..filters::forwarding(rule)? },
            ..Rule::default()
        };
        let mut branches = Vec::new();
        for backend in &rule.backend_refs {
            let mut own = outer.clone();
            own.filters.extend(filters::compile(&backend.filters, when, |mirror| self.mirror::<M>(mirror))?);
            branches.push((
                backend.weight.unwrap_or(1),
                behind(&own, self.backend(&backend.to).unwrap_or_else(invalid)),
            ));
        }
        Ok(weighted(branches).unwrap_or_else(|| behind(&outer, invalid())))
    }

    /// Compiles a mirror filter. Copies go to the Revision with the largest share. They bypass access rules, so a
    /// back end that has any gets no copies.
    fn mirror<M: Matching>(&mut self, mirror: &MirrorFilter) -> Option<Filter> {
        let rule = self.backend(&mirror.backend_ref)?;
        if rule.filters.iter().any(Filter::is_access_rule) {
            self.guarded_mirrors.insert(mirror.backend_ref.key(&self.namespace));
            return None;
        }
        let pool = rule.split.iter().max_by_key(|target| target.weight)?.pool.clone();
        let forwarding = Forwarding { protocol: M::PROTOCOL.or(rule.forwarding.protocol), ..rule.forwarding };
        Some(Filter::Mirror(Mirror { pool, forwarding, per_million: filters::per_million(mirror) }))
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
        Ok(found.map(|(rule, port)| {
            match port.and_then(|port| backend_tls::for_port(self.view, &key, port.name.as_deref())) {
                None => rule,
                Some(None) => invalid(),
                Some(tls) => Rule { forwarding: Forwarding { tls, ..rule.forwarding }, ..rule },
            }
        }))
    }
}

fn invalid() -> Rule {
    Rule::answering(Filter::Unusable(Unusable::Invalid))
}
