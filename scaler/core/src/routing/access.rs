//! Access rules and certificates: the parts of a route that need Secrets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::nginx::{self, Policy, SupportLevel};
use tidegate_api::{Key, Source};
use tidegate_proto::{Certificate, Filter, ForwardAuth, Listener, RateLimit, Route, Rule, Unusable};

use super::blocked::ROUTE_BLOCKED;
use crate::engine::View;
use crate::object::conditions::ConditionState;

/// The filters that enforce an object's access rules.
#[derive(Clone, Default)]
pub(crate) struct AccessRules {
    /// The checks that need no credentials: source ranges and rate limits.
    pub by_address: Vec<Filter>,
    /// The checks of credentials: basic and forward authentication.
    pub by_identity: Vec<Filter>,
    /// Why the route is blocked although its annotations are valid, as when a Secret is missing.
    pub fault: Option<String>,
}

impl AccessRules {
    /// Compiles parsed annotations. If a rule cannot be enforced, the result blocks every request.
    pub fn from_policy(view: &View, meta: &ObjectMeta, policy: &Policy) -> Self {
        let blocking =
            |fault| Self { by_address: vec![Filter::Unusable(Unusable::Blocked)], fault, ..Self::default() };
        if policy.is_blocked() {
            return blocking(None);
        }
        let (access, key, mut access_rules) = (&policy.access, Key::from_meta(meta), Self::default());
        if access.sources != Default::default() {
            access_rules.by_address.push(Filter::Sources(access.sources.clone()));
        }
        for &(count, period) in access.rates.iter().filter(|(count, _)| *count > 0) {
            access_rules.by_address.push(Filter::RateLimit(RateLimit {
                zone: format!("{}/{}", meta.uid.as_deref().unwrap_or_default(), period.as_secs()),
                interval: period / count,
                burst: count.saturating_mul(access.burst_multiplier),
                exempt: access.unlimited.clone(),
            }));
        }
        if let Some(secret) = &access.secret {
            let source = Source::Secret(Key::new(key.namespace, secret.rsplit('/').next().unwrap_or(secret)));
            match view.secret_data(&source).map(|data| data.passwords(&source, access.secret_is_map)) {
                Some(Ok(users)) => {
                    access_rules.by_identity.push(Filter::PasswordFile { realm: access.realm.clone(), users })
                }
                Some(Err(why)) => return blocking(Some(format!("The route is blocked: {source} {why}."))),
                None => return blocking(None),
            }
        }
        if !access.forward.url.is_empty() {
            let may_be_local = view.internal_service().is_none();
            access_rules
                .by_identity
                .push(Filter::ForwardAuth(ForwardAuth { may_be_local, ..access.forward.clone() }));
        }
        access_rules
    }

    /// Compiles the access rules in an object's annotations.
    pub fn from_annotations(view: &View, meta: &ObjectMeta) -> Self {
        if nginx::has_annotations(meta) {
            Self::from_policy(view, meta, &view.policy(meta))
        } else {
            Self::default()
        }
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
        let [by_address, by_identity] = [&self.by_address, &self.by_identity]
            .map(|checks| checks.iter().filter(|check| !rule.filters.contains(check)).cloned().collect());
        // The rule's own address checks are grouped with its redirects, which keeps them in their order.
        let (anonymous, others) = rule.filters.into_iter().partition(|filter| {
            use Filter::{Cors, RateLimit, Redirect, RequireHttps, Sources, Unusable};
            matches!(filter, Unusable(_) | Sources(_) | RateLimit(_) | RequireHttps | Redirect(_) | Cors(_))
        });
        let filters: [Vec<Filter>; 4] = [by_address, anonymous, by_identity, others];
        rule.filters = filters.into_iter().flatten().collect();
        rule
    }
}

/// The `AccessReady` condition of a Knative Service, if its access rules block it.
pub(crate) fn blocked_condition(view: &View, meta: &ObjectMeta) -> Option<ConditionState> {
    let policy = Policy::from_meta(meta);
    let blocking = policy.remarks.iter().find(|remark| remark.standing == SupportLevel::Blocks);
    let message = blocking.and_then(|remark| Some(format!("{} {}.", remark.annotation, remark.problem()?)));
    Some(ConditionState::failed(
        ROUTE_BLOCKED,
        message.or_else(|| AccessRules::from_policy(view, meta, &policy).fault)?,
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
