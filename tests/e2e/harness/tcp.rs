//! A client for the test app's protocol on TCP. The cluster tests use it too.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::soon;

pub struct TcpSession<S = TcpStream> {
    pub stream: BufReader<S>,
    /// The app's name and process id, from its greeting.
    pub app: String,
    pub pid: String,
}

impl TcpSession {
    /// Fails if the connection ends before the app has greeted.
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        Self::start(TcpStream::connect(address).await?).await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TcpSession<S> {
    pub async fn start(stream: S) -> io::Result<Self> {
        let mut session = Self { stream: BufReader::new(stream), app: String::new(), pid: String::new() };
        let greeting = session.read_line().await?;
        let (app, pid) = greeting.split_once(' ').unwrap();
        Ok(Self { app: app.into(), pid: pid.into(), ..session })
    }

    pub async fn read_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        soon("a line", self.stream.read_line(&mut line)).await?;
        line.strip_suffix('\n').map(String::from).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    pub async fn assert_echoes(&mut self) {
        self.stream.write_all(b"ping\n").await.unwrap();
        assert_eq!(self.read_line().await.unwrap(), "ping");
    }
}
