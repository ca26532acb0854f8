//! Warning Events for objects whose routes are blocked, or whose annotations are ignored.

use std::sync::Arc;

use tidegate_api::gateway::{AnyRoute, GrpcMatch, HttpMatch, ListenerSet, TcpMatch, TlsMatch};
use tidegate_api::{
    Configuration, DomainMapping, Key, Kind, KubeService, Object, Revision, Route, keys, nginx, scaled,
};

use crate::engine::{Stored, View};
use crate::gateway_api::matching::Matching;
use crate::gateway_api::parent::Parent;
use crate::gateway_api::{class, route};
use crate::knative::route_rules;
use crate::model::Event;
use crate::routing::access::AccessRules;
use crate::routing::blocked::{ROUTE_BLOCKED, warning_for};
use crate::translate;

/// The reason and the message of each Event.
type Warnings = Vec<(&'static str, String)>;

/// The warnings about an object's access rules and size. Ingresses and Knative Services are left out, because their
/// own reconcilers report these faults.
pub(crate) fn warnings(view: &View, kind: Kind, key: &Key) -> Vec<Event> {
    let Some((object, mut warnings)) = served(view, kind, key) else { return Vec::new() };
    let meta = object.meta();
    // A Service's Route and Configuration copy its annotations, and the Service already reports on those.
    let is_copy =
        matches!(kind, Kind::Route | Kind::Configuration) && keys::label(meta, keys::SERVICE).is_some();
    if !is_copy {
        warnings.extend(nginx::review_access(meta).iter().filter_map(warning_for));
        if let Some(why) = AccessRules::from_annotations(view, meta).fault {
            warnings.push((ROUTE_BLOCKED, why));
        }
    }
    warnings.into_iter().map(|(reason, message)| Event::warning(object.clone(), reason, message)).collect()
}

/// The object, if Tidegate serves it, with the warnings from compiling it.
fn served(view: &View, kind: Kind, key: &Key) -> Option<(Object, Warnings)> {
    let (object, refusal) = match kind {
        Kind::Configuration => (view.get::<Configuration>(key)?.clone().into(), None),
        Kind::DomainMapping => {
            let mapping = view.get::<DomainMapping>(key)?;
            (mapping.clone().into(), translate::mapping_refusal(view, mapping))
        }
        Kind::Revision if scaled::owning_service(key).is_none() => {
            (view.get::<Revision>(key)?.clone().into(), None)
        }
        Kind::Route => {
            let route = view.get::<Route>(key)?;
            (route.clone().into(), route_rules::route_refusal(view, route))
        }
        Kind::KubeService => {
            let service =
                view.get::<KubeService>(key).filter(|service| translate::is_served(view, service))?;
            (service.clone().into(), translate::service_refusal(view, key))
        }
        Kind::Gateway => {
            class::our_gateway(view, key)?;
            (view.get::<tidegate_api::gateway::Gateway>(key)?.clone().into(), None)
        }
        Kind::ListenerSet => {
            let set = view.get::<ListenerSet>(key)?;
            Parent::from_set(view, set)?;
            (set.clone().into(), None)
        }
        Kind::TcpRoute => return gateway_route::<TcpMatch>(view, key),
        Kind::TlsRoute => return gateway_route::<TlsMatch>(view, key),
        Kind::HttpRoute => return gateway_route::<HttpMatch>(view, key),
        Kind::GrpcRoute => return gateway_route::<GrpcMatch>(view, key),
        _ => return None,
    };
    Some((object, Vec::from_iter(refusal.map(|why| (ROUTE_BLOCKED, why)))))
}

fn gateway_route<M: Matching>(view: &View, key: &Key) -> Option<(Object, Warnings)>
where
    AnyRoute<M>: Stored,
    Arc<AnyRoute<M>>: Into<Object>,
{
    let route = view.get::<AnyRoute<M>>(key)?;
    Some((route.clone().into(), route::compile(view, route)?.warnings))
}
