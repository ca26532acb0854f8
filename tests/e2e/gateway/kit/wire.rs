//! Clients and apps that send and check exact bytes.

use std::net::SocketAddr;

use tidegate_proto::Pool;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::pool;
use crate::harness::{Tidegate, host, soon};

/// One end of a connection.
pub struct Wire(pub BufReader<TcpStream>);

/// A port on which the test plays the app.
pub struct Mock(pub TcpListener);

impl Wire {
    pub async fn to(tidegate: &Tidegate) -> Self {
        Self::new(TcpStream::connect(tidegate.address).await.unwrap())
    }

    /// Connects, and sends a request as [`Self::request`] does.
    pub async fn asking(tidegate: &Tidegate, line: &str, headers: &[&str]) -> Self {
        let mut wire = Self::to(tidegate).await;
        wire.request(line, headers).await;
        wire
    }

    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends the head of a request such as `GET /` to the Service `app`.
    pub async fn request(&mut self, line: &str, headers: &[&str]) {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.send(format!("{line} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n", host("app"))).await;
    }

    pub async fn answer(&mut self, body: &str) {
        self.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())).await;
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        soon("room to write", self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    /// Reads through the next `end`, and returns it all in lower case.
    pub async fn through(&mut self, end: &str) -> String {
        self.try_through(end).await.unwrap_or_else(|read| panic!("closed before {end:?}, after {read:?}"))
    }

    /// Like [`Self::through`], but returns what it has read as an error if the connection ends first.
    pub async fn try_through(&mut self, end: &str) -> Result<String, String> {
        let mut bytes = Vec::new();
        while !bytes.ends_with(end.as_bytes()) {
            let more = soon(end, self.0.read_until(end.as_bytes()[end.len() - 1], &mut bytes)).await;
            if !matches!(more, Ok(1..)) {
                return Err(String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        Ok(String::from_utf8_lossy(&bytes).to_lowercase())
    }

    pub async fn head(&mut self) -> String {
        self.through("\r\n\r\n").await
    }

    /// The next message's head, and its body by `Content-Length`.
    pub async fn message(&mut self) -> (String, String) {
        let head = self.head().await;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        soon("a body", self.0.read_exact(&mut body)).await.unwrap();
        (head, String::from_utf8_lossy(&body).into_owned())
    }

    /// Whatever comes before the other end closes or resets.
    pub async fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        soon("the connection to close", self.0.read_to_end(&mut bytes)).await.ok();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Mock {
    pub async fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn pool(&self) -> Pool {
        pool(&[self.address()])
    }

    pub async fn accept(&self) -> Wire {
        Wire::new(soon("the gateway to connect", self.0.accept()).await.unwrap().0)
    }
}
