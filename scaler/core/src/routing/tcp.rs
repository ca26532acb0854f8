//! Fits a rule to connections that are forwarded as TCP, where there is no request for a plugin to read.

use std::collections::BTreeSet;

use tidegate_proto::{Filter, Forwarding, Rule, Unusable};

use super::blocked::ROUTE_BLOCKED;
use super::plugins::plugin_key;
use crate::engine::View;

/// What the owner of a route should know about its TCP rules.
#[derive(Default)]
pub(crate) struct TcpRemarks {
    /// Why a rule is closed.
    pub closed: BTreeSet<String>,
    /// The Plugins that are left out.
    pub skipped: BTreeSet<String>,
}

impl TcpRemarks {
    /// The reason and the message of each warning Event.
    pub fn into_warnings(self) -> impl Iterator<Item = (&'static str, String)> {
        let closed = self.closed.into_iter().map(|why| (ROUTE_BLOCKED, why));
        closed.chain(self.skipped.into_iter().map(|why| ("PluginSkipped", why)))
    }
}

/// Leaves out what works only on HTTP. If that includes an access rule, the rule or its branch is closed.
pub(crate) fn adapt(view: &View, rule: &mut Rule, remarks: &mut TcpRemarks) {
    for (_, branch) in &mut rule.branches {
        adapt(view, branch, remarks);
    }
    let Forwarding { port, tls, connect_timeout, tcp, .. } = std::mem::take(&mut rule.forwarding);
    rule.forwarding = Forwarding { port, tls, connect_timeout, tcp, ..Forwarding::default() };
    rule.sleep = None;

    let (registry, mut is_closed) = (&view.settings().plugins.types.registry, false);
    for filter in std::mem::take(&mut rule.filters) {
        let type_name = tidegate_builtin::to_spec(&filter).type_name.clone();
        let plugin = plugin_key(&filter).map(|key| format!("Plugin {key}"));
        if registry.get(&type_name).is_ok_and(|registration| registration.runs_on_tcp()) {
            rule.filters.push(filter);
        } else if filter.is_access_rule() {
            is_closed = true;
            remarks.closed.insert(format!(
                "TCP connections are refused, since {} is a {type_name} rule, which needs HTTP. Put it on the HTTP routes alone.",
                plugin.as_deref().unwrap_or("an nginx annotation")
            ));
        } else if let Some(plugin) = plugin {
            remarks
                .skipped
                .insert(format!("{plugin} has no effect on TCP connections, since {type_name} needs HTTP."));
        }
    }
    if is_closed {
        rule.filters = vec![Filter::Unusable(Unusable::Blocked)];
    }
}
