//! `tidegate hello`: a tiny app, so that the examples need nothing beyond the build.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::process::ExitCode;

use anyhow::Context;
use bytes::Bytes;
use http::Response;
use http::header::CONTENT_TYPE;
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Args {
    /// Whom to greet
    #[arg(long, env = "TARGET", default_value = "World")]
    target: String,
    /// The address to listen on; in a pod, 0.0.0.0 unless given
    #[arg(long, default_value_t = default_address())]
    address: IpAddr,
    /// The port to listen on
    #[arg(long, env = "PORT", default_value_t = 8080)]
    port: u16,
}

/// In a pod the gateway connects to the pod's IP address. Elsewhere loopback is enough, and keeps the app off
/// the network.
fn default_address() -> IpAddr {
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    if is_in_pod { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }.into()
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Args { target, address, port }: Args) -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener =
        TcpListener::bind((address, port)).await.with_context(|| format!("cannot listen on port {port}"))?;
    println!("greeting {target} on {}", listener.local_addr()?);
    let greeting = Bytes::from(format!("Hello {target}!\n"));
    loop {
        let (stream, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            _ = terminate.recv() => return Ok(ExitCode::SUCCESS),
        };
        let greeting = greeting.clone();
        let greet = service_fn(move |_| {
            let mut response = Response::new(Full::new(greeting.clone()));
            response
                .headers_mut()
                .insert(CONTENT_TYPE, http::HeaderValue::from_static("text/plain; charset=utf-8"));
            async { Ok::<_, Infallible>(response) }
        });
        tokio::spawn(async move {
            auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), greet).await
        });
    }
}
