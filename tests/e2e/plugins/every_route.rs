//! A run in which every way to reach an app leads through the Plugin `subject`.

use super::*;
use crate::gateway::kit::App;
use crate::harness::{Ingress, Tidegate, request, with_plugins};

pub struct EveryRoute {
    pub tidegate: Tidegate,
    pub ways: Vec<Way>,
    /// An app with no plugins, at the Kubernetes Service `plain`.
    pub plain: App,
}

/// One way to reach an app.
pub struct Way {
    pub host: &'static str,
    pub address: SocketAddr,
}

impl Way {
    pub fn get(&self, path: &str) -> Builder {
        request("GET", self.host, path)
    }

    pub fn is_extension_ref(&self) -> bool {
        self.host.starts_with("extension-")
    }
}

impl EveryRoute {
    /// `objects` go into `apps/app.yaml`, which a test may edit. The routes are in another file.
    pub async fn start(objects: &[Value]) -> Self {
        let plain = App::start().await;
        let guarded = |object| with_plugins(object, "subject");
        let ((web, at_web), (private, at_private)) = (gateway("web"), gateway("private"));
        let route = |kind, name: &str, parent, rule: Value| {
            let spec = json!({"parentRefs": [{"name": parent}], "hostnames": [format!("{name}.test")], "rules": [rule]});
            gateway_object(kind, name, spec)
        };
        let to = |name| json!({"backendRefs": backend_refs(name)});
        let knative_route = |name, configuration| {
            let spec = json!({"traffic": [{"configurationName": configuration, "percent": 100}]});
            json!({"apiVersion": "serving.knative.dev/v1", "kind": "Route", "metadata": {"name": name}, "spec": spec})
        };
        let mapping = |host, service| {
            let spec =
                json!({"ref": {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": service}});
            json!({"apiVersion": "serving.knative.dev/v1beta1", "kind": "DomainMapping", "metadata": {"name": host}, "spec": spec})
        };
        let tagged = json!([{"latestRevision": true, "percent": 100, "tag": "new"}]);
        let [locked, locked_endpoints] = kube_service("locked", plain.address);
        let filters = [extension_ref("subject")];
        let mut routes = vec![
            web,
            guarded(private),
            app("open"),
            guarded(Service(app("shop")).traffic(tagged).0),
            guarded(locked),
            locked_endpoints,
            guarded(knative_route("route", "open")),
            knative_route("side", "shop"),
            guarded(mapping("mapping.test", "open")),
            mapping("mapping-to-knative.test", "shop"),
            guarded(Ingress::to("ingress.test", "plain").0),
            Ingress::to("ingress-to-knative.test", "shop").0,
            Ingress::to("ingress-to-service.test", "locked").0,
            route("HTTPRoute", "gateway", "private", to("plain")),
            guarded(route("HTTPRoute", "httproute", "web", to("plain"))),
            guarded(route("GRPCRoute", "grpcroute", "web", to("plain"))),
            route("HTTPRoute", "httproute-to-knative", "web", to("shop")),
            route("HTTPRoute", "httproute-to-service", "web", to("locked")),
            route(
                "HTTPRoute",
                "extension-rule",
                "web",
                json!({"filters": filters, "backendRefs": backend_refs("plain")}),
            ),
            route(
                "GRPCRoute",
                "extension-grpc",
                "web",
                json!({"filters": filters, "backendRefs": backend_refs("plain")}),
            ),
            route(
                "HTTPRoute",
                "extension-backend",
                "web",
                json!({"backendRefs": [{"name": "plain", "port": 80, "filters": filters}]}),
            ),
        ];
        routes.extend(kube_service("plain", plain.address));
        let tidegate = setup().file("apps/routes.yaml", yaml(&routes)).app(yaml(objects)).start().await;

        let public = [
            "shop",
            "new-shop",
            "route",
            "side",
            "mapping.test",
            "mapping-to-knative.test",
            "ingress.test",
            "ingress-to-knative.test",
            "ingress-to-service.test",
        ];
        let behind_web = [
            "httproute.test",
            "grpcroute.test",
            "httproute-to-knative.test",
            "httproute-to-service.test",
            "extension-rule.test",
            "extension-grpc.test",
            "extension-backend.test",
        ];
        let mut ways = Vec::from(public.map(|host| Way { host, address: tidegate.address }));
        ways.extend(behind_web.map(|host| Way { host, address: at_web }));
        ways.push(Way { host: "gateway.test", address: at_private });
        ways.push(Way { host: "shop.default.svc.cluster.local", address: tidegate.internal_address });
        Self { tidegate, ways, plain }
    }

    /// Waits until a GET of `path` has the wanted reply on every way.
    pub async fn wait_replies(&self, path: &str, is_wanted: impl Fn(&Reply) -> bool) {
        self.wait_replies_to(|way| way.get(path), is_wanted).await;
    }

    pub async fn wait_replies_to(
        &self,
        request: impl Fn(&Way) -> Builder,
        is_wanted: impl Fn(&Reply) -> bool,
    ) {
        for way in &self.ways {
            wait_reply(way.address, || request(way), &is_wanted).await;
        }
    }

    /// Waits until every way refuses even a valid user: with a 500 as Gateway API asks of a filter, or else a 503.
    pub async fn wait_blocked(&self) {
        for way in &self.ways {
            let status = if way.is_extension_ref() { 500 } else { 503 };
            let is_blocked = |reply: &Reply| {
                reply.status == status
                    && matches!(reply.header("tidegate-reason"), Some("Blocked" | "InvalidRoute"))
            };
            wait_reply(way.address, || signed_in(way.get("/")), is_blocked).await;
        }
    }
}
