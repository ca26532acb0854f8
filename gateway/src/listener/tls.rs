//! A client's TLS handshake. Its server name decides whether it ends here, and what the connection carries.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use tidegate_plugin::ClientCertificates;
use tidegate_proto::{Listener, TcpMode};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::StartHandshake;

use super::client_hello;
use super::handshake::{Addresses, Established, HANDSHAKE_TIMEOUT};
use super::state::{ListenerState, WorkerState};
use super::tls_config::{Purpose, TlsConfigs};
use crate::http::{CoalescedWriter, Socket};
use crate::pipeline::ConnectionInfo;
use crate::router::TlsUse;

pub(super) async fn accept(
    worker: &WorkerState,
    listener: Listener,
    configs: &TlsConfigs,
    stream: TcpStream,
    addresses: Addresses,
) -> Option<Established> {
    let handshake = timeout(HANDSHAKE_TIMEOUT, handshake(worker, listener, configs, stream, addresses));
    let outcome = handshake.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    outcome.inspect_err(|error| report_failure(&worker.listeners, addresses.source.ip(), error)).ok()
}

async fn handshake(
    worker: &WorkerState,
    listener: Listener,
    configs: &TlsConfigs,
    stream: TcpStream,
    addresses: Addresses,
) -> io::Result<Established> {
    let (hello, hello_bytes) = client_hello::read(&stream).await?;
    let server_name: Option<Box<str>> = hello.client_hello().server_name().map(Into::into);
    let (name, stream) = (server_name.as_deref().unwrap_or_default(), CoalescedWriter::new(stream));

    let tls_use = worker.pipeline.config.table.load().tls_use(listener, name);
    let validation = match tls_use {
        TlsUse::Https(validation) => validation,
        TlsUse::Tcp(listener, TcpMode::Terminate) => {
            let stream =
                StartHandshake::from_parts(hello, stream).into_stream(configs.get(Purpose::Tcp)?).await?;
            return Established::tcp(
                Socket::Tls(Box::new(stream.into())),
                listener,
                addresses,
                server_name,
                Vec::new(),
            );
        }
        TlsUse::Tcp(listener, _) => {
            return Established::tcp(Socket::Plain(stream), listener, addresses, server_name, hello_bytes);
        }
    };
    let verified_for = validation.as_ref().filter(|(_, wanted)| !wanted.is_optional).map(|(port, _)| *port);
    let of_gateway = validation.map(|(_, wanted)| wanted.authorities).unwrap_or_default();
    let purpose = if verified_for.is_some() {
        Purpose::HttpsWithValidCertificate(of_gateway)
    } else {
        let mut authorities = worker.pipeline.client_authorities(listener, name);
        authorities.extend(of_gateway);
        if authorities.is_empty() { Purpose::Https } else { Purpose::HttpsWithAnyCertificate(authorities) }
    };
    let asks_for_certificate = purpose != Purpose::Https;
    let stream = StartHandshake::from_parts(hello, stream).into_stream(configs.get(purpose)?).await?;

    let (_, session) = stream.get_ref();
    let chain = session.peer_certificates().into_iter().flatten().map(|der| Bytes::copy_from_slice(der));
    let certificates = asks_for_certificate.then(|| ClientCertificates::new(chain));
    let info = ConnectionInfo::tls(listener, addresses.source.ip(), server_name, certificates, verified_for);
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    Ok(Established::Http { socket: Socket::Tls(Box::new(stream.into())), info, is_http2 })
}

fn report_failure(state: &ListenerState, client: IpAddr, error: &io::Error) {
    use rustls::Error::{
        AlertReceived, General, InvalidCertificate, InvalidMessage, NoApplicationProtocol,
        NoCertificatesPresented, PeerIncompatible,
    };
    let cause = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(General(message)) if message.contains("no server certificate") => "NoCertificate",
        Some(AlertReceived(_)) => "ClientAlert",
        Some(PeerIncompatible(_) | NoApplicationProtocol) => "Incompatible",
        Some(InvalidCertificate(_) | NoCertificatesPresented) => "ClientCertificate",
        Some(InvalidMessage(_)) => "NotTls",
        Some(_) => "ProtocolError",
        None if error.kind() == io::ErrorKind::TimedOut => "Timeout",
        None => "ClientClosed",
    };
    state.metrics.tls_handshake_failures.with_label_values(&[cause]).inc();
    // Scanners fail handshakes all day, and must not be able to flood the log.
    if state.tls_failure_log.allows(Duration::from_secs(1)) {
        tracing::warn!(cause, %client, %error, "a TLS handshake failed");
    }
}
