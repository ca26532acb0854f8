//! Decides whether Tidegate serves an Ingress, by its IngressClass.

use std::sync::Arc;

use tidegate_api::gateway::CLASS;
use tidegate_api::{Ingress, IngressClass, Key, keys};

use crate::engine::{Link, View};

/// What an IngressClass names to be served by Tidegate.
const CONTROLLER: &str = "tidegate.dev/ingress-controller";

pub(crate) fn is_ours(view: &View, ingress: &Ingress) -> bool {
    let is_our_class = |class: &Arc<IngressClass>| {
        class.spec.as_ref().and_then(|it| it.controller.as_deref()) == Some(CONTROLLER)
    };
    let named = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_deref());
    match named.or_else(|| keys::annotation(&ingress.metadata, "kubernetes.io/ingress.class")) {
        // Without a cluster there is no other controller.
        _ if view.home().is_none() => true,
        Some(name) => view.get::<IngressClass>(&Key::new("", name)).map_or(name == CLASS, is_our_class),
        None => view.linked::<IngressClass>(Link::DefaultIngressClass).into_iter().any(is_our_class),
    }
}

/// Whether an Ingress of ours has this link.
pub(crate) fn any(view: &View, link: Link) -> bool {
    view.any_linked::<Ingress>(link, |ingress| is_ours(view, ingress))
}
