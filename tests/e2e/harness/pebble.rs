//! Pebble, the ACME server that Let's Encrypt makes for tests. The cluster tests use this too.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Certificate, Port, Program, Relay, body, open_on, request};

pub struct Pebble {
    pub address: SocketAddr,
    /// Every host resolves to this, where challenges are fetched.
    pub validation: Relay,
    /// The authority of the certificates that it issues. It has no key.
    pub root: Certificate,
    own: Certificate,
    server: Program,
    _dns: Program,
    _folder: TempDir,
}

impl Pebble {
    /// Its own certificate is valid for `own_ip`.
    pub async fn start(own_ip: &str, certificate_seconds: u32) -> Self {
        let (validation, own) =
            (Relay::start(Ipv4Addr::LOCALHOST).await, Certificate::new(&[own_ip, "pebble.test"]));
        let ports = [(); 4].map(|()| Port::reserve());
        let [address, management, dns, dns_management] = ports.each_ref().map(Port::address);
        let folder = TempDir::new().unwrap();
        let config = json!({"pebble": {
            "listenAddress": address, "managementListenAddress": management, "certificate": "own.pem", "privateKey": "own.pem",
            "httpPort": validation.address.port(), "certificateValidityPeriod": certificate_seconds,
        }});
        fs::write(folder.path().join("own.pem"), format!("{}{}", own.pem, own.key)).unwrap();
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();

        let mut command = Command::new("pebble-challtestsrv");
        command.args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]);
        let _dns = Program::start(
            command.args([format!("-dns01={dns}"), format!("-management={dns_management}")]),
            dns,
        )
        .await;
        let mut command = Command::new("pebble");
        command.args(["-strict", "-config=config.json", &format!("-dnsserver={dns}")]).current_dir(&folder);
        let server = Program::start(
            command.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0"),
            management,
        )
        .await;

        let stream = own.connect(management, "pebble.test", "http/1.1").await.unwrap();
        let root =
            open_on(stream, request("GET", "pebble.test", "/roots/0").body(body("")).unwrap()).await.unwrap();
        let root = Certificate { pem: super::Reply::read(root).await.text(), key: String::new() };
        Self { address, validation, root, own, server, _dns, _folder: folder }
    }

    /// The settings with which a Tidegate that reaches it at `address` orders from it.
    pub fn settings(&self, address: SocketAddr) -> Value {
        json!({
            "acme-directory": format!("https://{address}/dir"),
            "acme-email": "ops@example.com",
            "acme-ca-certificates": self.own.pem,
        })
    }

    pub fn orders(&self) -> usize {
        self.server.log().matches("POST /order-plz").count()
    }
}
