//! An app, a proxy and clients, all on loopback.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use pingora_core::Result;
use pingora_core::apps::{HttpServerOptions, ServerApp};
use pingora_core::protocols::l4::stream::Stream;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_proxy::{ProxyHttp, Session};
use tidegate_pingora::{Router, WithPlugins, upstream};
use tokio::net::TcpListener;

pub type Body = BoxBody<Bytes, Infallible>;

/// Speaks HTTP/2 to the app if the request has `x-h2-app`.
struct Proxy;

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn upstream_peer(&self, session: &mut Session, _: &mut ()) -> Result<Box<HttpPeer>> {
        let mut peer = HttpPeer::new(upstream(session)?, false, String::new());
        if session.req_header().headers.contains_key("x-h2-app") {
            peer.options.set_http_version(2, 2);
        }
        Ok(Box::new(peer))
    }
}

pub async fn start_proxy(router: impl Router + 'static) -> SocketAddr {
    let mut proxy = pingora_proxy::http_proxy(&Arc::default(), WithPlugins::new(Proxy, router));
    let mut options = HttpServerOptions::default();
    options.h2c = true;
    proxy.server_options = Some(options);
    let (proxy, (listener, address)) = (Arc::new(proxy), listen().await);
    tokio::spawn(async move {
        let (_keep_running, shutdown) = tokio::sync::watch::channel(false);
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let (proxy, shutdown) = (proxy.clone(), shutdown.clone());
            tokio::spawn(async move { proxy.process_new(Box::new(Stream::from(stream)), &shutdown).await });
        }
    });
    address
}

/// An app that answers `NAME:BODY`, and repeats the request's `x-` headers. With `x-stream` it sends no length.
pub async fn start_app(name: &'static str) -> SocketAddr {
    let echo = move |request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        let text = Bytes::from([name.as_bytes(), b":", &body.collect().await?.to_bytes()].concat());
        let text = if head.method == Method::HEAD { Bytes::new() } else { text };
        let mut response = Response::new(self::body(text, head.headers.contains_key("x-stream")));
        let own_headers = head.headers.iter().filter(|(name, _)| name.as_str().starts_with("x-"));
        *response.headers_mut() =
            own_headers.map(|(name, value)| (name.clone(), value.clone())).collect::<HeaderMap>();
        Ok::<_, hyper::Error>(response)
    };
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service_fn(echo))
                    .await
            });
        }
    });
    address
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A body with a length or, if it is streamed, in chunks of 1,000 bytes.
pub fn body(bytes: Bytes, is_streamed: bool) -> Body {
    if !is_streamed {
        return Full::new(bytes).boxed();
    }
    let frames: Vec<_> = bytes.chunks(1000).map(|chunk| Ok(Frame::data(bytes.slice_ref(chunk)))).collect();
    StreamBody::new(futures::stream::iter(frames)).boxed()
}

pub async fn send(request: Request<Body>, is_http2: bool) -> Response<String> {
    let client = Client::builder(TokioExecutor::new()).http2_only(is_http2).build_http();
    let response = async {
        let (head, body) = client.request(request).await.unwrap().into_parts();
        Response::from_parts(
            head,
            String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
        )
    };
    tokio::time::timeout(Duration::from_secs(30), response).await.expect("no response came")
}

pub async fn eventually(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("timed out waiting until {what}");
}
