//! Translates DomainMappings into the gateway's routes.

use tidegate_api::{DomainMapping, Key, KubeService};
use tidegate_proto::{Listener, PoolId, Route, Rule, VirtualHost};

use super::services;
use super::translator::Translator;
use crate::backends;
use crate::engine::View;
use crate::knative::domain_mapping::{DOMAIN_CLAIMED, Destination, certificate_source, destination};
use crate::knative::hosts;
use crate::knative::route_rules::{public_rules, with_https_redirect};
use crate::model::mapping_id;
use crate::object::conditions::{ConditionState, HasStatus};
use crate::object::kube_service;
use crate::routing::access::{self, AccessRules};
use crate::routing::size_limit;

impl Translator {
    pub fn translate_mapping(&mut self, view: &View, key: &Key) {
        let id = mapping_id(key);
        self.applied.routed.remove(&id);
        let mapping = view
            .get::<DomainMapping>(key)
            .filter(|mapping| ConditionState::stored(mapping.common(), DOMAIN_CLAIMED).is_ok());
        let (mut rules, mut pool) = (Vec::new(), None);
        if let Some(mapping) = mapping
            && let Ok(destination) = destination(view, mapping)
        {
            let Some((compiled, _)) = compile(view, mapping, &destination) else { return };
            rules = compiled;
            if let Destination::Address(address) = destination {
                pool = Some(services::pool(view, &target(mapping), [(address, None)].into()));
            }
        }
        self.put_pool(own_pool(key), pool);
        let Some(mapping) = mapping.filter(|_| !rules.is_empty()) else { return self.put_route(id, None) };

        let names = || vec![key.name.clone()];
        let public = with_https_redirect(view, &mapping.metadata, rules.clone());
        let mut route = Route::default();
        route.hosts.push(VirtualHost { listener: Listener::Public, names: names(), rules: public });
        if !hosts::is_cluster_name(view, &key.name) {
            route.hosts.push(VirtualHost { listener: Listener::Internal, names: names(), rules });
        }
        if let Some(source) = certificate_source(mapping) {
            access::offer_certificate(view, &mut route, &source, Listener::Public, names());
        }
        if self.complete_route(view, id.clone(), mapping.clone().into(), route) {
            self.acknowledge(&id, &mapping.metadata, mapping.common());
        }
    }
}

/// Why a DomainMapping is blocked, if it exceeds the size limit.
pub(crate) fn mapping_refusal(view: &View, mapping: &DomainMapping) -> Option<String> {
    compile(view, mapping, &destination(view, mapping).ok()?)?.1
}

/// The mapping's rules, with a message if they exceed the size limit. Returns `None` while its Route names a Revision
/// that our watch has not delivered yet.
fn compile(
    view: &View,
    mapping: &DomainMapping,
    destination: &Destination,
) -> Option<(Vec<Rule>, Option<String>)> {
    let unguarded = match *destination {
        Destination::Route(route, tag) => public_rules(view, route, tag)?,
        Destination::Scaled(service) => {
            let port = kube_service::ports(service).find(|port| port.port == 80);
            Vec::from_iter(port.map(|port| backends::port_rule(view, service, port)))
        }
        Destination::Address(_) => {
            let service = view.get::<KubeService>(&target(mapping))?;
            let rule = Rule::to(own_pool(&Key::from_meta(&mapping.metadata)));
            vec![AccessRules::from_annotations(view, &service.metadata).protect(rule)]
        }
    };
    let access_rules = AccessRules::from_annotations(view, &mapping.metadata);
    Some(size_limit::within(view, |size_limit| {
        unguarded
            .iter()
            .flat_map(|rule| size_limit.admit(&rule.when, || [access_rules.protect(rule.clone())]))
            .collect()
    }))
}

fn target(mapping: &DomainMapping) -> Key {
    Key::new(Key::from_meta(&mapping.metadata).namespace, &mapping.spec.ref_.name)
}

/// The pool of a mapping that leads to a cluster IP.
fn own_pool(mapping: &Key) -> PoolId {
    PoolId::new(mapping_id(mapping).as_str())
}
