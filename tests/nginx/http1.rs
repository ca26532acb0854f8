//! Reads what a proxy sends in HTTP/1. It is strict about line ends and framing, on which any next hop depends, and
//! keeps all other bytes as they are, which a library would not.

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::case::show;
use crate::outcome::{Fields, Message, Received};

pub enum ReadError {
    /// The connection ended before the message did.
    Ended,
    Invalid(String),
}

impl From<std::io::Error> for ReadError {
    fn from(_: std::io::Error) -> Self {
        Self::Ended
    }
}

impl From<ReadError> for Received {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Ended => Self::Nothing,
            ReadError::Invalid(fault) => Self::Invalid(fault),
        }
    }
}

async fn read_line(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<u8>, ReadError> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).await?;
    match line.strip_suffix(b"\r\n") {
        Some(text) if !text.contains(&b'\r') => Ok(text.into()),
        _ if !line.ends_with(b"\n") => Err(ReadError::Ended),
        _ => Err(ReadError::Invalid(format!("a bare CR or LF in {}", show(&line)))),
    }
}

async fn read_fields(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Fields, ReadError> {
    let mut fields = Fields::default();
    loop {
        let line = read_line(reader).await?;
        match line.iter().position(|byte| *byte == b':') {
            Some(colon) => fields.add(&line[..colon], line[colon + 1..].trim_ascii()),
            None if line.is_empty() => return Ok(fields),
            None => return Err(ReadError::Invalid(format!("a field without a colon: {}", show(&line)))),
        }
    }
}

/// The message's `start` is its whole first line.
pub async fn read_head(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Message, ReadError> {
    let start = read_line(reader).await?.escape_ascii().to_string();
    Ok(Message { start, headers: read_fields(reader).await?, ..Message::default() })
}

/// Returns whether the headers framed the body. If not, nothing has been read.
pub async fn read_body(
    reader: &mut (impl AsyncBufRead + Unpin),
    message: &mut Message,
) -> Result<bool, ReadError> {
    match (&message.headers.values("content-length")[..], &message.headers.values("transfer-encoding")[..]) {
        ([], []) => return Ok(false),
        ([length], []) => read_data(reader, length.as_bytes(), 10, &mut message.body).await?,
        ([], [coding]) if coding.eq_ignore_ascii_case("chunked") => loop {
            let size = read_line(reader).await?;
            if size == b"0" {
                message.trailers = read_fields(reader).await?;
                break;
            }
            read_data(reader, &size, 16, &mut message.body).await?;
            if !read_line(reader).await?.is_empty() {
                return Err(ReadError::Invalid("a chunk that is longer than its size".into()));
            }
        },
        _ => return Err(ReadError::Invalid(format!("ambiguous framing: {}", message.headers))),
    }
    Ok(true)
}

async fn read_data(
    reader: &mut (impl AsyncBufRead + Unpin),
    digits: &[u8],
    radix: u32,
    body: &mut Vec<u8>,
) -> Result<(), ReadError> {
    let size =
        u64::from_str_radix(&String::from_utf8_lossy(digits), radix).ok().filter(|_| digits[0] != b'+');
    let size = size.ok_or_else(|| ReadError::Invalid(format!("the size {}", show(digits))))?;
    let read = reader.take(size).read_to_end(body).await?;
    if (read as u64) < size { Err(ReadError::Ended) } else { Ok(()) }
}
