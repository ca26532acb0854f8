//! Requests over either protocol, bodies that stay open, and WebSockets.

use bytes::Bytes;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::harness::{Body, Reply, Tidegate, body, host, open, open_h2, request, soon};

pub const GRPC: &str = "application/grpc";

#[derive(Clone, Copy, Debug)]
pub enum Client {
    Http1,
    Http2,
}

impl Client {
    pub const BOTH: [Self; 2] = [Self::Http1, Self::Http2];

    /// Returns at the response's head.
    pub async fn open(self, tidegate: &Tidegate, request: Request<Body>) -> Response<Incoming> {
        self.try_open(tidegate, request).await.unwrap()
    }

    pub async fn try_open(
        self,
        tidegate: &Tidegate,
        request: Request<Body>,
    ) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1 => open(tidegate.address, request).await,
            Self::Http2 => open_h2(tidegate.address, request).await,
        }
    }

    pub async fn send(self, tidegate: &Tidegate, request: Request<Body>) -> Reply {
        Reply::read(self.open(tidegate, request).await).await
    }

    pub async fn open_get(self, tidegate: &Tidegate, service: &str, path: &str) -> Response<Incoming> {
        self.open(tidegate, request("GET", service, path).body(body("")).unwrap()).await
    }

    pub async fn get(self, tidegate: &Tidegate, service: &str, path: &str) -> Reply {
        Reply::read(self.open_get(tidegate, service, path).await).await
    }
}

/// A body of unknown length that ends when its sender is dropped.
pub fn open_body() -> (UnboundedSender<Bytes>, Body) {
    let (sender, chunks) = unbounded();
    (sender, StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync())
}

pub async fn next_data(response: &mut Response<Incoming>) -> Bytes {
    soon("more of the response", response.frame()).await.unwrap().unwrap().into_data().unwrap()
}

pub async fn websocket(tidegate: &Tidegate, service: &str, path: &str) -> WebSocketStream<TcpStream> {
    let stream = TcpStream::connect(tidegate.address).await.unwrap();
    soon("a WebSocket", client_async(format!("ws://{}{path}", host(service)), stream)).await.unwrap().0
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
