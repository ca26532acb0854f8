//! ExternalName Services, within the setting `external-backends`.

use super::gateway_api::behind_gateway;
use super::*;
use crate::gateway::kit::App;
use crate::harness::{Ingress, http_route, request};

fn external(name: &str, host: &str, port: u16) -> Value {
    let spec =
        json!({"type": "ExternalName", "externalName": host, "ports": [{"port": 80, "targetPort": port}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn a_name_is_served_only_while_it_or_its_address_is_listed() {
    let nas = App::start().await;
    let service = external("nas", "localhost", nas.address.port());
    let tidegate = serve(Setup::new().settings("{}"), &[&Ingress::to("nas.test", "nas"), &service]).await;
    let get = || request("GET", "nas.test", "/");
    wait_responder(tidegate.address, "503", get).await;
    tidegate.wait_log("external-backends does not list").await;
    for (listed, expected) in
        [("localhost", "200"), ("192.0.2.0/24", "503"), ("127.0.0.0/8", "200"), ("*.example.com", "503")]
    {
        tidegate.write("settings.yaml", json!({"external-backends": listed}));
        wait_responder(tidegate.address, expected, get).await;
    }
}

#[tokio::test]
async fn an_http_route_says_in_its_status_that_a_name_is_not_listed() {
    let route = http_route("nas", json!([{"backendRefs": [{"name": "nas", "port": 80}]}]));
    let (tidegate, address) = behind_gateway(&[&route, &external("nas", "localhost", 9)]).await;
    tidegate
        .wait_stored("HTTPRoute", "nas", |route| route["status"].to_string().contains("external-backends"))
        .await;
    wait_responder(address, "500", || request("GET", "nas.test", "/")).await;
}
