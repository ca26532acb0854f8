//! HTTP/2 clients and apps that give a test control of each stream.

use bytes::Bytes;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{Request, Response};
use tidegate_proto::{Pool, Protocol};
use tokio::net::TcpStream;

use super::{Mock, pool};
use crate::harness::{Tidegate, host, soon};

/// A client's connection.
pub struct H2Client(SendRequest<Bytes>);

/// An h2c app that the test plays.
pub struct H2App {
    pub address: std::net::SocketAddr,
    calls: UnboundedReceiver<H2Request>,
}

/// A request, as the app has it.
pub struct H2Request {
    /// The connection on which it came, counted from 0.
    pub connection: usize,
    pub request: Request<RecvStream>,
    pub reply: SendResponse<Bytes>,
}

impl H2Client {
    pub async fn connect(tidegate: &Tidegate) -> Self {
        let stream = TcpStream::connect(tidegate.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        // A stream's capacity then shows its window, and is not capped by this client's own buffer.
        let mut builder = h2::client::Builder::new();
        builder.max_send_buffer_size(16 << 20);
        let (client, connection) = builder.handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self(client)
    }

    /// Sends only the head.
    pub async fn open(&self, request: Request<()>) -> (ResponseFuture, SendStream<Bytes>) {
        self.0.clone().ready().await.unwrap().send_request(request, false).unwrap()
    }

    /// Sends a whole POST to the Service `app`.
    pub async fn post(&self, text: &str) -> ResponseFuture {
        let (response, mut upload) =
            self.open(Request::post(format!("http://{}/", host("app"))).body(()).unwrap()).await;
        upload.send_data(text.to_owned().into(), true).unwrap();
        response
    }
}

impl H2App {
    /// Allows `streams` concurrent streams on each connection.
    pub async fn new(streams: u32) -> Self {
        let (port, (sender, calls)) = (Mock::new().await, unbounded());
        let address = port.address();
        tokio::spawn(async move {
            for connection in 0.. {
                let (stream, sender) = (port.0.accept().await.unwrap().0, sender.clone());
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    let opening =
                        h2::server::Builder::new().max_concurrent_streams(streams).handshake(stream);
                    let mut server = opening.await.unwrap();
                    while let Some(Ok((request, reply))) = server.accept().await {
                        sender.unbounded_send(H2Request { connection, request, reply }).ok();
                    }
                });
            }
        });
        Self { address, calls }
    }

    pub fn pool(&self) -> Pool {
        Pool { protocol: Protocol::H2c, ..pool(&[self.address]) }
    }

    pub async fn next(&mut self) -> H2Request {
        soon("a call", self.calls.next()).await.unwrap()
    }
}

impl H2Request {
    /// Answers with the request's body.
    pub async fn echo(mut self) {
        let content = read_all(self.request.body_mut()).await.unwrap();
        self.reply.send_response(Response::new(()), false).unwrap().send_data(content.into(), true).unwrap();
    }
}

pub async fn read_all(stream: &mut RecvStream) -> Result<String, h2::Error> {
    let mut content = Vec::new();
    while let Some(part) = soon("more of a body", stream.data()).await.transpose()? {
        stream.flow_control().release_capacity(part.len())?;
        content.extend(part);
    }
    Ok(String::from_utf8(content).unwrap())
}
