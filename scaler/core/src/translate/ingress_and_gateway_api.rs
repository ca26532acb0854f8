//! Translates Ingresses, Gateway API's objects and the certificates in the settings into the gateway's routes.

use std::sync::Arc;

use tidegate_api::gateway::AnyRoute;
use tidegate_api::{Ingress, Key, Kind, Object};
use tidegate_proto::{Listener, Route, RouteId};

use super::translator::Translator;
use crate::engine::{Stored, View};
use crate::gateway_api::matching::Matching;
use crate::gateway_api::{gateway, route, route_status};
use crate::model::source_id;
use crate::routing::{access, endpoints};
use crate::{ingress, plugins};

impl Translator {
    pub fn translate_ingress(&mut self, view: &View, key: &Key) {
        let ours = view.get::<Ingress>(key).filter(|ingress| ingress::is_ours(view, ingress));
        let id = source_id(Kind::Ingress, key);
        let Some(ingress) = ours else { return self.put_route(id, None) };
        let compiled = ingress::compile(view, ingress);
        if !compiled.is_pending {
            self.complete_route(view, id, ingress.clone().into(), compiled.route);
        }
    }

    pub fn translate_gateway(&mut self, view: &View, key: &Key) {
        self.put_route(source_id(Kind::Gateway, key), gateway::compile(view, key));
    }

    pub fn translate_gateway_route<M: Matching>(&mut self, view: &View, key: &Key)
    where
        AnyRoute<M>: Stored,
        Arc<AnyRoute<M>>: Into<Object>,
    {
        let id = route::id::<M>(key);
        self.applied.routed.remove(&id);
        let Some(object) = view.get::<AnyRoute<M>>(key) else { return self.put_route(id, None) };
        match route::compile(view, object) {
            None => self.put_route(id.clone(), None),
            Some(compiled) => {
                if compiled.is_pending
                    || !self.complete_route(view, id.clone(), object.clone().into(), compiled.route)
                {
                    return;
                }
            }
        }
        if let Some(change) = route_status::due_change(view, object) {
            self.applied.routed.insert(id, change.version);
        }
    }

    pub fn translate_settings(&mut self, view: &View, complaints: &mut Vec<String>) {
        let tls = &view.settings().tls;
        let listed = tls.certificates.iter().map(|source| (source, Vec::new()));
        let mut route = Route::default();
        for (source, names) in
            listed.chain(tls.default_certificate.iter().map(|source| (source, vec!["*".into()])))
        {
            if let Some(fault) = access::certificate_fault(view, source) {
                complaints.push(fault);
            }
            access::offer_certificate(view, &mut route, source, Listener::Public, names);
        }
        self.put_route(RouteId::new("settings"), (!route.certificates.is_empty()).then_some(route));

        self.gateway_addresses = endpoints::gateway_addresses(view);
        self.warnings = plugins::defaults::warnings(view);
        self.unusable_default_plugins = self.warnings.len();
    }
}
