//! Finds every [`SharedText`] in a route.

use std::sync::Arc;

use crate::filter::Filter;
use crate::forwarding::Forwarding;
use crate::plugin::PluginSpec;
use crate::route::{Route, Rule};
use crate::shared::SharedText;
use crate::tls::Trust;

/// Calls `visit` with every handle in the route.
pub(crate) fn visit_route(route: &mut Route, visit: &mut impl FnMut(&mut SharedText)) {
    for validation in route.ports.iter_mut().flat_map(|port| &mut port.client_validation) {
        for bundle in &mut validation.authorities {
            visit(bundle);
        }
    }
    for pem in route.pems.values_mut() {
        visit(pem);
    }
    for rule in route.hosts.iter_mut().flat_map(|host| &mut host.rules) {
        visit_rule(rule, visit);
    }
}

fn visit_rule(rule: &mut Rule, visit: &mut impl FnMut(&mut SharedText)) {
    for (_, branch) in &mut rule.branches {
        visit_rule(branch, visit);
    }
    for filter in &mut rule.filters {
        match filter {
            Filter::PasswordFile { users, .. } => visit(users),
            Filter::Mirror(mirror) => visit_forwarding(&mut mirror.forwarding, visit),
            Filter::Plugin(spec) => visit_plugin(spec, visit),
            _ => {}
        }
    }
    visit_forwarding(&mut rule.forwarding, visit);
}

fn visit_plugin(spec: &mut Arc<PluginSpec>, visit: &mut impl FnMut(&mut SharedText)) {
    // Many rules may share the spec, and making it mutable would copy it for each.
    if spec.secrets.is_empty() && spec.backends.is_empty() {
        return;
    }
    let spec = Arc::make_mut(spec);
    for secret in spec.secrets.values_mut().flat_map(|keys| keys.values_mut()) {
        visit(secret);
    }
    for backend in spec.backends.values_mut() {
        visit_rule(backend, visit);
    }
}

fn visit_forwarding(forwarding: &mut Forwarding, visit: &mut impl FnMut(&mut SharedText)) {
    let Some(tls) = &mut forwarding.tls else { return };
    if let Trust::Bundles(bundles) = &mut tls.trust {
        for bundle in bundles {
            visit(bundle);
        }
    }
    if let Some(certificate) = &mut tls.client.certificate {
        visit(certificate);
    }
}
