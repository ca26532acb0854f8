//! The `NAME-tidegate` Service, through which pods reach a scaled workload by way of the gateway.

use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{Admit, Key, Kind, KubeService, Object, names};

use crate::engine::View;
use crate::knative::{aliases, hosts};
use crate::model::{Action, Event};
use crate::object::metadata::{child_of, is_alive, is_owned_by};

/// Creates the alias of a Service that has a `scale-target`, and returns warnings about the Service's annotations.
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
    let alias = alias_key(key);
    let lacks_alias = ScaleTarget::annotated(service).is_some() && view.get::<KubeService>(&alias).is_none();
    let created = view.internal_service().filter(|_| lacks_alias).map(|internal_service| KubeService {
        metadata: child_of(Kind::KubeService, &service.metadata, &alias.name),
        spec: Some(aliases::leading_to(&hosts::cluster_host(
            &view.settings().network,
            internal_service,
            None,
        ))),
        status: None,
    });
    (Vec::from_iter(created.map(|alias| Action::Create(alias.into()))), warnings.collect())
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
