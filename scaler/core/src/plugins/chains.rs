//! Completes the filters of a compiled route: adds the default plugins, puts each rule's filters in order, and links
//! them. Every route passes through here on its way to the gateway, so it leaves with nothing but `Filter::Plugin`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tidegate_proto::{Filter, Listener, MAX_ROUTE_BYTES, Route, Rule, Unusable, VirtualHost};

use super::defaults::DefaultPlugins;
use super::link::link;
use super::order::arrange;
use crate::engine::View;
use crate::routing::plugins::{PluginFault, plugin_key};
use crate::routing::size_limit;
use crate::routing::tcp::{self, TcpRemarks};

/// A filter grows when it becomes a name and a config. This bound on all of a route's filters in that form leaves
/// room for the growth, and still keeps the route within one message.
const MAX_FILTER_BYTES: usize = 2 * MAX_ROUTE_BYTES;

/// A route that is ready for the gateway.
pub(crate) struct Completed {
    pub route: Route,
    /// A plugin's back end refers to an object that has not been observed yet, so the previous route should keep
    /// serving.
    pub is_pending: bool,
    /// Why rules are blocked, for faults that only show at this stage.
    pub warnings: BTreeSet<String>,
}

struct ChainBuilder<'a> {
    view: &'a View<'a>,
    /// Each distinct filter in its linked form, with its size. The rules of one route mostly repeat the same few.
    linked: HashMap<Filter, (Filter, usize)>,
    /// The size of the Plugins on all rules so far, with their back ends.
    plugin_bytes: usize,
    /// The same for filters of every origin.
    filter_bytes: usize,
    is_pending: bool,
    warnings: BTreeSet<String>,
}

/// `namespace` is that of the object which the route was compiled from.
pub(crate) fn complete(view: &View, namespace: &str, mut route: Route) -> Completed {
    let mut builder = ChainBuilder {
        view,
        linked: HashMap::new(),
        plugin_bytes: 0,
        filter_bytes: 0,
        is_pending: false,
        warnings: BTreeSet::new(),
    };
    let mut defaults = None;
    for host in std::mem::take(&mut route.hosts) {
        for (mut host, needs_defaults) in split_by_exemption(view, namespace, host) {
            let defaults =
                needs_defaults.then(|| &*defaults.get_or_insert_with(|| DefaultPlugins::resolve(view)));
            for rule in &mut host.rules {
                builder.complete_rule(rule, defaults, host.listener);
            }
            route.hosts.push(host);
        }
    }
    if let Some(warning) = defaults.and_then(|defaults| defaults.warning) {
        builder.warnings.insert(warning);
    }
    if builder.is_exceeded() {
        builder.warnings.insert(size_limit::refusal());
        let blocking = Rule::answering(blocked());
        for rule in route.hosts.iter_mut().flat_map(|host| &mut host.rules) {
            *rule = Rule { when: std::mem::take(&mut rule.when), ..blocking.clone() };
        }
    }
    view.compiled_bytes.update(|bytes| bytes.max(builder.filter_bytes));
    Completed { route, is_pending: builder.is_pending, warnings: builder.warnings }
}

/// The host, with whether it needs the default plugins. It becomes two if only some of its names are exempt.
fn split_by_exemption(view: &View, namespace: &str, host: VirtualHost) -> Vec<(VirtualHost, bool)> {
    let settings = &view.settings().plugins;
    if settings.defaults.is_empty() || host.listener.is_internal() || host.listener == Listener::Subrequests {
        return vec![(host, false)];
    }
    let (exempt, others): (Vec<_>, Vec<_>) =
        host.names.iter().cloned().partition(|name| settings.is_exempt(namespace, name));
    if exempt.is_empty() || others.is_empty() {
        return vec![(host, exempt.is_empty())];
    }
    vec![
        (VirtualHost { names: exempt, ..host.clone() }, false),
        (VirtualHost { names: others, ..host }, true),
    ]
}

impl ChainBuilder<'_> {
    fn is_exceeded(&self) -> bool {
        self.plugin_bytes > MAX_ROUTE_BYTES || self.filter_bytes > MAX_FILTER_BYTES
    }

    fn complete_rule(&mut self, rule: &mut Rule, defaults: Option<&DefaultPlugins>, listener: Listener) {
        if !rule.branches.is_empty() {
            for (_, branch) in &mut rule.branches {
                self.complete_rule(branch, defaults, listener);
            }
            return;
        }
        if let Some(defaults) = defaults {
            defaults.prepend_to(rule);
        }
        if listener.is_tcp() {
            // The route's own plugins have been reported on. That a default one is left out is not its owner's concern.
            let mut remarks = TcpRemarks::default();
            tcp::adapt(self.view, rule, &mut remarks);
            self.warnings.append(&mut remarks.closed);
        }
        arrange(&mut rule.filters);
        for filter in &mut rule.filters {
            if self.is_exceeded() {
                return;
            }
            let (linked, bytes) = self.link_once(filter);
            self.filter_bytes += bytes;
            if matches!(filter, Filter::Plugin(_)) {
                self.plugin_bytes += bytes;
            }
            *filter = linked;
        }
    }

    fn link_once(&mut self, filter: &Filter) -> (Filter, usize) {
        if let Some(known) = self.linked.get(filter) {
            return known.clone();
        }
        let linked = link(self.view, filter);
        self.is_pending |= linked.is_pending;
        let result = match (linked.spec, plugin_key(filter)) {
            (Ok(spec), _) => Filter::Plugin(spec),
            (Err(finding), Some(key)) => {
                let why = PluginFault::InvalidBackends(finding).describe(&key).unwrap_or_default();
                self.warnings.insert(format!("The route is blocked. {why}"));
                blocked()
            }
            // This is a mirror, an auth server or a default back end, which is blocked by one of its own Plugins. That
            // Plugin's status says why. Only what is sent there is refused, since it may belong to another namespace.
            (Err(_), None) => {
                let mut spec = Arc::unwrap_or_clone(tidegate_builtin::to_spec(filter));
                for backend in spec.backends.values_mut() {
                    *backend = Rule::answering(blocked());
                }
                Filter::Plugin(spec.into())
            }
        };
        self.linked.insert(filter.clone(), (result.clone(), linked.bytes));
        (result, linked.bytes)
    }
}

fn blocked() -> Filter {
    Filter::Plugin(tidegate_builtin::to_spec(&Filter::Unusable(Unusable::Blocked)))
}
