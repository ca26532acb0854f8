//! An HTTP client that uses a new connection for each request. The cluster tests use it too.

use std::convert::Infallible;
use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::soon;

pub type Body = UnsyncBoxBody<Bytes, Infallible>;

/// A response whose body has been read to its end.
#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = soon("the response's body", body.collect()).await.unwrap();
        let trailers = body.trailers().cloned().unwrap_or_default();
        Self { status: head.status, headers: head.headers, body: body.to_bytes(), trailers }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

/// The host of a Service in the default namespace. A name with a dot is taken as a host, and left as it is.
pub fn host(service: &str) -> String {
    if service.contains('.') { service.to_owned() } else { format!("{service}.default.localhost") }
}

pub fn request(method: &str, service: &str, path: &str) -> http::request::Builder {
    Request::builder().method(method).uri(path).header("host", host(service))
}

pub fn body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed_unsync()
}

/// Sends a request over HTTP/1.1 and returns once the response's head has arrived.
pub async fn open(address: SocketAddr, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
    open_on(connect(address).await.into_inner(), request).await
}

/// Like [`open`], on a connection that the caller has made.
pub async fn open_on(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    soon("a response", sender.send_request(request)).await
}

/// Like [`open`], over cleartext HTTP/2.
pub async fn open_h2(address: SocketAddr, mut request: Request<Body>) -> hyper::Result<Response<Incoming>> {
    if let Some(host) = request.headers_mut().remove("host") {
        *request.uri_mut() = format!("http://{}{}", host.to_str().unwrap(), request.uri()).parse().unwrap();
    }
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), connect(address).await).await?;
    tokio::spawn(connection);
    soon("a response", sender.send_request(request)).await
}

async fn connect(address: SocketAddr) -> TokioIo<TcpStream> {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    TokioIo::new(stream)
}
