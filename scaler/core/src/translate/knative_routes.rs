//! Translates Knative's Routes into the gateway's routes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Key, Route, Service, Status, keys};
use tidegate_proto::{self as proto, RouteId};

use super::translator::Translator;
use crate::engine::View;
use crate::knative::route_rules::Splits;
use crate::model::route_id;
use crate::object::conditions::{ConditionState, HasStatus, INGRESS_READY};
use crate::routing::size_limit;

impl Translator {
    pub fn translate_route(&mut self, view: &View, key: &Key) {
        let id = route_id(key);
        self.applied.routed.remove(&id);
        let Some(route) = view.get::<Route>(key) else { return self.put_route(id, None) };
        let Some(splits) = Splits::new(view, route) else { return };
        let (hosts, _) = size_limit::within(view, |size_limit| splits.hosts(size_limit));
        // Users look at the Service, so that gets the Events of its Route.
        let service =
            keys::label(&route.metadata, keys::SERVICE).and_then(|name| view.sibling::<Service>(key, name));
        let owner = service.map_or_else(|| route.clone().into(), |service| service.clone().into());
        if hosts.is_empty() {
            self.put_route(id.clone(), None);
        } else if !self.complete_route(view, id.clone(), owner, proto::Route { hosts, ..Default::default() })
        {
            return;
        }
        if route.status.as_ref().is_some_and(|status| !status.traffic.is_empty()) {
            self.acknowledge(&id, &route.metadata, route.common());
        }
    }

    /// Records this version of an object for the next report to the leader, if the leader is waiting for the gateways
    /// to serve it.
    pub(super) fn acknowledge(&mut self, id: &RouteId, meta: &ObjectMeta, status: Option<&Status>) {
        if ConditionState::stored(status, INGRESS_READY).is_pending()
            && let Some(version) = &meta.resource_version
        {
            self.applied.routed.insert(id.clone(), version.clone());
        }
    }
}
