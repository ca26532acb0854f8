//! A Gateway's `spec.tls`: client certificates at the front and towards back ends. Also `subjectAltNames`.

use rcgen::{CertificateParams, SanType};

use super::gateway_api::{backend_refs, behind_gateway, wait_route_reason};
use super::*;
use crate::harness::{
    Authority, Ingress, condition, free_port, gateway_object, gateway_with, http_route, open_on, request,
};

fn validation(config_map: &str, mode: &str) -> Value {
    json!({"validation": {"mode": mode, "caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": config_map}]}})
}

fn https(name: &str, port: u16) -> Value {
    json!({"name": name, "port": port, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "server"}]}})
}

/// The responder for `host`, on a connection for `server_name`. `None` if the connection is refused.
async fn call(
    server: &Certificate,
    client: Option<&Certificate>,
    address: SocketAddr,
    [server_name, host]: [&'static str; 2],
) -> Option<String> {
    let stream = eventually("the port", async || tokio::net::TcpStream::connect(address).await.ok()).await;
    let stream = server
        .connector_as(client, "http/1.1")
        .connect(server_name.try_into().unwrap(), stream)
        .await
        .ok()?;
    let response = open_on(stream, request("GET", host, "/").body(body("")).unwrap()).await.ok()?;
    Some(responder(&Reply::read(response).await))
}

#[tokio::test]
async fn each_port_lets_in_the_clients_of_its_own_authority_and_one_with_none_lets_in_nobody() {
    let (staff, partners, server) = (Authority::new(), Authority::new(), Certificate::new(&["shop.test"]));
    let addresses @ [strict, partner, lenient, broken] = [(); 4].map(|()| free_port());
    let mut gateway = gateway_with(json!([
        https("strict", strict.port()),
        https("partner", partner.port()),
        https("lenient", lenient.port()),
        https("broken", broken.port()),
    ]));
    gateway["spec"]["tls"]["frontend"] = json!({"default": validation("staff", "AllowValidOnly"), "perPort": [
        {"port": partner.port(), "tls": validation("partners", "AllowValidOnly")},
        {"port": lenient.port(), "tls": validation("staff", "AllowInsecureFallback")},
        {"port": broken.port(), "tls": validation("missing", "AllowInsecureFallback")},
    ]});
    let secrets =
        documents(&[&staff.config_map("staff"), &partners.config_map("partners"), &server.secret("server")]);
    let route = http_route("shop", json!([{"backendRefs": backend_refs("shop")}]));
    let tidegate = serve(Setup::new(), &[&gateway, &route, &secrets, &app("shop")]).await;
    wait_route_reason(&tidegate, "HTTPRoute", "shop", "ResolvedRefs", "ResolvedRefs").await;

    let gateway = tidegate.wait_stored("Gateway", "web", |gateway| gateway["status"].is_object()).await;
    assert_eq!(condition(&gateway, "InsecureFrontendValidationMode")["status"], "True");
    let last = json!({"status": gateway["status"]["listeners"][3]});
    assert_eq!(condition(&last, "Accepted")["reason"], "NoValidCACertificate");
    assert_eq!(condition(&last, "ResolvedRefs")["reason"], "InvalidCACertificateRef");

    let [of_staff, of_partner] =
        [staff, partners].map(|authority| authority.issue(&CertificateParams::default()));
    for (client, expected) in [
        (None, [false, false, true, false]),
        (Some(&of_staff), [true, false, true, false]),
        (Some(&of_partner), [false, true, true, false]),
    ] {
        for (address, is_served) in addresses.into_iter().zip(expected) {
            let responder = call(&server, client, address, ["shop.test"; 2]).await;
            assert_eq!(responder.as_deref(), is_served.then_some("shop"), "{expected:?} at {address}");
        }
    }
}

#[tokio::test]
async fn on_the_shared_port_another_hosts_handshake_does_not_lead_past_the_validation() {
    let (staff, server) = (Authority::new(), Certificate::new(&["shop.test", "open.test"]));
    let mut gateway = gateway_with(json!([https("https", 443)]));
    gateway["spec"]["tls"]["frontend"]["default"] = validation("staff", "AllowValidOnly");
    let route = http_route("shop", json!([{"backendRefs": backend_refs("shop")}]));
    let open = Ingress::to("open.test", "shop").tls("open.test", "server");
    let setup = Setup::new().args(&["--tls-listen", "127.0.0.1:0"]).settings("shared-gateway: default/web");
    let parts: [&dyn std::fmt::Display; 6] =
        [&gateway, &route, &open, &staff.config_map("staff"), &server.secret("server"), &app("shop")];
    let mut tidegate = serve(setup, &parts).await;
    wait_route_reason(&tidegate, "HTTPRoute", "shop", "ResolvedRefs", "ResolvedRefs").await;
    let (address, client) = (tidegate.listener("tls").await, staff.issue(&CertificateParams::default()));

    assert_eq!(call(&server, Some(&client), address, ["shop.test"; 2]).await.unwrap(), "shop");
    assert_eq!(call(&server, None, address, ["shop.test"; 2]).await, None);
    assert_eq!(call(&server, None, address, ["open.test"; 2]).await.unwrap(), "shop");
    assert_eq!(call(&server, None, address, ["open.test", "shop.test"]).await.unwrap(), "421");
}

/// A route to the Service `vault`, whose server must have one of these names from this authority.
fn vault(authority: &Authority, server: &Mock, names: Value) -> String {
    let references = json!([{"group": "", "kind": "ConfigMap", "name": "ca"}]);
    let validation =
        json!({"hostname": "vault.inside", "caCertificateRefs": references, "subjectAltNames": names});
    let policy =
        json!({"targetRefs": [{"group": "", "kind": "Service", "name": "vault"}], "validation": validation});
    documents(&[
        &http_route("vault", json!([{"backendRefs": backend_refs("vault")}])),
        &service_at("vault", server.address()),
        &gateway_object("BackendTLSPolicy", "vault", policy),
        &authority.config_map("ca"),
    ])
}

#[tokio::test]
async fn subject_alt_names_take_the_place_of_the_hostname_in_the_check_but_not_in_the_handshake() {
    let (authority, server) = (Authority::new(), Mock::new().await);
    let mut params = CertificateParams::new(["*.mesh.test".to_owned()]).unwrap();
    params.subject_alt_names.push(SanType::URI("spiffe://mesh.test/vault".try_into().unwrap()));
    let (host, uri) =
        (|name| json!({"type": "Hostname", "hostname": name}), |name| json!({"type": "URI", "uri": name}));
    let steps = [
        (vault(&authority, &server, json!([])), "502"),
        (vault(&authority, &server, json!([host("other.test"), uri("spiffe://mesh.test/vault")])), "200"),
        (vault(&authority, &server, json!([uri("spiffe://mesh.test/other"), host("mesh.test")])), "502"),
        (vault(&authority, &server, json!([host("a.mesh.test")])), "200"),
        (vault(&Authority::new(), &server, json!([host("a.mesh.test")])), "502"),
        (vault(&authority, &server, json!([host("*.mesh.test")])), "200"),
    ];
    tokio::spawn(serve_tls(server, authority.issue(&params).acceptor()));
    let (tidegate, address) = behind_gateway(&[&app("unused")]).await;
    for (files, expected) in steps {
        tidegate.edit(files).await;
        let reply = wait_responder(address, expected, || request("GET", "vault.test", "/")).await;
        assert_eq!(reply.text() == "vault.inside", expected == "200");
    }
}

#[tokio::test]
async fn the_gateway_shows_its_certificate_to_a_back_end_and_sends_nothing_while_that_is_missing() {
    let (authority, server, address) = (Authority::new(), Mock::new().await, free_port());
    let identity = authority.issue(&CertificateParams::default());
    let common = documents(&[&vault(&authority, &server, json!([])), &identity.secret("identity")]);
    let own = authority.issue(&CertificateParams::new(["vault.inside".to_owned()]).unwrap());
    tokio::spawn(serve_tls(server, authority.acceptor(&own)));
    let tidegate = serve(Setup::new(), &[&common]).await;
    for (secret, expected, reason) in [
        (None, "502", Value::Null),
        (Some("identity"), "200", "ResolvedRefs".into()),
        (Some("missing"), "500", "InvalidClientCertificateRef".into()),
    ] {
        let mut gateway = gateway_with(json!([{"name": "http", "port": address.port(), "protocol": "HTTP"}]));
        if let Some(name) = secret {
            gateway["spec"]["tls"]["backend"]["clientCertificateRef"]["name"] = name.into();
        }
        tidegate.edit(documents(&[&common, &gateway])).await;
        wait_responder(address, expected, || request("GET", "vault.test", "/")).await;
        tidegate
            .wait_stored("Gateway", "web", |gateway| condition(gateway, "ResolvedRefs")["reason"] == reason)
            .await;
    }
}
