//! What the gateway would do with a set of objects, for `tidegate check` and `tidegate migrate`. It runs the compilers
//! that a scaler runs, as if every class were Tidegate's.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tidegate_api::gateway::validate_schema;
use tidegate_api::{
    Finding, Ingress, Key, Kind, KubeService, Object, SecretData, Settings, Source, foreign, nginx, tcp,
};

use crate::engine::{Store, View};
use crate::existing::tcp_ports;
use crate::gateway_api::faults::{self, Faults};
use crate::indexer::{backend_keys, indexes_for};
use crate::ingress;
use crate::model::Action;
use crate::routing::access::AccessRules;
use crate::routing::blocked::{ROUTE_BLOCKED, warning_for};
use crate::routing::tcp::TcpRemarks;
use crate::routing::{acme, claims};

/// Something that the owner of an object should know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// How much it matters.
    pub impact: Impact,
    /// The place, the cause and the fix.
    pub finding: Finding,
}

/// How much a [`Problem`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Impact {
    /// An API server or the gateway refuses it, whatever else there is.
    Invalid,
    /// With these settings and objects, something would not be served, or not be protected.
    Unserved,
    /// It is served, though perhaps not as its owner expects.
    Differs,
    /// It names an object that is not in the set, which a cluster may have.
    Absent,
}

/// The problems of each object, in their order. The objects must have passed validation. `sources` are the Secrets and
/// ConfigMaps that are known; nothing is said about any other.
pub fn problems(
    objects: &[Object],
    settings: Settings,
    sources: BTreeMap<Source, SecretData>,
) -> Vec<Vec<Problem>> {
    let mut store = Store::new(indexes_for);
    store.is_partial = true;
    store.set_settings(Arc::new(settings));
    store.sources = sources.into_iter().map(|(source, data)| (source, Some(data))).collect();
    for object in objects {
        store.set(object.kind(), &object.key(), Some(object.clone()));
    }
    let of_object = |object| {
        claim_hosts(&mut store, object);
        let mut problems = compile(&View::new(&store, Timestamp::UNIX_EPOCH), object);
        problems.extend(with_impact(Impact::Unserved, foreign::unread_protections(object)));
        problems.extend(with_impact(Impact::Absent, absent_backends(&store, object)));
        problems
    };
    objects.iter().map(of_object).collect()
}

fn claim_hosts(store: &mut Store, object: &Object) {
    let (view, mut writes) = (View::new(store, Timestamp::UNIX_EPOCH), Vec::new());
    match object {
        Object::Ingress(object) => writes = ingress::compile(&view, object).claims,
        Object::DomainMapping(_) => {
            drop(claims::acquire(&view, &object.key().namespace, &object.key().name, &mut writes))
        }
        _ => {}
    }
    for write in writes {
        if let Action::Create(claim) = write {
            store.set(claim.kind(), &claim.key(), Some(claim));
        }
    }
}

fn compile(view: &View, object: &Object) -> Vec<Problem> {
    let Faults { invalid, unserved } = match object {
        Object::Ingress(object) => return compile_ingress(view, object),
        Object::Gateway(gateway) => faults::of_gateway(view, gateway),
        Object::HttpRoute(route) => faults::of_route(view, route),
        Object::GrpcRoute(route) => faults::of_route(view, route),
        Object::TcpRoute(route) => faults::of_route(view, route),
        Object::TlsRoute(route) => faults::of_route(view, route),
        Object::ListenerSet(set) => faults::of_listener_set(view, set),
        Object::KubeService(service) => {
            Faults { unserved: closed_tcp_ports(view, service), invalid: Vec::new() }
        }
        Object::Service(_) | Object::Route(_) | Object::DomainMapping(_) => Faults::default(),
        _ => return Vec::new(),
    };
    let blocked =
        AccessRules::from_annotations(view, object.meta()).fault.filter(|_| !has_blocking_annotation(object));
    let blocked = blocked.map(|why| Finding::from_sentences("metadata.annotations", &why));
    let invalid = validate_schema(object).errors.into_iter().chain(invalid);
    with_impact(Impact::Invalid, invalid)
        .chain(with_impact(Impact::Unserved, unserved.into_iter().chain(blocked)))
        .collect()
}

fn closed_tcp_ports(view: &View, service: &KubeService) -> Vec<Finding> {
    let mut remarks = TcpRemarks::default();
    for port in tcp::ports(service) {
        tcp_ports::rule(view, service, port, &mut remarks);
    }
    remarks.closed.iter().map(|why| Finding::from_sentences("metadata.annotations", why)).collect()
}

/// Validation reports an nginx annotation that blocks the route, so it need not be reported here again.
fn has_blocking_annotation(object: &Object) -> bool {
    nginx::review_access(object.meta()).iter().any(|report| report.standing == nginx::SupportLevel::Blocks)
}

fn compile_ingress(view: &View, object: &Ingress) -> Vec<Problem> {
    let mut warnings = ingress::compile(view, object).warnings;
    // Validation has reported on each annotation by itself.
    for known in nginx::review(&object.metadata).iter().filter_map(warning_for) {
        warnings.remove(&known);
    }
    let problem = |(reason, message): (&str, String)| {
        let is_unserved =
            [ROUTE_BLOCKED, "BackendMissing", "HostInUse", "InvalidCertificate"].contains(&reason);
        let impact = if is_unserved { Impact::Unserved } else { Impact::Differs };
        Problem { impact, finding: Finding::from_sentences("spec", &message) }
    };
    warnings
        .into_iter()
        .map(problem)
        .chain(with_impact(Impact::Unserved, missing_certificates(view, object)))
        .collect()
}

/// ingress-nginx serves a `tls` entry that names no Secret with the certificate on its own command line.
fn missing_certificates(view: &View, object: &Ingress) -> Vec<Finding> {
    let tls = &view.settings().tls;
    if tls.default_certificate.is_some()
        || !tls.certificates.is_empty()
        || view.policy(&object.metadata).ssl_passthrough
    {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for (index, entry) in object.spec.iter().flat_map(|spec| spec.tls.iter().flatten()).enumerate() {
        let is_ordered = match &entry.hosts {
            Some(hosts) => hosts.iter().all(|host| acme::is_wanted(view, &object.metadata, host)),
            None => view.settings().acme.directory.is_some(),
        };
        if entry.secret_name.as_ref().is_none_or(String::is_empty) && !is_ordered {
            let fix = "add a secretName, or use the setting default-certificate or acme-directory";
            findings.push(Finding::new(
                format!("spec.tls[{index}]"),
                "it names no Secret, so HTTPS would have no certificate",
                fix,
            ));
        }
    }
    findings
}

fn absent_backends(store: &Store, object: &Object) -> Vec<Finding> {
    let is_absent = |key: &Key| {
        [Kind::KubeService, Kind::Service, Kind::Route].iter().all(|kind| store.get(*kind, key).is_none())
    };
    let finding = |key| {
        Finding::new(
            "spec",
            format!("these files have no Service {key}"),
            "declare it, unless the cluster has it already",
        )
    };
    backend_keys(object).into_iter().filter(is_absent).map(finding).collect()
}

fn with_impact(impact: Impact, findings: impl IntoIterator<Item = Finding>) -> impl Iterator<Item = Problem> {
    findings.into_iter().map(move |finding| Problem { impact, finding })
}
