//! Starts nginx and Tidegate on loopback, each in front of an app of its own and configured to do the same.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::app::App;
use crate::case::AppKind;
use crate::fragment::Io;
use crate::harness::{Certificate, Ingress, Port, Program, Setup, Tidegate, documents, eventually};

pub struct Proxy {
    pub app: Arc<App>,
    http1: SocketAddr,
    /// nginx needs a port of its own for HTTP/2 in cleartext.
    http2: SocketAddr,
    tls: SocketAddr,
    certificate: Certificate,
}

/// Dropping it kills nginx, which runs as a single process.
pub struct Nginx {
    _process: Program,
    _folder: TempDir,
}

impl Nginx {
    /// Runs the folder's `nginx.conf`, and returns once it listens at `address`.
    pub async fn start(folder: TempDir, address: SocketAddr) -> Self {
        let mut command = Command::new("nginx");
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        Self { _process: Program::start(&mut command, address).await, _folder: folder }
    }
}

impl Proxy {
    pub async fn connect(&self, tls: bool, is_http2: bool) -> Box<dyn Io> {
        if tls {
            let alpn = if is_http2 { "h2" } else { "http/1.1" };
            let stream = self.certificate.connect(self.tls, AppKind::Http1.host(), alpn).await.unwrap();
            stream.get_ref().0.set_nodelay(true).unwrap();
            return Box::new(stream);
        }
        let stream = TcpStream::connect(if is_http2 { self.http2 } else { self.http1 }).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Box::new(stream)
    }
}

/// A Kubernetes Service with port 80, and the EndpointSlice that leads it to this port of loopback.
pub fn service_at(name: &str, port: u16) -> [Value; 2] {
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]},
    });
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
        "ports": [{"port": port}], "endpoints": [{"addresses": ["127.0.0.1"]}],
    });
    [service, slice]
}

pub async fn start_tidegate(certificate: &Certificate) -> (Proxy, Tidegate) {
    let (app, ports) = App::start(certificate).await;
    let mut setup = Setup::new().args(&["--tls-listen", "127.0.0.1:0"]).app(certificate.secret("tls"));
    if let Some(program) = std::env::var_os("TIDEGATE") {
        setup = setup.program(&std::path::absolute(Path::new(&program)).unwrap());
    }
    for (kind, port) in AppKind::ALL.into_iter().zip(ports) {
        let name = kind.host().strip_suffix(".test").unwrap();
        let [service, slice] = service_at(name, port);
        let ingress = Ingress::to(kind.host(), name)
            .tls(kind.host(), "tls")
            .with("ssl-redirect", false)
            .with("backend-protocol", name.to_uppercase());
        setup = setup.file(&format!("apps/{name}.yaml"), documents(&[&service, &slice, &ingress]));
    }
    let mut tidegate = setup.start().await;
    tidegate.wait_ingresses().await;
    let (address, tls) = (tidegate.address, tidegate.listener("tls").await);
    eventually("the certificate", async || certificate.connect(tls, AppKind::Http1.host(), "h2").await.ok())
        .await;
    (Proxy { app, http1: address, http2: address, tls, certificate: certificate.clone() }, tidegate)
}

pub async fn start_nginx(certificate: &Certificate) -> (Proxy, Nginx) {
    let (app, ports) = App::start(certificate).await;
    let reserved = [(); 3].map(|()| Port::reserve());
    let [http1, http2, tls] = reserved.each_ref().map(Port::address);

    let folder = TempDir::new().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("nginx.conf", include_str!("nginx.conf"));
    write("certificate.pem", &format!("{}{}", certificate.pem, certificate.key));
    write("listen.conf", &format!("listen {http1}; listen {http2} http2; listen {tls} ssl http2;"));
    let upstreams = AppKind::ALL.into_iter().zip(ports);
    let upstreams = upstreams.map(|(kind, port)| {
        format!("upstream {} {{ server 127.0.0.1:{port}; keepalive 32; }}\n", kind.host())
    });
    write("upstreams.conf", &upstreams.collect::<String>());

    let nginx = Nginx::start(folder, tls).await;
    (Proxy { app, http1, http2, tls, certificate: certificate.clone() }, nginx)
}
