//! What a route adds to the table.

use std::collections::BTreeSet;

use tidegate_api::Key;
use tidegate_api::gateway::AnyRoute;
use tidegate_proto::{Listener, Route, RouteId, VirtualHost};

use super::matching::Matching;
use super::parent::{Parent, section};
use super::rules::{CompiledRules, RuleContext};
use super::{address, attachment, listeners, tls};
use crate::engine::{Stored, View};
use crate::model::source_id;
use crate::object::metadata::created;
use crate::routing::access::AccessRules;
use crate::routing::blocked::ROUTE_BLOCKED;
use crate::routing::size_limit;

pub(crate) struct Compiled {
    pub route: Route,
    /// A back end refers to an object that has not been observed yet, so the previous route should keep serving.
    pub is_pending: bool,
    /// The reason and the message of each warning Event.
    pub warnings: Vec<(&'static str, String)>,
}

/// Compiles the route for every listener that it attaches to. Returns `None` if no Gateway of ours serves it.
pub(crate) fn compile<M: Matching>(view: &View, route: &AnyRoute<M>) -> Option<Compiled>
where
    AnyRoute<M>: Stored,
{
    let (key, mut attachments) = (Key::from_meta(&route.metadata), Vec::new());
    for reference in &route.spec.parent_refs {
        let Some(parent) = Parent::find(view, &key.namespace, reference) else { continue };
        let bound = address::ports(view, parent.gateway);
        for (listener, names) in attachment::attach(view, route, reference, parent).unwrap_or_default() {
            if let Some(&port) =
                bound.get(&listener.port).filter(|_| listeners::is_served(view, parent, listener))
            {
                attachments.push((parent, listener, port, names));
            }
        }
    }
    if attachments.is_empty() {
        return None;
    }
    let ((hosts, is_pending, mut warnings), refusal) = size_limit::within(view, |size_limit| {
        let (mut hosts, mut is_pending, mut warnings) = (Vec::new(), false, BTreeSet::new());
        for (parent, listener, port, names) in &attachments {
            let client_certificate = tls::client_certificate(view, parent.gateway);
            let context = RuleContext {
                section: Some(section(listener)),
                access_rules: &access_rules(view, route, *parent),
                passes_tls_through: listeners::passes_tls_through(listener),
                client_certificate: client_certificate.as_ref(),
                routes_tags: M::IS_HTTP && tidegate_api::splitting::routes_tags(&route.metadata),
                size_limit,
            };
            let compiled =
                CompiledRules::compile(view, AnyRoute::<M>::KIND, &key, &route.spec.rules, context);
            is_pending |= compiled.is_pending;
            warnings.extend(compiled.guarded_mirrors.iter().map(skipped_mirror));
            warnings.extend(compiled.tcp_remarks.into_warnings());
            size_limit.charge(names);
            let listener = if M::IS_HTTP { Listener::Own(*port) } else { Listener::Tcp(*port) };
            hosts.push(VirtualHost { listener, names: names.clone(), rules: compiled.rules });
        }
        (hosts, is_pending, warnings)
    });
    warnings.extend(refusal.map(|why| (ROUTE_BLOCKED, why)));
    let route = Route { hosts, created: created(&route.metadata).as_second(), ..Route::default() };
    Some(Compiled { route, is_pending, warnings: warnings.into_iter().collect() })
}

pub(crate) fn id<M: Matching>(key: &Key) -> RouteId
where
    AnyRoute<M>: Stored,
{
    source_id(AnyRoute::<M>::KIND, key)
}

/// Those of the route, of its ListenerSet and of the Gateway, from the innermost.
pub(super) fn access_rules<M: Matching>(
    view: &View,
    route: &AnyRoute<M>,
    parent: Parent,
) -> Vec<AccessRules> {
    let annotated =
        [Some(&route.metadata), parent.set.map(|set| &set.metadata), Some(&parent.gateway.metadata)];
    annotated.into_iter().flatten().map(|meta| AccessRules::from_annotations(view, meta)).collect()
}

fn skipped_mirror(backend: &Key) -> (&'static str, String) {
    let message =
        format!("{backend} gets no copies, since they would not pass its access rules. Mirror elsewhere.");
    ("MirrorSkipped", message)
}
