//! The Service that stands for a Gateway in the Gateway's own namespace.
//!
//! Tools look there for what was made for a Gateway, by a label with its name. The Service that has the Gateway's
//! address is in Tidegate's namespace, beside the pods, so this one is an ExternalName for it.

use tidegate_api::gateway::Gateway;
use tidegate_api::{Key, Kind, KubeService, names};

use super::{address, inheritance, service_annotations};
use crate::engine::View;
use crate::knative::hosts;
use crate::model::Action;
use crate::object::metadata::{child_of, is_owned_by};

const GATEWAY_NAME: &str = "gateway.networking.k8s.io/gateway-name";

/// Only a Gateway whose `spec.infrastructure` has labels or annotations gets one.
pub(super) fn reconcile<'s>(view: &View<'s>, gateway: &'s Gateway) -> Option<Action> {
    let (key, infrastructure) = (Key::from_meta(&gateway.metadata), &gateway.spec.infrastructure);
    let name = names::child(&format!("tidegate-gateway-{}", key.name.replace('.', "-")), "");
    let stored = view.sibling::<KubeService>(&key, &name).map(|service| &**service);
    if stored.is_some_and(|stored| !is_owned_by(&stored.metadata, &gateway.metadata)) {
        return None;
    }
    let shared =
        || address::public_service(view).filter(|_| !address::shared_ports(view, gateway).is_empty());
    let is_wanted = !infrastructure.labels.is_empty() || !infrastructure.annotations.is_empty();
    let Some(target) = address::service(view, gateway).or_else(shared).filter(|_| is_wanted) else {
        return stored.map(|stored| Action::Delete(stored.clone().into()));
    };

    let mut service = stored.cloned().unwrap_or_else(|| KubeService {
        metadata: child_of(Kind::Gateway, &gateway.metadata, &name),
        ..KubeService::default()
    });
    let mut labels = infrastructure.labels.clone();
    labels.insert(GATEWAY_NAME.into(), names::child(&key.name, ""));
    inheritance::set_metadata(&mut service, labels, service_annotations::for_local_service(gateway));
    let spec = service.spec.get_or_insert_default();
    spec.type_ = Some("ExternalName".into());
    spec.external_name =
        Some(hosts::cluster_host(&view.settings().network, &Key::from_meta(&target.metadata), None));
    Action::to_store(stored, service)
}
