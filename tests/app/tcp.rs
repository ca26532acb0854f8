//! A protocol in which the server speaks first, and goes on speaking after the client's half-close.

use std::{io, process};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub async fn serve(mut stream: TcpStream, name: String) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = stream.split();
    writer.write_all(format!("{name} {}\n", process::id()).as_bytes()).await?;
    tokio::io::copy(&mut reader, &mut writer).await?;
    writer.write_all(b"bye\n").await
}
