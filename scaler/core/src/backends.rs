//! Resolves the back ends that Ingresses and Gateway API routes name.
//!
//! A back end resolves to a rule that matches every request. The caller then adds its own match and filters with
//! [`behind`].

use std::time::Duration;

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{Key, KubeService, Route, Service};
use tidegate_proto::{Filter, Forwarding, Rule, Unusable};

use crate::apps::{lookup, schedule};
use crate::engine::View;
use crate::knative::aliases::aliased;
use crate::knative::route_rules;
use crate::model::{external_pool_id, pool_id, port_pool_id};
use crate::object::conditions::HasStatus;
use crate::object::kube_service::{ports, protocol, target_port};
use crate::object::metadata::created;
use crate::routing::access::AccessRules;
use crate::routing::external_name;
use crate::routing::plugins::{has_model_router, short_sentence};
use crate::routing::tcp::TcpRemarks;

/// The group of Knative's Services and Routes.
pub(crate) const KNATIVE_GROUP: &str = "serving.knative.dev";

/// A host outside the cluster may be far away.
const EXTERNAL_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a new Knative Service may lack its Route. The whole of an Ingress waits for it, so this is short.
const ROUTE_CREATION_GRACE: Duration = Duration::from_secs(5);

/// Why a back end could not be resolved.
#[derive(Debug)]
pub(crate) enum Unresolved {
    /// The back end refers to an object that our watch has not delivered yet. The previous rule keeps serving.
    Pending,
    /// The back end does not exist or cannot be used. The message is for the route's owner.
    Missing(String),
}

/// Resolves a Knative Service or Route.
pub(crate) fn knative(view: &View, key: &Key) -> Result<Rule, Unresolved> {
    let missing =
        || no_route(view, key, format!("There is no Knative Service {key}. Create it, or correct the name."));
    route_rule(view, view.get::<Route>(key).ok_or_else(missing)?, None)
}

/// Resolves one port of a Kubernetes Service. If that Service is the alias of a Knative Route, the port is ignored
/// and the Route's rule is returned.
pub(crate) fn service<'s>(
    view: &View<'s>,
    key: &Key,
    port: Option<IntOrString>,
) -> Result<(Rule, Option<&'s ServicePort>), Unresolved> {
    let missing = |why: &str| Unresolved::Missing(format!("Service {key} {why}."));
    let Some(service) = view.get::<KubeService>(key) else {
        // Without a cluster, a Route has no Kubernetes Service.
        let route = view.get::<Route>(key).ok_or_else(|| {
            no_route(view, key, format!("Service {key} does not exist. Create it, or correct the name."))
        })?;
        return Ok((route_rule(view, route, None)?, None));
    };
    if let Some((route, tag)) = aliased(view, service) {
        return Ok((route_rule(view, route, tag)?, None));
    }
    let is_meant = |candidate: &&ServicePort| match &port {
        Some(IntOrString::Int(number)) => candidate.port == *number,
        Some(IntOrString::String(name)) => candidate.name.as_ref() == Some(name),
        None => false,
    };
    let listed = ports(service).find(is_meant);
    let no_port = || missing("has no such TCP port. Name one that it has");
    let Some(name) = external_name::name_of(service) else {
        return Ok((port_rule(view, service, listed.ok_or_else(no_port)?), listed));
    };
    // An ExternalName need not list its ports.
    let number = match (listed, port) {
        (Some(ServicePort { target_port: Some(IntOrString::Int(number @ 1..)), .. }), _) => *number,
        (Some(listed), _) => listed.port,
        (None, Some(IntOrString::Int(number))) => number,
        (None, _) => return Err(no_port()),
    };
    let rule = external_rule(view, key, &name, u16::try_from(number).map_err(|_| no_port())?)?;
    let forwarding =
        Forwarding { protocol: listed.and_then(protocol).or(rule.forwarding.protocol), ..rule.forwarding };
    Ok((AccessRules::from_annotations(view, &service.metadata).protect(Rule { forwarding, ..rule }), listed))
}

/// The rule for an ExternalName. If it stands for a Service of this cluster, that Service's own access rules run too.
fn external_rule(view: &View, key: &Key, name: &str, port: u16) -> Result<Rule, Unresolved> {
    let target =
        external_name::service_behind(view, name).and_then(|target| view.get::<KubeService>(&target));
    if let Some(target) = target.filter(|_| view.settings().network.external_backends.lists_name(name)) {
        // The gateway serves these itself, and wakes them.
        if let Some((route, tag)) = aliased(view, target) {
            return route_rule(view, route, tag);
        }
        let scaled_port = ports(target)
            .find(|listed| listed.port == i32::from(port) && ScaleTarget::annotated(target).is_some());
        if let Some(listed) = scaled_port {
            return Ok(port_rule(view, target, listed));
        }
    }
    external_name::addresses(view, name)
        .map_err(|why| Unresolved::Missing(format!("Service {key} {why}.")))?;
    let forwarding = Forwarding {
        port: Some(port),
        connect_timeout: Some(EXTERNAL_CONNECT_TIMEOUT),
        ..Forwarding::default()
    };
    let rule = Rule { forwarding, ..Rule::to(external_pool_id(key)) };
    Ok(match target {
        Some(target) => AccessRules::from_annotations(view, &target.metadata).protect(rule),
        None => rule,
    })
}

/// The rule for a port that the Service has, behind the Service's own access rules.
pub(crate) fn port_rule(view: &View, service: &KubeService, port: &ServicePort) -> Rule {
    AccessRules::from_annotations(view, &service.metadata).protect(unguarded(view, service, port))
}

/// The rule for a port without access rules. It leads to the virtual Revision if Tidegate scales the Service's
/// workload, and otherwise to the Service's endpoints.
fn unguarded(view: &View, service: &KubeService, port: &ServicePort) -> Rule {
    let key = Key::from_meta(&service.metadata);
    let plain = Rule {
        forwarding: Forwarding { protocol: protocol(port), ..Forwarding::default() },
        ..Rule::to(port_pool_id(&key, port))
    };
    let virtual_revision = scaled::virtual_revision(&key);
    let workload = view
        .workload(&virtual_revision)
        .filter(|workload| workload.scale.is_some() && ScaleTarget::current(service).is_some());
    let target_port = workload.and_then(|workload| target_port(port, workload));
    // Falling back to the endpoints keeps the Service reachable even if its `scale-target` is wrong.
    if target_port.is_none() {
        return plain;
    }
    let meta = &service.metadata;
    Rule {
        stop: schedule::is_stopped_now(view, meta).then(|| schedule::stop_reply(view, meta)),
        sleep: schedule::sleep_policy(view, meta),
        forwarding: Forwarding { port: target_port, ..plain.forwarding },
        ..Rule::to(pool_id(&virtual_revision))
    }
}

/// Adds what the annotations of the back end `key` say about TCP connections. If they are invalid, the rule is closed.
pub(crate) fn with_tcp_options(view: &View, key: &Key, mut rule: Rule, remarks: &mut TcpRemarks) -> Rule {
    let annotated = match view.get::<KubeService>(key) {
        Some(service) => match aliased(view, service) {
            Some((route, _)) => lookup::service_of(view, &route.metadata),
            None => Some(&service.metadata),
        },
        None => lookup::app(view, key),
    };
    match annotated.map(tidegate_api::tcp::options).transpose() {
        Ok(options) => rule.forwarding.tcp = options.unwrap_or_default(),
        Err(findings) => {
            let describe = |finding| {
                format!("TCP connections to Service {key} are refused: {}", short_sentence(finding))
            };
            remarks.closed.extend(findings.errors.iter().map(describe));
            rule.filters = vec![Filter::Unusable(Unusable::Blocked)];
        }
    }
    rule
}

fn route_rule(view: &View, route: &Route, tag: Option<&str>) -> Result<Rule, Unresolved> {
    let rule = route_rules::default_rule(view, route, tag).ok_or(Unresolved::Pending)?;
    rule.ok_or_else(|| no_revision(view, &Key::from_meta(&route.metadata)))
}

/// Why `key` has no Route. That is `not_found`, unless a Knative Service of that name has yet to get one.
fn no_route(view: &View, key: &Key, not_found: String) -> Unresolved {
    let Some(service) = view.get::<Service>(key) else { return absent(view, not_found) };
    let has_failed = service.readiness().is_some_and(|ready| ready.is_failed());
    if has_failed || view.has_elapsed(created(&service.metadata), ROUTE_CREATION_GRACE) {
        no_revision(view, key)
    } else {
        Unresolved::Pending
    }
}

fn no_revision(view: &View, key: &Key) -> Unresolved {
    absent(view, format!("Knative Service {key} has no Revision to serve from yet. Its status says why."))
}

fn absent(view: &View, why: String) -> Unresolved {
    if view.is_partial() { Unresolved::Pending } else { Unresolved::Missing(why) }
}

/// Combines the match and filters of `outer` with the destination of `backend`. The filters of `outer` run first, and
/// its forwarding options win.
pub(crate) fn behind(outer: &Rule, mut backend: Rule) -> Rule {
    if has_model_router(&outer.filters) {
        backend = as_placeholder(backend);
    }
    // Helm charts often put the same annotations on an Ingress and on its Service. Each check should run once.
    backend.filters.retain(|filter| !(filter.is_access_rule() && outer.filters.contains(filter)));
    let (own, its) = (&outer.forwarding, backend.forwarding);
    let forwarding = Forwarding {
        port: its.port,
        protocol: own.protocol.or(its.protocol),
        tls: own.tls.clone().or(its.tls),
        connect_timeout: own.connect_timeout.or(its.connect_timeout),
        tcp: its.tcp,
        ..own.clone()
    };
    Rule {
        when: outer.when.clone(),
        filters: [outer.filters.clone(), backend.filters].concat(),
        forwarding,
        ..backend
    }
}

/// Adds a branch to `main` for each public tag of the Knative Service behind the back end `key`, if that is one.
pub(crate) fn with_tags(view: &View, key: &Key, outer: &Rule, main: Rule) -> Rule {
    let route = match view.get::<KubeService>(key) {
        Some(service) => aliased(view, service).filter(|(_, tag)| tag.is_none()).map(|(route, _)| route),
        None => view.get::<Route>(key).map(|route| &**route),
    };
    let tagged = route.map(|route| route_rules::tag_branches(view, route)).unwrap_or_default();
    if tagged.is_empty() {
        return main;
    }
    let branches = [(1, main)].into_iter().chain(tagged.into_iter().map(|rule| (0, behind(outer, rule))));
    Rule { when: outer.when.clone(), branches: branches.collect(), ..Rule::default() }
}

/// Keeps only the plugins of a back end that a model router takes every request away from. An Ingress has to name some
/// back end, and stopping that one must not stop the other models.
pub(crate) fn as_placeholder(backend: Rule) -> Rule {
    Rule { filters: backend.filters, tag: backend.tag, ..Rule::default() }
}

/// A rule that splits requests between `branches` by weight, or `None` if every weight is zero.
pub(crate) fn weighted(mut branches: Vec<(u32, Rule)>) -> Option<Rule> {
    branches.retain(|(weight, _)| *weight > 0);
    let first = &branches.first()?.1;
    Some(if branches.len() == 1 {
        first.clone()
    } else {
        Rule { when: first.when.clone(), branches, ..Rule::default() }
    })
}
