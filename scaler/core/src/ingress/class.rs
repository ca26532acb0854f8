//! Decides whether Tidegate serves an Ingress, by its IngressClass.

use std::sync::Arc;

use tidegate_api::gateway::CLASS;
use tidegate_api::{Ingress, IngressClass, Key, keys};

use crate::engine::{Index, View};

/// The `spec.controller` of the IngressClasses that Tidegate serves.
const CONTROLLER: &str = "tidegate.dev/ingress-controller";

pub(crate) fn is_ours(view: &View, ingress: &Ingress) -> bool {
    let is_our_class = |class: &Arc<IngressClass>| {
        class.spec.as_ref().and_then(|spec| spec.controller.as_deref()) == Some(CONTROLLER)
    };
    let named = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_deref());
    match named.or_else(|| keys::annotation(&ingress.metadata, "kubernetes.io/ingress.class")) {
        // Without a cluster there is no other controller.
        _ if view.internal_service().is_none() => true,
        Some(name) => view.get::<IngressClass>(&Key::new("", name)).map_or(name == CLASS, is_our_class),
        None => view.by_index::<IngressClass>(Index::DefaultIngressClass).into_iter().any(is_our_class),
    }
}

/// Whether any Ingress under this index is ours.
pub(crate) fn any(view: &View, index: Index) -> bool {
    view.any_by_index::<Ingress>(index, |ingress| is_ours(view, ingress))
}
