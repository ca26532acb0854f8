//! BackendTLSPolicies: the TLS settings that they give connections to a Service, and their status.

use std::collections::BTreeSet;

use serde::Deserialize;
use tidegate_api::Key;
use tidegate_api::gateway::{
    AncestorStatus, AnyRoute, BackendTlsPolicy, CONTROLLER, GROUP, GrpcMatch, HttpMatch, ObjectRef,
    PolicyStatus, SubjectAltName, TcpMatch, TlsMatch,
};
use tidegate_proto::{self as proto, BackendTls, Trust};

use super::conditions::{ACCEPTED, RESOLVED_REFS};
use super::matching::Matching;
use super::parent::Parent;
use super::tls;
use crate::engine::{Index, Stored, View};
use crate::model::Action;
use crate::object::conditions::{ConditionState, standard};
use crate::object::metadata::{age_order, is_alive};

/// Gateway API allows a policy's status this many ancestors.
const MAX_ANCESTORS: usize = 16;

/// The TLS settings for a port of a Service. It is `None` if no policy applies, and `Some(None)` if the policy that
/// applies is invalid, in which case the port must not be reached in cleartext either.
pub(super) fn for_port(view: &View, service: &Key, port: Option<&str>) -> Option<Option<BackendTls>> {
    let policy = port
        .and_then(|_| effective_policy(view, service, port))
        .or_else(|| effective_policy(view, service, None))?;
    Some(check(policy).ok().zip(trust(view, policy).ok()).map(|(subject_alt_names, trust)| {
        let mut tls = BackendTls::new(&policy.spec.validation.hostname, trust);
        tls.client.subject_alt_names = subject_alt_names;
        tls
    }))
}

pub(crate) fn reconcile(view: &View, key: &Key) -> Option<Action> {
    let policy = view.get::<BackendTlsPolicy>(key).filter(|policy| is_alive(&policy.metadata))?;
    let services =
        || services(policy).map(|target| (target.key(&key.namespace), target.section_name.as_deref()));
    let gateways: BTreeSet<_> = services()
        .flat_map(|(service, _)| {
            [
                gateways_using::<HttpMatch>(view, &service),
                gateways_using::<GrpcMatch>(view, &service),
                gateways_using::<TcpMatch>(view, &service),
                gateways_using::<TlsMatch>(view, &service),
            ]
        })
        .flatten()
        .collect();

    let old = policy.status.clone().unwrap_or_default().ancestors;
    let (ours, mut ancestors): (Vec<_>, Vec<_>) =
        old.iter().cloned().partition(|ancestor| ancestor.controller_name == CONTROLLER);
    for gateway in gateways.into_iter().take(MAX_ANCESTORS.saturating_sub(ancestors.len())) {
        let resolved = trust(view, policy).err().unwrap_or_else(ConditionState::ok);
        let other = services()
            .filter_map(|(service, port)| effective_policy(view, &service, port))
            .find(|other| other.metadata != policy.metadata);
        let accepted = match (check(policy), other) {
            _ if resolved.is_pending() => return None,
            (Err(refusal), _) => refusal,
            (_, Some(other)) => ConditionState::failed(
                "Conflicted",
                format!("{} is older, and has the same target.", Key::from_meta(&other.metadata)),
            ),
            _ if resolved.is_failed() => ConditionState::failed("NoValidCACertificate", &resolved.message),
            _ => ConditionState::ok(),
        };
        let (group, kind) = (Some(GROUP.into()), Some("Gateway".into()));
        let ancestor_ref = ObjectRef {
            group,
            kind,
            namespace: Some(gateway.namespace),
            name: gateway.name,
            ..ObjectRef::default()
        };
        let before = ours
            .iter()
            .find(|ancestor| ancestor.ancestor_ref == ancestor_ref)
            .map_or(&[][..], |ancestor| &ancestor.conditions);
        let conditions =
            standard([(ACCEPTED, accepted), (RESOLVED_REFS, resolved)], before, &policy.metadata, view.now);
        ancestors.push(AncestorStatus { ancestor_ref, controller_name: CONTROLLER.into(), conditions });
    }
    let is_settled = ancestors.len() == old.len() && ancestors.iter().all(|ancestor| old.contains(ancestor));
    let updated =
        || BackendTlsPolicy { status: Some(PolicyStatus { ancestors }), ..BackendTlsPolicy::clone(policy) };
    (!is_settled).then(|| Action::UpdateStatus(updated().into()))
}

/// The oldest policy that targets exactly this port or, if `port` is `None`, the Service as a whole.
fn effective_policy<'s>(view: &View<'s>, service: &Key, port: Option<&str>) -> Option<&'s BackendTlsPolicy> {
    let policies = view
        .by_index::<BackendTlsPolicy>(Index::TlsPoliciesByService(service.clone()))
        .into_iter()
        .map(|policy| &**policy);
    let naming = policies.filter(|policy| {
        services(policy).any(|target| target.name == service.name && target.section_name.as_deref() == port)
    });
    naming.min_by_key(|policy| age_order(&policy.metadata))
}

fn services(policy: &BackendTlsPolicy) -> impl Iterator<Item = &ObjectRef> {
    policy.spec.target_refs.iter().filter(|target| target.group_and_kind("", "Service") == ("", "Service"))
}

/// Our Gateways whose routes of one kind lead to the Service.
fn gateways_using<M: Matching>(view: &View, service: &Key) -> Vec<Key>
where
    AnyRoute<M>: Stored,
{
    let routes = view.by_index::<AnyRoute<M>>(Index::RoutesByBackend(AnyRoute::<M>::KIND, service.clone()));
    let parents = routes.into_iter().flat_map(|route| {
        let namespace = Key::from_meta(&route.metadata).namespace;
        route.spec.parent_refs.iter().filter_map(move |reference| Parent::find(view, &namespace, reference))
    });
    parents.map(|parent| Key::from_meta(&parent.gateway.metadata)).collect()
}

/// Returns the policy's `subjectAltNames`. The error is its `Accepted` condition.
fn check(policy: &BackendTlsPolicy) -> Result<Vec<proto::SubjectAltName>, ConditionState> {
    let (validation, invalid) =
        (&policy.spec.validation, |message| ConditionState::failed("Invalid", message));
    if !policy.spec.options.is_empty() || validation.hostname.is_empty() {
        return Err(invalid("It needs a hostname, and Tidegate has no options. Give one, and remove them."));
    }
    let compile = |given| {
        let SubjectAltName { type_, hostname, uri, .. } = SubjectAltName::deserialize(given).ok()?;
        match type_.as_str() {
            "Hostname" => hostname.map(proto::SubjectAltName::Dns),
            "URI" => uri.map(proto::SubjectAltName::Uri),
            _ => None,
        }
    };
    let names: Option<_> = validation.subject_alt_names.iter().map(compile).collect();
    names.ok_or_else(|| invalid("One of its subjectAltNames is not valid. Use the type Hostname with a hostname, or URI with a uri."))
}

/// The certificate authorities that a policy trusts. The error is its `ResolvedRefs` condition, which is Unknown
/// while a ConfigMap or Secret is still being fetched.
fn trust(view: &View, policy: &BackendTlsPolicy) -> Result<Trust, ConditionState> {
    let (validation, namespace) = (&policy.spec.validation, Key::from_meta(&policy.metadata).namespace);
    if validation.ca_certificate_refs.is_empty()
        && validation.well_known_ca_certificates.as_deref() == Some("System")
    {
        return Ok(Trust::System);
    }
    let read = |reference: &ObjectRef| {
        tls::authorities(
            view,
            &tls::source_of(reference, Key::new(&namespace, &reference.name), "InvalidKind")?,
        )
    };
    // Every reference is read before the first error is returned, so that the back end fetches them all at once.
    let all: Vec<_> = validation.ca_certificate_refs.iter().map(read).collect();
    let bundles = all.into_iter().collect::<Result<Vec<_>, _>>()?;
    if bundles.is_empty() { Err(tls::no_authority()) } else { Ok(Trust::Bundles(bundles)) }
}
