//! The commands against a mock API server: through a proxy, and while no scaler leads.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::harness::{Certificate, soon};

/// The requests that a mock has received.
type RequestLog = Arc<Mutex<Vec<String>>>;

/// A cluster with no objects, whose settings are refused and whose scalers answer 503. It throttles the first
/// request, which a command must then send again.
async fn api_server() -> (SocketAddr, RequestLog) {
    let (listener, log) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), RequestLog::default());
    let (address, paths) = (listener.local_addr().unwrap(), log.clone());
    let service = service_fn(move |request: http::Request<_>| {
        let path = request.uri().path();
        paths.lock().push(path.into());
        let (status, body) = match path.rsplit('/').next().unwrap() {
            "overview" => (503, String::new()),
            _ if paths.lock().len() == 1 => (429, String::new()),
            "tidegate-settings" => (200, json!({"data": {"settings.yaml": "min-scale: many"}}).to_string()),
            _ => (200, json!({"metadata": {}, "items": []}).to_string()),
        };
        std::future::ready(Ok::<_, Infallible>(http::Response::builder().status(status).body(body).unwrap()))
    });
    let acceptor = Certificate::new(&["cluster.test"]).acceptor();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let stream = TokioIo::new(acceptor.accept(stream).await.unwrap());
            tokio::spawn(http1::Builder::new().serve_connection(stream, service.clone()));
        }
    });
    (address, log)
}

/// An HTTP proxy whose every tunnel leads to `server`.
async fn proxy_to(server: SocketAddr) -> (SocketAddr, RequestLog) {
    let (listener, log) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), RequestLog::default());
    let (address, requests) = (listener.local_addr().unwrap(), log.clone());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut client).lines();
            let request = lines.next_line().await.unwrap().unwrap();
            requests.lock().push(request);
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut server = TcpStream::connect(server).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (address, log)
}

/// Runs a command on the cluster with this entry in the kubeconfig, and returns its standard error.
async fn run(line: &str, mut cluster: Value, environment: &[(&str, &str)]) -> String {
    cluster["insecure-skip-tls-verify"] = true.into();
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command
        .args(line.split(' '))
        .env_clear()
        .env("KUBECONFIG", file.path())
        .envs(environment.iter().copied());
    String::from_utf8(soon(line, command.output()).await.unwrap().stderr).unwrap()
}

#[tokio::test]
async fn every_command_goes_through_the_proxy_of_the_environment_or_the_kubeconfig() {
    let (server, paths) = api_server().await;
    let (proxy, tunnels) = proxy_to(server).await;
    let (bare, url, remote) = (proxy.to_string(), format!("http://{proxy}"), "https://cluster.test:6443");
    for (cluster, environment) in [
        (json!({"server": remote}), ("HTTPS_PROXY", url.as_str())),
        (json!({"server": remote}), ("https_proxy", bare.as_str())),
        (json!({"server": remote, "proxy-url": url}), ("NO_PROXY", "cluster.test")),
    ] {
        for line in ["status", "why app", "stop app", "migrate"] {
            let errors = run(line, cluster.clone(), &[environment]).await;
            assert!(!std::mem::take(&mut *paths.lock()).is_empty(), "{line} with {environment:?}: {errors}");
            assert_eq!(std::mem::take(&mut *tunnels.lock())[0], "CONNECT cluster.test:6443 HTTP/1.1");
        }
    }

    let errors =
        run("status", json!({"server": format!("https://{server}")}), &[("HTTPS_PROXY", &url)]).await;
    assert!(!paths.lock().is_empty() && tunnels.lock().is_empty(), "this machine needs no proxy: {errors}");
}

#[tokio::test]
async fn with_no_leader_status_sends_one_request_and_names_the_cause() {
    let (server, paths) = api_server().await;
    let notes = run("status", json!({"server": format!("https://{server}")}), &[]).await;
    assert!(notes.contains("no scaler leads"), "{notes}");
    assert!(
        notes
            .contains("warning: ConfigMap tidegate-system/tidegate-settings is refused because of min-scale")
    );
    assert_eq!(paths.lock().iter().filter(|path| path.ends_with("/overview")).count(), 1);
}
