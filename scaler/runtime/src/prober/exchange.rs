//! Runs one try of a check, on a new connection.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use http::header::{CONNECTION, CONTENT_TYPE, HOST, TE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::errno::Errno;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use super::check::{Check, Handler};

/// How much of an answer is read.
const MAX_BODY_BYTES: usize = 10 * 1024;

/// A gRPC frame that holds `HealthCheckResponse { status: SERVING }`.
const SERVING: &[u8] = &[0, 0, 0, 0, 2, 0x08, 1];

/// Why a try did not pass.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// No connection could be made.
    #[error("cannot connect to port {0}: {1}")]
    Connect(u16, io::Error),
    /// The app took too long.
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    /// The exchange broke off.
    #[error("no valid HTTP answer: {0}")]
    Http(Box<dyn std::error::Error + Send + Sync>),
    /// The status is outside 200 to 399.
    #[error("the app answered {0}")]
    Status(StatusCode),
    /// The gRPC call failed.
    #[error("the gRPC health call ended with status {0:?}")]
    Grpc(String),
    /// The gRPC call gave another answer than `SERVING`.
    #[error("the gRPC health service does not say SERVING")]
    NotServing,
}

impl Check {
    /// Tries once, within the probe's timeout.
    pub async fn run(&self, ip: IpAddr) -> Result<(), Failure> {
        self.run_with_connect_timeout(ip, self.timing.timeout).await
    }

    pub(super) async fn run_with_connect_timeout(
        &self,
        ip: IpAddr,
        connect_timeout: Duration,
    ) -> Result<(), Failure> {
        let address = SocketAddr::new(ip, self.port);
        let socket = new_socket(ip).await.map_err(|error| Failure::Connect(self.port, error))?;
        let exchange = async {
            let stream = timeout(connect_timeout, connect(socket, address))
                .await
                .map_err(|_| Failure::Timeout(connect_timeout))?
                .map_err(|error| Failure::Connect(self.port, error))?;
            match &self.handler {
                Handler::Tcp => Ok(()),
                Handler::Http { path, headers, h2c } => get(stream, address, path, headers, *h2c).await,
                Handler::Grpc { service } => grpc_health(stream, address, service).await,
            }
        };
        timeout(self.timing.timeout, exchange).await.unwrap_or(Err(Failure::Timeout(self.timing.timeout)))
    }
}

/// Opens a socket. If this process is out of file descriptors it waits, because that is not the app's fault and must
/// not fail the check.
async fn new_socket(ip: IpAddr) -> io::Result<TcpSocket> {
    loop {
        let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        let errno = socket.as_ref().err().and_then(io::Error::raw_os_error).map(Errno::from_raw);
        if !matches!(errno, Some(Errno::EMFILE | Errno::ENFILE)) {
            return socket;
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn connect(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpStream> {
    let stream = socket.connect(address).await?;
    // On loopback, the kernel can pick the target port as our source port. The socket then connects to itself
    // although nothing listens there.
    if stream.local_addr()? == address {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn get(
    stream: TcpStream,
    address: SocketAddr,
    path: &PathAndQuery,
    headers: &HeaderMap,
    h2c: bool,
) -> Result<(), Failure> {
    let response = send_get(stream, address, path, headers.clone(), h2c).await?;
    let status = response.status();
    // Read the body briefly before closing, or the app would log a broken pipe for every probe.
    let _ = timeout(Duration::from_millis(10), Limited::new(response.into_body(), MAX_BODY_BYTES).collect())
        .await;
    if status.is_success() || status.is_redirection() { Ok(()) } else { Err(Failure::Status(status)) }
}

/// Sends a GET, and returns once the head of its response has come.
pub(crate) async fn send_get(
    stream: TcpStream,
    address: SocketAddr,
    path: &PathAndQuery,
    mut headers: HeaderMap,
    h2c: bool,
) -> Result<http::Response<hyper::body::Incoming>, Failure> {
    let host = headers.remove(HOST).and_then(|host| host.to_str().map(str::to_owned).ok());
    let host = host.unwrap_or_else(|| address.to_string());
    let request = if h2c {
        Request::get(format!("http://{host}{path}"))
    } else {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        Request::get(path.as_str()).header(HOST, host)
    };
    let mut request = request.body(Full::default()).map_err(http_failure)?;
    request.headers_mut().extend(headers);
    send(stream, request, h2c).await
}

async fn grpc_health(stream: TcpStream, address: SocketAddr, service: &str) -> Result<(), Failure> {
    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .body(Full::new(health_request(service)))
        .map_err(http_failure)?;
    let (head, body) = send(stream, request, true).await?.into_parts();
    if head.status != StatusCode::OK {
        return Err(Failure::Status(head.status));
    }
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(Failure::Http)?;
    let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
    match status.and_then(|status| status.to_str().ok()).unwrap_or("missing") {
        "0" => (body.to_bytes() == SERVING).then_some(()).ok_or(Failure::NotServing),
        other => Err(Failure::Grpc(other.to_owned())),
    }
}

/// A gRPC frame that holds `HealthCheckRequest { service }`.
fn health_request(service: &str) -> Bytes {
    let mut message = Vec::new();
    if !service.is_empty() {
        message.put_u8(0x0a);
        let mut length = service.len();
        while length >= 0x80 {
            message.put_u8(length as u8 | 0x80);
            length >>= 7;
        }
        message.put_u8(length as u8);
        message.put_slice(service.as_bytes());
    }
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into()
}

/// Sends one request. The connection's task ends when the response, or this future, is dropped.
async fn send(
    stream: TcpStream,
    request: Request<Full<Bytes>>,
    h2c: bool,
) -> Result<http::Response<hyper::body::Incoming>, Failure> {
    let io = TokioIo::new(stream);
    if h2c {
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), io).await.map_err(http_failure)?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(http_failure)
    } else {
        let (mut sender, connection) = http1::handshake(io).await.map_err(http_failure)?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(http_failure)
    }
}

fn http_failure(error: impl std::error::Error + Send + Sync + 'static) -> Failure {
    Failure::Http(Box::new(error))
}
