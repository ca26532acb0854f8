//! Builders for Ingresses, Plugins and Gateway API objects, which print as JSON. The cluster tests use these too.

use std::fmt;

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Ingress(pub Value);

impl Ingress {
    pub fn new(name: &str) -> Self {
        let spec = json!({"ingressClassName": "tidegate", "rules": []});
        Self(
            json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name}, "spec": spec}),
        )
    }

    /// Routes every path of the host to port 80 of a Service. The Ingress is named after the host's first label.
    pub fn to(host: &str, service: &str) -> Self {
        Self::new(host.split('.').next().unwrap()).path(host, "Prefix", "/", service)
    }

    pub fn path(mut self, host: &str, type_: &str, path: &str, service: &str) -> Self {
        let path = json!({"path": path, "pathType": type_, "backend": backend(service)});
        self.0["spec"]["rules"]
            .as_array_mut()
            .unwrap()
            .push(json!({"host": host, "http": {"paths": [path]}}));
        self
    }

    pub fn default_backend(mut self, service: &str) -> Self {
        self.0["spec"]["defaultBackend"] = backend(service);
        self
    }

    pub fn tls(mut self, host: &str, secret: &str) -> Self {
        self.0["spec"]["tls"] = json!([{"hosts": [host], "secretName": secret}]);
        self
    }

    /// Sets an annotation of ingress-nginx.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0["metadata"]["annotations"][nginx(name)] = value.to_string().into();
        self
    }
}

impl fmt::Display for Ingress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The full key of an ingress-nginx annotation.
pub fn nginx(name: &str) -> String {
    format!("nginx.ingress.kubernetes.io/{name}")
}

pub fn gateway_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The Gateway `web`.
pub fn gateway_with(listeners: Value) -> Value {
    gateway_object("Gateway", "web", json!({"gatewayClassName": "tidegate", "listeners": listeners}))
}

/// A route of the Gateway `web`.
pub fn http_route(name: &str, rules: Value) -> Value {
    gateway_object("HTTPRoute", name, json!({"parentRefs": [{"name": "web"}], "rules": rules}))
}

/// A route from the listener of the same name on the Gateway `web` to port 80 of a Service.
pub fn tcp_route(name: &str, service: &str) -> Value {
    let rules = json!([{"backendRefs": [{"name": service, "port": 80}]}]);
    gateway_object(
        "TCPRoute",
        name,
        json!({"parentRefs": [{"name": "web", "sectionName": name}], "rules": rules}),
    )
}

pub fn plugin(name: &str, type_: &str, config: Value) -> Value {
    json!({"apiVersion": "tidegate.dev/v1", "kind": "Plugin", "metadata": {"name": name}, "spec": {"type": type_, "config": config}})
}

/// The same object with these names in `tidegate.dev/plugins`.
pub fn with_plugins(mut object: Value, names: &str) -> Value {
    object["metadata"]["annotations"]["tidegate.dev/plugins"] = names.into();
    object
}

/// The same object in another namespace.
pub fn in_namespace(mut object: Value, namespace: &str) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}
