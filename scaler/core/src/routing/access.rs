//! Access rules, Plugins and certificates: the parts of a route that need Secrets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::Source;
use tidegate_api::nginx::{self, Access, Policy, SupportLevel};
use tidegate_proto::{Certificate, Filter, Listener, Phase, Route, Rule, Unusable};

use super::blocked::ROUTE_BLOCKED;
use super::{nginx_access, plugins};
use crate::engine::View;
use crate::object::conditions::ConditionState;

/// cert-manager serves its HTTP-01 challenges under this path, from a route of its own or from the app's Ingress.
pub(crate) const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

/// The filters that enforce an object's access rules, with those of the Plugins that it names.
#[derive(Clone, Default)]
pub(crate) struct AccessRules {
    /// The checks that need no credentials: source ranges and rate limits. Then come the Plugins that are listed
    /// before the first one that authenticates.
    pub by_address: Vec<Filter>,
    /// The checks of credentials: basic and forward authentication. Then come the rest of the Plugins.
    pub by_identity: Vec<Filter>,
    /// Why the route is blocked although its nginx annotations are valid, as when a Secret is missing.
    pub fault: Option<String>,
}

impl AccessRules {
    /// Compiles parsed annotations. If a rule cannot be enforced, the result blocks every request.
    pub fn from_policy(view: &View, meta: &ObjectMeta, policy: &Policy) -> Self {
        if policy.is_blocked() {
            return Self::blocking(None);
        }
        Self::from_access(view, meta, &policy.access)
    }

    /// The same for the access rules of a policy that is not blocked.
    pub fn from_access(view: &View, meta: &ObjectMeta, access: &Access) -> Self {
        match nginx_access::filters(view, meta, access) {
            Ok([by_address, by_identity]) => {
                Self { by_address, by_identity, fault: None }.with_plugins(view, meta)
            }
            Err(fault) => Self::blocking(fault),
        }
    }

    /// Compiles only the Plugins that an object names.
    pub fn from_plugins(view: &View, meta: &ObjectMeta) -> Self {
        Self::default().with_plugins(view, meta)
    }

    fn with_plugins(mut self, view: &View, meta: &ObjectMeta) -> Self {
        match plugins::annotated(view, meta) {
            Ok(mut filters) => {
                let first_authentication = filters.iter().position(is_authenticating_plugin);
                self.by_identity.extend(filters.drain(first_authentication.unwrap_or(filters.len())..));
                self.by_address.extend(filters);
                self
            }
            Err(fault) => Self::blocking(fault),
        }
    }

    pub fn blocking(fault: Option<String>) -> Self {
        Self { by_address: vec![Filter::Unusable(Unusable::Blocked)], fault, ..Self::default() }
    }

    /// Compiles the access rules in the annotations of an object that is no Ingress.
    pub fn from_annotations(view: &View, meta: &ObjectMeta) -> Self {
        if !nginx::has_annotations(meta) {
            return Self::from_plugins(view, meta);
        }
        let policy = view.policy(meta);
        if policy.needs_ingress() { Self::blocking(None) } else { Self::from_policy(view, meta, &policy) }
    }

    pub fn is_empty(&self) -> bool {
        self.by_address.is_empty() && self.by_identity.is_empty()
    }

    /// Adds the filters that `rule` does not have yet. Redirects and CORS preflights carry no credentials, so they
    /// run after the address checks and before authentication.
    pub fn protect(&self, mut rule: Rule) -> Rule {
        if self.is_empty() {
            return rule;
        }
        if !rule.branches.is_empty() {
            let branches = rule.branches.into_iter().map(|(weight, branch)| (weight, self.protect(branch)));
            return Rule { branches: branches.collect(), ..rule };
        }
        // A Plugin is added even if the rule has it, to keep the order of this object's list. The `plugins` module
        // drops the later copy.
        let is_needed =
            |filter: &&Filter| plugins::plugin_key(filter).is_some() || !rule.filters.contains(filter);
        let [by_address, by_identity] = [&self.by_address, &self.by_identity]
            .map(|filters| filters.iter().filter(is_needed).cloned().collect());
        // What the rule lists after a Plugin that authenticates must stay behind that Plugin.
        let movable = match rule.filters.iter().position(is_authenticating_plugin) {
            _ if self.by_identity.is_empty() => 0,
            first_authentication => first_authentication.unwrap_or(rule.filters.len()),
        };
        let fixed = rule.filters.split_off(movable);
        // The rule's own address checks are grouped with its redirects, which keeps them in their order.
        let (anonymous, others) =
            rule.filters.into_iter().partition(|filter| filter.phase() < Phase::Authentication);
        let filters: [Vec<Filter>; 5] = [by_address, anonymous, by_identity, others, fixed];
        rule.filters = filters.into_iter().flatten().collect();
        rule
    }
}

fn is_authenticating_plugin(filter: &Filter) -> bool {
    matches!(filter, Filter::Plugin(spec) if spec.phase == Phase::Authentication)
}

/// Whether this is the path of an ACME challenge. No certificate could be issued if access rules applied to those.
pub(crate) fn is_acme_challenge(path: &str) -> bool {
    path.strip_prefix(ACME_CHALLENGES).is_some_and(|token| !token.is_empty())
}

/// The `AccessReady` condition of a Knative Service, if its access rules or Plugins block it.
pub(crate) fn blocked_condition(view: &View, meta: &ObjectMeta) -> Option<ConditionState> {
    let remarks = nginx::review_access(meta);
    let blocking = remarks.iter().find(|remark| remark.standing == SupportLevel::Blocks);
    let message = blocking.and_then(|remark| Some(format!("{} {}.", remark.annotation, remark.problem()?)));
    Some(ConditionState::failed(
        ROUTE_BLOCKED,
        message.or_else(|| AccessRules::from_annotations(view, meta).fault)?,
    ))
}

/// Adds the certificate in `source` to the route, for these host names.
pub(crate) fn offer_certificate(
    view: &View,
    route: &mut Route,
    source: &Source,
    listener: Listener,
    names: Vec<String>,
) {
    if let Some(Ok(pem)) = view.secret_data(source).map(|data| data.shared_certificate(source)) {
        route.pems.insert(source.name(), pem);
    }
    route.certificates.push(Certificate { listener, names, source: source.name(), pem: None });
}

/// Why `source` holds no usable certificate. It is `None` if it holds one, or has not been fetched yet.
pub(crate) fn certificate_fault(view: &View, source: &Source) -> Option<String> {
    let why = view.secret_data(source)?.certificate().err()?;
    Some(format!(
        "{source} {why}. Meanwhile a gateway goes on with the last good certificate, if it has had one."
    ))
}
