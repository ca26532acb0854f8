//! Compiles an Ingress into virtual hosts: it claims the hosts, offers their certificates and adds their rules.

use std::collections::BTreeSet;

use tidegate_api::nginx::Policy;
use tidegate_api::{Ingress, Key, Source};
use tidegate_proto::{Filter, Listener, Redirect, Route, Rule, VirtualHost};

use super::rules::{Compiled, Compiler};
use super::spec::{ANY_HOST, host_of, hosts, routed_hosts, rules, tls, www_counterpart};
use crate::engine::View;
use crate::object::metadata::created;
use crate::routing::blocked::{self, ROUTE_BLOCKED};
use crate::routing::size_limit::{self, SizeLimit};
use crate::routing::{access, claims};

pub(crate) fn compile(view: &View, ingress: &Ingress) -> Compiled {
    let (mut compiled, refusal) =
        size_limit::within(view, |size_limit| compile_within(view, ingress, size_limit));
    if let Some(why) = refusal {
        compiled.warnings.insert((ROUTE_BLOCKED, why));
    }
    compiled
}

fn compile_within(view: &View, ingress: &Ingress, size_limit: &SizeLimit) -> Compiled {
    let (policy, namespace) =
        (Policy::from_meta(&ingress.metadata), Key::from_meta(&ingress.metadata).namespace);
    let mut out = Compiled::default();
    out.warnings.extend(policy.remarks.iter().filter_map(blocked::warning_for));
    let mut owned = BTreeSet::new();
    for host in hosts(ingress) {
        match claims::acquire_for_ingress(view, &namespace, &host, &mut out.claims) {
            Ok(()) => {
                owned.insert(host);
            }
            Err(refusal) if refusal.is_failed() => {
                let advice = "It is not served from here; the setting shared-hosts would allow that.";
                out.warnings.insert(("HostInUse", format!("{} {advice}", refusal.message)));
            }
            // The claim is being created, and this runs again once it exists.
            Err(_) => {}
        }
    }

    let routed = routed_hosts(ingress);
    // An Ingress that exceeds the size limit keeps its certificates, so that clients see its 503 instead of a TLS
    // error. The certificates' names therefore have a limit of their own.
    let names_limit = SizeLimit::default();
    for entry in tls(ingress).take_while(|_| !names_limit.is_exceeded()) {
        let Some(secret) = entry.secret_name.as_ref().filter(|name| !name.is_empty()) else { continue };
        let source = Source::Secret(Key::new(&namespace, secret));
        if let Some(why) = access::certificate_fault(view, &source) {
            out.warnings.insert(("InvalidCertificate", why));
        }
        let mut names =
            entry.hosts.clone().unwrap_or_else(|| routed.iter().map(|&host| host.into()).collect());
        if rules(ingress).next().is_some_and(|first| names.iter().any(|name| name == host_of(first))) {
            names.extend(policy.aliases.iter().cloned());
        }
        names_limit.charge(&names);
        size_limit.charge(&names);
        // Only the operator may choose the default certificate, so an Ingress cannot offer one for every host.
        names.retain(|host| host != ANY_HOST);
        if names.is_empty() {
            let message = format!("{source} is offered for no host. List its hosts under tls.");
            out.warnings.insert(("CertificateUnused", message));
        }
        // A host that is not ours is still being claimed, or has a warning of its own.
        names.retain(|host| owned.contains(host));
        if !names.is_empty() {
            access::offer_certificate(view, &mut out.route, &source, Listener::Public, names);
        }
    }

    let mut compiler = Compiler::new(view, ingress, &policy, size_limit, out);
    let mut hosts = Vec::new();
    for &host in routed.iter().filter(|&&host| owned.contains(host)) {
        hosts.extend(compiler.virtual_hosts(host));
        if let Some(counterpart) = www_counterpart(host).filter(|counterpart| {
            policy.www_redirect && owned.contains(counterpart) && !routed.contains(counterpart.as_str())
        }) {
            let to = Redirect { status: 308, host: Some(host.into()), ..Redirect::default() };
            let redirect = Rule::answering(Filter::Redirect(to));
            hosts.push(VirtualHost {
                listener: Listener::Public,
                names: vec![counterpart],
                rules: vec![redirect],
            });
        }
    }
    let mut out = compiler.finish();
    out.route = Route { hosts, created: created(&ingress.metadata).as_second(), ..out.route };
    out
}
