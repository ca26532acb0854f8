//! An access rule is enforced, or blocks the route, on whichever object it is written.

use std::process::Command;

use super::gateway_api::backend_refs;
use super::*;
use crate::gateway::kit::App;
use crate::harness::{Ingress, free_port, gateway_object, gateway_with, http_route, nginx, request};

const ALLOWED_CLIENT: &str = "192.0.2.1";
const OTHER_CLIENT: &str = "198.51.100.1";

/// One object of each kind with the same access annotation, and the routes that lead to it at `KIND.test`.
struct GuardedObjects {
    documents: Vec<Value>,
    open_gateway: SocketAddr,
    guarded_gateway: SocketAddr,
}

impl GuardedObjects {
    fn new(app: SocketAddr, annotation: &str, value: &str) -> Self {
        let annotations = json!({nginx(annotation): value});
        let guarded = |mut object: Value| {
            object["metadata"]["annotations"] = annotations.clone();
            object
        };
        let [open_gateway, guarded_gateway] = [free_port(), free_port()];
        let listeners =
            |address: SocketAddr| json!([{"name": "http", "port": address.port(), "protocol": "HTTP"}]);
        let route = |kind, name: &str, parent| {
            let hosts = [format!("{name}.test")];
            let spec = json!({"parentRefs": [{"name": parent}], "hostnames": hosts, "rules": [{"backendRefs": backend_refs("app")}]});
            gateway_object(kind, name, spec)
        };
        let service = |name| {
            service_at(name, app).split("\n---\n").map(|text| text.parse().unwrap()).collect::<Vec<Value>>()
        };
        let knative = |kind: &str, name: &str, spec| json!({"apiVersion": "serving.knative.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let mut mapping = knative(
            "DomainMapping",
            "mapping.test",
            json!({"ref": {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "open"}}),
        );
        mapping["apiVersion"] = "serving.knative.dev/v1beta1".into();
        let mut canary = Ingress::to("canary.test", "app").with("canary", true).with("canary-weight", 100);
        canary.0["metadata"]["name"] = "twin".into();
        let locked = service("locked");
        let mut documents = vec![
            gateway_with(listeners(open_gateway)),
            guarded(gateway_object(
                "Gateway",
                "staff",
                json!({"gatewayClassName": "tidegate", "listeners": listeners(guarded_gateway)}),
            )),
            route("HTTPRoute", "gateway", "staff"),
            guarded(route("HTTPRoute", "httproute", "web")),
            guarded(route("GRPCRoute", "grpcroute", "web")),
            route("HTTPRoute", "neighbour", "web"),
            guarded(locked[0].clone()),
            locked[1].clone(),
            Ingress::to("service.test", "locked").0,
            guarded(mapping),
            super::app("open").0,
            super::app("template").template_annotation(&nginx(annotation), value).0,
            Ingress::to("template.test", "template").0,
            guarded(knative("Configuration", "alone", super::app("alone").0["spec"].clone())),
            knative("Route", "alone", json!({"traffic": [{"configurationName": "alone", "percent": 100}]})),
            Ingress::to("configuration.test", "alone").0,
            Ingress::to("canary.test", "app").0,
        ];
        documents.extend(service("app"));
        // On an Ingress, `tidegate run` refuses an annotation that cannot be enforced, and would not start.
        if annotation != "auth-snippet" {
            documents.push(canary.with(annotation, value).0);
        }
        Self { documents, open_gateway, guarded_gateway }
    }

    async fn start(&self) -> Tidegate {
        let parts: Vec<_> =
            self.documents.iter().map(|document| document as &dyn std::fmt::Display).collect();
        let tidegate = serve(Setup::new().settings("trusted-proxies: 127.0.0.1"), &parts).await;
        tidegate.wait_condition("DomainMapping", "mapping.test", "Ready", "True").await;
        tidegate.wait_condition("Route", "alone", "Ready", "True").await;
        tidegate.wait_ingresses().await;
        tidegate
    }

    async fn status(&self, tidegate: &Tidegate, kind: &str, client: &str) -> u16 {
        let address = match kind {
            "gateway" => self.guarded_gateway,
            "httproute" | "grpcroute" | "neighbour" => self.open_gateway,
            _ => tidegate.address,
        };
        eventually("the listener", async || tokio::net::TcpStream::connect(address).await.ok()).await;
        let from_client = request("GET", &format!("{kind}.test"), "/").header("x-forwarded-for", client);
        send(address, from_client).await.status.as_u16()
    }
}

const KINDS: [&str; 7] =
    ["gateway", "httproute", "grpcroute", "service", "mapping", "template", "configuration"];

#[tokio::test]
async fn an_allow_list_is_enforced_on_every_kind_of_object() {
    let app = App::start().await;
    let objects = GuardedObjects::new(app.address, "allowlist-source-range", ALLOWED_CLIENT);
    let tidegate = objects.start().await;
    for kind in KINDS.into_iter().chain(["canary"]) {
        assert_eq!(objects.status(&tidegate, kind, OTHER_CLIENT).await, 403, "{kind}");
        assert_eq!(objects.status(&tidegate, kind, ALLOWED_CLIENT).await, 200, "{kind}");
    }
    assert_eq!(objects.status(&tidegate, "neighbour", OTHER_CLIENT).await, 200);
}

#[tokio::test]
async fn what_cannot_be_enforced_blocks_every_kind_of_object_and_is_reported() {
    let app = App::start().await;
    let objects = GuardedObjects::new(app.address, "auth-snippet", "deny all;");
    let tidegate = objects.start().await;
    for kind in KINDS {
        assert_eq!(objects.status(&tidegate, kind, ALLOWED_CLIENT).await, 503, "{kind}");
    }
    assert_eq!(objects.status(&tidegate, "neighbour", OTHER_CLIENT).await, 200);
    for object in [
        "Gateway default/staff",
        "HTTPRoute default/httproute",
        "GRPCRoute default/grpcroute",
        "Service default/locked",
        "DomainMapping default/mapping.test",
        "Revision default/template-00001",
        "Configuration default/alone",
    ] {
        let event = tidegate.wait_log(&format!("{object}: {} blocks the route", nginx("auth-snippet"))).await;
        assert!(event.ends_with("(RouteBlocked)"), "{event}");
    }
    let mut check = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    let warnings =
        String::from_utf8(check.arg("check").arg(tidegate.path("apps")).output().unwrap().stderr).unwrap();
    assert_eq!(warnings.matches("this blocks the route").count(), KINDS.len(), "{warnings}");
}

#[tokio::test]
async fn a_guarded_rule_with_a_bad_match_is_closed_and_preflights_need_no_password() {
    let app = App::start().await;
    let path = |type_, value| json!([{"path": {"type": type_, "value": value}}]);
    let cors =
        json!([{"type": "CORS", "cors": {"allowOrigins": ["https://a.test"], "allowMethods": ["PUT"]}}]);
    let mut guarded = http_route(
        "guarded",
        json!([
            {"matches": path("RegularExpression", "/admin/(?!login).*"), "backendRefs": backend_refs("app")},
            {"matches": path("PathPrefix", "/api"), "filters": cors, "backendRefs": backend_refs("app")},
        ]),
    );
    guarded["metadata"]["annotations"] = json!({nginx("auth-type"): "basic", nginx("auth-secret"): "users"});
    let open = http_route("open", json!([{"backendRefs": backend_refs("app")}]));
    let parts: [&dyn std::fmt::Display; 4] =
        [&guarded, &open, &service_at("app", app.address), &access::secret(access::USERS)];
    let (_tidegate, address) = gateway_api::behind_gateway(&parts).await;
    wait_responder(address, "401", || request("GET", "a.test", "/api")).await;
    for (path, status) in [("/admin/users", 500), ("/other", 200)] {
        assert_eq!(send(address, request("GET", "a.test", path)).await.status, status, "{path}");
    }
    let preflight = request("OPTIONS", "a.test", "/api").header("origin", "https://a.test");
    assert_eq!(send(address, preflight.header("access-control-request-method", "PUT")).await.status, 204);
}
