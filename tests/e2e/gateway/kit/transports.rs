//! One request over any combination of protocol and TLS, with the test as both the client and the app.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;
use h2::client::ResponseFuture;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{Request, Response};
use tidegate_proto::{BackendTls, Listener, Pool, Private, Protocol, Route, RouteId, Trust, Update};
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadHalf, WriteHalf,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::standalone::{Standalone, route};
use super::traffic::Client;
use super::wire::Mock;
use crate::harness::{Certificate, DEADLINE, host, soon};

/// A connection, with or without TLS.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// What is spoken on each side of the gateway.
#[derive(Clone, Copy, Debug)]
pub struct Transports {
    pub client: Client,
    pub client_tls: bool,
    pub app: Protocol,
    pub app_tls: bool,
}

/// A gateway of its own that serves a mock as the Service `app`.
pub struct Proxy {
    pub gateway: Standalone,
    pub transports: Transports,
    /// The listener that suits `transports`.
    pub address: SocketAddr,
    app: Mock,
    pub certificate: Certificate,
}

/// The sending direction of a body or a tunnel.
pub enum Sender {
    Http1 { half: WriteHalf<Box<dyn Io>>, chunked: bool },
    Http2(SendStream<Bytes>),
}

/// The receiving direction of a body or a tunnel.
pub enum Receiver {
    Http1 { half: BufReader<ReadHalf<Box<dyn Io>>>, chunked: bool },
    Http2(RecvStream),
}

/// The client's wait for a response head.
pub enum PendingResponse {
    Http1(BufReader<ReadHalf<Box<dyn Io>>>),
    Http2(ResponseFuture),
}

/// The app's means to send a response head.
pub enum Responder {
    Http1(WriteHalf<Box<dyn Io>>),
    Http2(SendResponse<Bytes>),
}

impl Transports {
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for client in Client::BOTH {
            for app in [Protocol::Http1, Protocol::H2c] {
                for (client_tls, app_tls) in [(false, false), (true, false), (false, true), (true, true)] {
                    all.push(Self { client, client_tls, app, app_tls });
                }
            }
        }
        all
    }
}

/// Runs `test` on all of these at once, and names every one on which it fails.
pub async fn test_each(transports: impl IntoIterator<Item = Transports>, test: impl AsyncFn(Proxy)) {
    let test = &test;
    let runs = transports.into_iter().map(|transports| async move {
        let run = Box::pin(async { test(Proxy::start(transports).await).await });
        AssertUnwindSafe(run).catch_unwind().await.is_err().then(|| format!("{transports:?}"))
    });
    let failed: Vec<_> = join_all(runs).await.into_iter().flatten().collect();
    assert!(failed.is_empty(), "failed on:\n{}", failed.join("\n"));
}

impl Proxy {
    pub async fn start(transports: Transports) -> Self {
        let (app, certificate) = (Mock::new().await, Certificate::new(&[&host("app")]));
        let mut gateway =
            Standalone::start(&["--tls-listen", "127.0.0.1:0", "--threads", "1", "--shutdown-delay", "0s"])
                .await;
        gateway.set("app", Pool { protocol: transports.app, ..app.pool() }).await;
        let mut route = Route { certificates: vec![offered(&certificate)], ..route("app", "app") };
        // The apps of all transports share the test's thread, so a handshake may take more than the default second.
        route.hosts[0].rules[0].forwarding.connect_timeout = Some(DEADLINE);
        if transports.app_tls {
            route.hosts[0].rules[0].forwarding.tls = Some(BackendTls::new(host("app"), Trust::Anyone));
        }
        gateway
            .update(Update { routes: [(RouteId::new("app"), Some(route))].into(), ..Update::default() })
            .await;
        let address =
            if transports.client_tls { gateway.process.listener("tls").await } else { gateway.address };
        Self { gateway, transports, address, app, certificate }
    }

    /// Connects as a client. Dropping the connection resets it, since a FIN would wait behind any unsent bytes.
    pub async fn connect(&self) -> Box<dyn Io> {
        if self.transports.client_tls {
            let alpn = match self.transports.client {
                Client::Http1 => "http/1.1",
                Client::Http2 => "h2",
            };
            let stream = self.certificate.connect(self.address, &host("app"), alpn).await.unwrap();
            configure(stream.get_ref().0);
            return Box::new(stream);
        }
        let stream = TcpStream::connect(self.address).await.unwrap();
        configure(&stream);
        Box::new(stream)
    }

    /// Sends the head of a POST. Without a length, an HTTP/1.1 body is chunked.
    pub async fn post(&self, length: Option<usize>) -> (Sender, PendingResponse) {
        match self.transports.client {
            Client::Http1 => self.send_http1_head("POST /", &framing(length)).await,
            Client::Http2 => {
                let mut request = Request::post(self.url());
                if let Some(length) = length {
                    request = request.header("content-length", length);
                }
                self.send_http2_head(request.body(()).unwrap()).await
            }
        }
    }

    /// Asks for a WebSocket: by `Upgrade` over HTTP/1.1, and by the extended CONNECT of RFC 8441 over HTTP/2.
    pub async fn websocket(&self) -> (Sender, PendingResponse) {
        match self.transports.client {
            Client::Http1 => {
                let headers = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                               Sec-WebSocket-Protocol: chat\r\nSec-WebSocket-Key: c2l4dGVlbiBieXRlcyEhIQ==";
                self.send_http1_head("GET /", headers).await
            }
            Client::Http2 => {
                let request = Request::connect(self.url())
                    .extension(h2::ext::Protocol::from_static("websocket"))
                    .header("sec-websocket-version", 13)
                    .header("sec-websocket-protocol", "chat");
                self.send_http2_head(request.body(()).unwrap()).await
            }
        }
    }

    /// Sends a request such as `GET /`, with header lines that are joined by CRLF.
    pub async fn send_http1_head(&self, line: &str, headers: &str) -> (Sender, PendingResponse) {
        let (reader, half) = tokio::io::split(self.connect().await);
        let head = format!("{line} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n\r\n", host("app"));
        (Sender::after_head(half, &head).await, PendingResponse::Http1(BufReader::new(reader)))
    }

    async fn send_http2_head(&self, request: Request<()>) -> (Sender, PendingResponse) {
        let (mut client, mut connection) = h2::client::handshake(self.connect().await).await.unwrap();
        let mut pings = connection.ping_pong().unwrap();
        tokio::spawn(connection);
        if request.method() == "CONNECT" {
            // The gateway's SETTINGS come before its answer to a ping.
            soon("a pong", pings.ping(h2::Ping::opaque())).await.unwrap();
            assert!(client.is_extended_connect_protocol_enabled(), "extended CONNECT is not offered");
        }
        let (response, stream) = client.send_request(request, false).unwrap();
        (Sender::Http2(stream), PendingResponse::Http2(response))
    }

    fn url(&self) -> String {
        format!("{}://{}/", if self.transports.client_tls { "https" } else { "http" }, host("app"))
    }

    /// Takes the next request as the app.
    pub async fn accept(&self) -> (Receiver, Responder) {
        if self.transports.app == Protocol::Http1 {
            let (_, receiver, responder) = self.accept_http1().await;
            return (receiver, responder);
        }
        let mut server = h2::server::handshake(self.accept_connection().await).await.unwrap();
        let (request, responder) = soon("a request", server.accept()).await.unwrap().unwrap();
        tokio::spawn(async move { while let Some(Ok(_)) = server.accept().await {} });
        (Receiver::Http2(request.into_body()), Responder::Http2(responder))
    }

    /// Takes the next request as an app that speaks HTTP/1.1, whatever its pool says. Returns the head too.
    pub async fn accept_http1(&self) -> (String, Receiver, Responder) {
        let (reader, writer) = tokio::io::split(self.accept_connection().await);
        let (head, receiver) = Receiver::after_head(BufReader::new(reader)).await;
        (head, receiver, Responder::Http1(writer))
    }

    async fn accept_connection(&self) -> Box<dyn Io> {
        let stream = self.app.accept().await.0.into_inner();
        if !self.transports.app_tls {
            return Box::new(stream);
        }
        let mut config = rustls::ServerConfig::clone(self.certificate.acceptor().config());
        if self.transports.app == Protocol::H2c {
            config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        }
        Box::new(soon("a handshake", TlsAcceptor::from(Arc::new(config)).accept(stream)).await.unwrap())
    }
}

impl PendingResponse {
    /// Returns the status, the header lines in lower case, and the body.
    pub async fn head(self) -> (u16, String, Receiver) {
        match self {
            Self::Http1(half) => {
                let (head, receiver) = Receiver::after_head(half).await;
                (head[9..12].parse().unwrap(), head.to_lowercase(), receiver)
            }
            Self::Http2(response) => {
                let (head, body) = soon("a response", response).await.unwrap().into_parts();
                let lines = head
                    .headers
                    .iter()
                    .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
                (head.status.as_u16(), lines.collect::<String>().to_lowercase(), Receiver::Http2(body))
            }
        }
    }
}

impl Responder {
    /// Sends a response head. Without a length, an HTTP/1.1 body is chunked.
    pub async fn respond(self, status: u16, length: Option<usize>) -> Sender {
        match self {
            Self::Http1(_) => self.respond_http1(status, &framing(length)).await,
            Self::Http2(mut responder) => {
                let mut response = Response::builder().status(status);
                if let Some(length) = length {
                    response = response.header("content-length", length);
                }
                Sender::Http2(responder.send_response(response.body(()).unwrap(), false).unwrap())
            }
        }
    }

    /// Sends a response head with these header lines, which are joined by CRLF.
    pub async fn respond_http1(self, status: u16, headers: &str) -> Sender {
        let Self::Http1(half) = self else { panic!("the request came over HTTP/2") };
        Sender::after_head(half, &format!("HTTP/1.1 {status} Any\r\n{headers}\r\n\r\n")).await
    }
}

impl Sender {
    async fn after_head(mut half: WriteHalf<Box<dyn Io>>, head: &str) -> Self {
        half.write_all(head.as_bytes()).await.unwrap();
        half.flush().await.unwrap();
        Self::Http1 { half, chunked: is_chunked(head) }
    }

    /// Waits for as long as the receiver applies back pressure.
    pub async fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Http1 { half, chunked } => {
                if *chunked {
                    half.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
                        .await?;
                } else {
                    half.write_all(bytes).await?;
                }
                half.flush().await
            }
            Self::Http2(stream) => {
                while !bytes.is_empty() {
                    stream.reserve_capacity(bytes.len());
                    while stream.capacity() == 0 {
                        let granted = poll_fn(|context| stream.poll_capacity(context)).await;
                        granted.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
                    }
                    let (now, later) = bytes.split_at(stream.capacity().min(bytes.len()));
                    stream.send_data(Bytes::copy_from_slice(now), false).map_err(io::Error::other)?;
                    bytes = later;
                }
                Ok(())
            }
        }
    }

    /// Ends a body.
    pub async fn finish(&mut self) {
        match self {
            Self::Http1 { chunked: false, .. } => {}
            Self::Http1 { .. } => self.send(b"").await.unwrap(),
            Self::Http2(stream) => stream.send_data(Bytes::new(), true).unwrap(),
        }
    }

    /// Closes this direction of a tunnel, and leaves the other open.
    pub async fn half_close(&mut self) {
        match self {
            Self::Http1 { half, .. } => half.shutdown().await.unwrap(),
            Self::Http2(_) => self.finish().await,
        }
    }
}

impl Receiver {
    async fn after_head(mut half: BufReader<ReadHalf<Box<dyn Io>>>) -> (String, Self) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let read = soon("a head", half.read_line(&mut head)).await.unwrap();
            assert_ne!(read, 0, "closed in the middle of the head {head:?}");
        }
        let chunked = is_chunked(&head);
        (head, Self::Http1 { half, chunked })
    }

    /// The next bytes to arrive, or none at the end.
    pub async fn next(&mut self) -> Vec<u8> {
        soon("more of a body", self.read_piece()).await.unwrap()
    }

    /// Reads until at least `count` bytes have arrived.
    pub async fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < count {
            let piece = self.next().await;
            assert!(!piece.is_empty(), "ended after {} of {count} bytes", bytes.len());
            bytes.extend(piece);
        }
        bytes
    }

    async fn read_piece(&mut self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::Http1 { half, chunked: true } => {
                let mut line = String::new();
                half.read_line(&mut line).await?;
                let size = usize::from_str_radix(line.trim_end(), 16)?;
                let mut piece = vec![0; size + 2];
                half.read_exact(&mut piece).await?;
                piece.truncate(size);
                Ok(piece)
            }
            Self::Http1 { half, .. } => {
                let piece = half.fill_buf().await?.to_vec();
                half.consume(piece.len());
                Ok(piece)
            }
            Self::Http2(stream) => {
                let piece = stream.data().await.transpose()?.unwrap_or_default();
                stream.flow_control().release_capacity(piece.len())?;
                Ok(piece.into())
            }
        }
    }
}

/// The certificate as the public listener offers it.
pub fn offered(certificate: &Certificate) -> tidegate_proto::Certificate {
    tidegate_proto::Certificate {
        listener: Listener::Public,
        names: Vec::new(),
        source: "default/app".into(),
        pem: Some((certificate.pem.clone(), Private(certificate.key.clone()))),
    }
}

fn configure(stream: &TcpStream) {
    stream.set_nodelay(true).unwrap();
    stream.set_zero_linger().unwrap();
}

fn framing(length: Option<usize>) -> String {
    length.map_or("Transfer-Encoding: chunked".into(), |length| format!("Content-Length: {length}"))
}

fn is_chunked(head: &str) -> bool {
    head.to_lowercase().contains("transfer-encoding: chunked")
}
