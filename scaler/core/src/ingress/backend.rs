//! Resolves one back end of an Ingress.

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::api::networking::v1::IngressBackend;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::{Key, KubeService};
use tidegate_proto::{Filter, Rule, Unusable};

use crate::backends::{self, KNATIVE_GROUP, Unresolved};
use crate::engine::View;
use crate::model::{cluster_ip_pool_id, port_pool_id};
use crate::object::kube_service;
use crate::routing::endpoints;

pub(super) struct Backend<'s> {
    /// It answers with an error if the back end could not be resolved.
    pub rule: Rule,
    pub unresolved: Option<Unresolved>,
    pub service: Key,
    /// Its port, as the Ingress names it.
    pub port_name: String,
    /// Set if the rule leads to the endpoints of this port, which nothing here scales.
    plain_port: Option<&'s ServicePort>,
}

impl<'s> Backend<'s> {
    pub fn resolve(view: &View<'s>, namespace: &str, backend: &IngressBackend) -> Self {
        match (&backend.service, &backend.resource) {
            (Some(service), _) => {
                let port = service.port.clone().and_then(|port| {
                    port.number.map(IntOrString::Int).or(port.name.map(IntOrString::String))
                });
                Self::service(view, Key::new(namespace, &service.name), port)
            }
            (_, Some(resource))
                if resource.api_group.as_deref() == Some(KNATIVE_GROUP)
                    && matches!(&*resource.kind, "Service" | "Route") =>
            {
                let key = Key::new(namespace, &resource.name);
                Self::new(backends::knative(view, &key), key)
            }
            _ => {
                let why = "A resource back end must be a Knative Service or Route.";
                Self::new(Err(Unresolved::Missing(why.into())), Key::default())
            }
        }
    }

    /// The Service that the annotation `default-backend` names, at its first port.
    pub fn at_first_port(view: &View<'s>, key: Key) -> Self {
        let port = view.get::<KubeService>(&key).and_then(|service| kube_service::ports(service).next());
        Self::service(view, key, port.map(|port| IntOrString::Int(port.port)))
    }

    fn service(view: &View<'s>, key: Key, port: Option<IntOrString>) -> Self {
        let port_name = match &port {
            Some(IntOrString::Int(number)) => number.to_string(),
            Some(IntOrString::String(name)) => name.clone(),
            None => String::new(),
        };
        let resolved = backends::service(view, &key, port);
        let plain_port = resolved.as_ref().ok().and_then(|(rule, port)| {
            port.filter(|port| rule.split.iter().any(|target| target.pool == port_pool_id(&key, port)))
        });
        Self { port_name, plain_port, ..Self::new(resolved.map(|(rule, _)| rule), key) }
    }

    fn new(resolved: Result<Rule, Unresolved>, service: Key) -> Self {
        let (rule, unresolved) = match resolved {
            Ok(rule) => (rule, None),
            Err(why) => (Rule::answering(Filter::Unusable(Unusable::NoBackend)), Some(why)),
        };
        Self { rule, unresolved, service, port_name: String::new(), plain_port: None }
    }

    /// Sends its requests to the Service's cluster IP in place of its endpoints, if it has one.
    pub fn use_cluster_ip(&mut self, view: &View) {
        let has_cluster_ip = view
            .get::<KubeService>(&self.service)
            .and_then(|service| endpoints::cluster_ip(view, service))
            .is_some();
        if let Some(port) = self.plain_port.filter(|_| has_cluster_ip) {
            self.rule.split = Rule::to(cluster_ip_pool_id(&self.service, port)).split;
        }
    }

    /// Whether nothing would answer there. An app that sleeps would.
    pub fn is_empty(&self, view: &View) -> bool {
        matches!(self.unresolved, Some(Unresolved::Missing(_)))
            || self.plain_port.is_some_and(|port| endpoints::ready(view, &self.service, port).is_empty())
    }
}
