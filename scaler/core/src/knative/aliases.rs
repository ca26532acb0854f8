//! A Route's aliases: the ExternalName Services that make its names resolve to the gateway inside the cluster.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::{Key, Kind, KubeService, Route, TrafficTarget, keys};

use super::{hosts, ingress_conditions};
use crate::engine::{Index, View};
use crate::model::Action;
use crate::object::conditions::{ConditionState, not_owned};
use crate::object::metadata::{StringMap, child_of, controller, inherit, is_owned_by};

/// Keeps one alias for the Route and one for each tag in `traffic`, all pointing at the Service `gateway`. The
/// returned condition is True once they all exist.
pub(super) fn reconcile(
    view: &View,
    route: &Route,
    traffic: &[TrafficTarget],
    gateway: &Key,
    actions: &mut Vec<Action>,
) -> ConditionState {
    let gateway = &hosts::cluster_host(&view.settings().network, gateway, None);
    let key = Key::from_meta(&route.metadata);
    let tags = traffic.iter().filter_map(|target| target.tag.as_deref()).map(Some).chain([None]);
    let names: BTreeSet<_> = tags.map(|tag| view.settings().network.tagged_name(&key.name, tag)).collect();

    let mut condition = ConditionState::ok();
    for name in &names {
        match view.sibling::<KubeService>(&key, name) {
            None => {
                let metadata = child_of(Kind::Route, &route.metadata, name);
                let blank = KubeService { metadata, ..KubeService::default() };
                actions.push(Action::Create(alias(&blank, route, gateway).into()));
                if condition.is_ok() {
                    condition = ingress_conditions::not_routed_yet();
                }
            }
            Some(existing) if is_owned_by(&existing.metadata, &route.metadata) => {
                let wanted = alias(existing, route, gateway);
                if wanted != **existing {
                    actions.push(Action::Update(wanted.into()));
                }
            }
            Some(_) => condition = not_owned(Kind::KubeService, name),
        }
    }
    for existing in view.by_index::<KubeService>(Index::AliasesByRoute(key)) {
        if is_owned_by(&existing.metadata, &route.metadata)
            && !names.contains(&Key::from_meta(&existing.metadata).name)
        {
            actions.push(Action::Delete(existing.clone().into()));
        }
    }
    condition
}

fn alias(existing: &KubeService, route: &Route, gateway: &str) -> KubeService {
    let meta = &route.metadata;
    // Users label an alias to make one tag cluster-local, so its labels and annotations are never removed.
    let merged = |own: &Option<StringMap>, inherited: Option<StringMap>| {
        let all: StringMap = own.clone().into_iter().chain(inherited).flatten().collect();
        (!all.is_empty()).then_some(all)
    };
    let labels = inherit(&meta.labels, &[keys::VISIBILITY], &[(keys::ROUTE, meta.name.as_deref())]);
    let annotations = inherit(&meta.annotations, &[keys::LAST_APPLIED, keys::PLUGINS], &[]);
    let metadata = ObjectMeta {
        labels: merged(&existing.metadata.labels, labels),
        annotations: merged(&existing.metadata.annotations, annotations),
        ..existing.metadata.clone()
    };
    let spec = existing.spec.clone().filter(|spec| spec.external_name.as_deref() == Some(gateway));
    let spec = spec.unwrap_or_else(|| leading_to(gateway));
    KubeService { metadata, spec: Some(spec), status: existing.status.clone() }
}

/// The spec of a Service that is another name for `gateway`.
pub(crate) fn leading_to(gateway: &str) -> ServiceSpec {
    ServiceSpec {
        type_: Some("ExternalName".into()),
        external_name: Some(gateway.into()),
        ports: Some(vec![ServicePort {
            name: Some("http".into()),
            port: 80,
            target_port: Some(IntOrString::Int(80)),
            ..ServicePort::default()
        }]),
        ..ServiceSpec::default()
    }
}

/// The Route, and the tag if any, that a Kubernetes Service is an alias of.
pub(crate) fn aliased<'s>(view: &View<'s>, service: &KubeService) -> Option<(&'s Route, Option<&'s str>)> {
    let (key, owner) = (Key::from_meta(&service.metadata), controller(&service.metadata, Kind::Route)?);
    let route = view.sibling::<Route>(&key, &owner.name)?;
    let mut tags = route.spec.traffic.iter().filter_map(|target| target.tag.as_deref());
    Some((route, tags.find(|tag| view.settings().network.tagged_name(&owner.name, Some(tag)) == key.name)))
}
