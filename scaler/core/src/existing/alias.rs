//! The `NAME-tidegate` Service, through which pods reach a scaled workload by way of the gateway.

use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{Admit, Key, Kind, KubeService, Object, names, tcp};

use super::tcp_ports;
use crate::engine::View;
use crate::knative::{aliases, hosts};
use crate::model::{Action, Event};
use crate::object::metadata::{child_of, is_alive, is_owned_by};

/// Keeps the alias of a Service that has a `scale-target`, and returns warnings about the Service's annotations.
pub(crate) fn reconcile(view: &View, key: &Key) -> (Vec<Action>, Vec<Event>) {
    let Some(service) = view.get::<KubeService>(key).filter(|service| is_alive(&service.metadata)) else {
        return Default::default();
    };
    let findings = Object::from(service.clone()).validate(None, view.settings());
    let warnings = findings.errors.iter().chain(&findings.warnings);
    // `manager::warnings` reports on nginx's annotations and on Plugins, and only for a Service that Tidegate routes to.
    let plugins_fault = tidegate_api::plugins::annotated(&service.metadata).err().map(|fault| fault.path);
    let is_reported_elsewhere =
        |path: &String| path.contains(tidegate_api::nginx::PREFIX) || Some(path) == plugins_fault.as_ref();
    let warnings = warnings.filter(|finding| !is_reported_elsewhere(&finding.path)).map(|finding| {
        let message = format!("{}: {}; {}.", finding.path, finding.message, finding.fix);
        Event::warning(service.clone(), "AnnotationIgnored", message)
    });
    let mut actions = Vec::from_iter(tcp_ports::release_unused(view, service));
    let alias = view.get::<KubeService>(&alias_key(key)).map(|alias| &**alias);
    // An alias stays after `scale-target` is removed, and a Service of someone else's is never touched.
    if alias.map_or(ScaleTarget::annotated(service).is_some(), |alias| {
        is_owned_by(&alias.metadata, &service.metadata)
    }) {
        actions.extend(tcp_ports::reconcile(view, service));
        actions.extend(reconcile_alias(view, service, alias));
    }
    (actions, warnings.collect())
}

fn reconcile_alias(view: &View, service: &KubeService, stored: Option<&KubeService>) -> Option<Action> {
    let destination = match tcp_ports::proxy_service(view, service) {
        Some(proxy) => Key::from_meta(&proxy.metadata),
        // Clients cache the name, so it must not lead to the wrong Service first.
        None if !tcp::ports(service).is_empty() => return None,
        None => view.internal_service()?.clone(),
    };
    let host = hosts::cluster_host(&view.settings().network, &destination, None);
    let mut alias = stored.cloned().unwrap_or_else(|| KubeService {
        metadata: child_of(
            Kind::KubeService,
            &service.metadata,
            &alias_key(&Key::from_meta(&service.metadata)).name,
        ),
        ..KubeService::default()
    });
    alias.spec.get_or_insert_with(|| aliases::leading_to(&host)).external_name = Some(host.clone());
    Action::to_store(stored, alias)
}

/// The host names of the Service's alias. They keep working after `scale-target` is removed, because clients may
/// still use them.
pub(crate) fn cluster_hosts(view: &View, service: &KubeService) -> Vec<String> {
    let key = alias_key(&Key::from_meta(&service.metadata));
    if !view.get::<KubeService>(&key).is_some_and(|alias| is_owned_by(&alias.metadata, &service.metadata)) {
        return Vec::new();
    }
    let short = format!("{}.{}", key.name, key.namespace);
    vec![format!("{short}.svc"), short, hosts::cluster_host(&view.settings().network, &key, None)]
}

fn alias_key(service: &Key) -> Key {
    Key::new(&service.namespace, names::child(&service.name, "-tidegate"))
}
