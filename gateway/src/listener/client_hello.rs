//! Reads the first message of a TLS handshake, and keeps its bytes in case the connection is passed through.

use std::io::{self, ErrorKind, Read};

use rustls::server::{Accepted, Acceptor};
use tokio::net::TcpStream;

/// A reader that does not wait, and keeps a copy of what it has read.
struct Recorder<'a> {
    stream: &'a TcpStream,
    bytes: Vec<u8>,
}

/// Returns the message, and all that has been read from the stream. rustls limits that to 64 KiB.
pub(super) async fn read(stream: &TcpStream) -> io::Result<(Accepted, Vec<u8>)> {
    let (mut acceptor, mut recorder) = (Acceptor::default(), Recorder { stream, bytes: Vec::new() });
    loop {
        stream.readable().await?;
        match acceptor.read_tls(&mut recorder) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            Err(error) => return Err(error),
        }
        match acceptor.accept() {
            Ok(Some(hello)) => return Ok((hello, recorder.bytes)),
            Ok(None) => {}
            Err((error, mut alert)) => {
                let mut bytes = Vec::new();
                alert.write_all(&mut bytes)?;
                stream.try_write(&bytes).ok();
                return Err(io::Error::new(ErrorKind::InvalidData, error));
            }
        }
    }
}

impl Read for Recorder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.try_read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..length]);
        Ok(length)
    }
}
