//! An Ingress: whether it is ours, its hosts and certificates, its address, and what its owner must be told.

use tidegate_api::nginx::Policy;
use tidegate_api::{Ingress, Key, Source};
use tidegate_proto::{Filter, Listener, Redirect, Route, Rule, VirtualHost};

use super::rules::{Compiled, Compiler};
use super::spec::{ANY_HOST, hosts, routed_hosts, tls, www_counterpart};
use crate::engine::View;
use crate::object::metadata::created;
use crate::routing::blocked::{self, ROUTE_BLOCKED};
use crate::routing::size_limit::{self, SizeLimit};
use crate::routing::{access, claims};

pub(crate) fn compile(view: &View, ingress: &Ingress) -> Compiled {
    let (mut compiled, refusal) =
        size_limit::within(view, |size_limit| compile_within(view, ingress, size_limit));
    compiled.warnings.extend(refusal.map(|why| (ROUTE_BLOCKED, why)));
    compiled
}

fn compile_within(view: &View, ingress: &Ingress, size_limit: &SizeLimit) -> Compiled {
    let (policy, namespace) = (Policy::of(&ingress.metadata), Key::of(&ingress.metadata).namespace);
    let mut out = Compiled::default();
    out.warnings.extend(policy.remarks.iter().filter_map(blocked::warning_for));
    let mut owned = hosts(ingress);
    owned.retain(|host| {
        let refusal = claims::acquire_for_ingress(view, &namespace, host, &mut out.claims).err();
        let advice = "It is not served from here; the setting shared-hosts would allow that.";
        out.warnings.extend(
            refusal
                .iter()
                .filter(|refusal| refusal.is_failed())
                .map(|refusal| ("HostInUse", format!("{} {advice}", refusal.message))),
        );
        refusal.is_none()
    });

    let routed = routed_hosts(ingress);
    // A refused Ingress keeps its certificates, so that clients get its 503. Their names have a budget of their own.
    let names_limit = SizeLimit::default();
    for entry in tls(ingress).take_while(|_| !names_limit.is_exceeded()) {
        let Some(secret) = &entry.secret_name else { continue };
        let source = Source::Secret(Key::new(&namespace, secret));
        out.warnings.extend(access::certificate_fault(view, &source).map(|why| ("InvalidCertificate", why)));
        let mut names =
            entry.hosts.clone().unwrap_or_else(|| routed.iter().map(|&host| host.into()).collect());
        names_limit.charge(&names);
        size_limit.charge(&names);
        // What is offered to a client that names no host is the operator's to say.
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
    let mut serve = |name: &str, rules| {
        hosts.push(VirtualHost { listener: Listener::Public, names: vec![name.into()], rules })
    };
    for &host in routed.iter().filter(|&&host| owned.contains(host)) {
        serve(host, compiler.rules(host));
        if let Some(counterpart) = www_counterpart(host).filter(|counterpart| {
            policy.www_redirect && owned.contains(counterpart) && !routed.contains(counterpart.as_str())
        }) {
            let to = Redirect { status: 308, host: Some(host.into()), ..Redirect::default() };
            serve(&counterpart, vec![Rule::answering(Filter::Redirect(to))]);
        }
    }
    let mut out = compiler.finish();
    out.route = Route { hosts, created: created(&ingress.metadata).as_second(), ..out.route };
    out
}
