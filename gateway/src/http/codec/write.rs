//! Writes HTTP/1.1 heads. Their framing headers come from the body that follows, never from the head that is given,
//! so not even a plugin's edit can make the two disagree.

use bytes::{BufMut, BytesMut};
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use pingora_http::{RequestHeader, ResponseHeader};

use super::framing::BodyLength;
use super::target::write_target;

/// Enough for most heads, so that the buffer is allocated once.
const USUAL_HEAD_BYTES: usize = 1 << 10;

/// A body of unknown length is chunked.
pub(crate) fn write_request_head(mut head: RequestHeader, body: BodyLength, output: &mut BytesMut) {
    output.reserve(USUAL_HEAD_BYTES);
    output.put_slice(head.method.as_str().as_bytes());
    output.put_u8(b' ');
    write_target(&head, output);
    output.put_slice(b" HTTP/1.1\r\n");
    // A request that came as HTTP/2 has its host in the URI.
    if let Some(authority) = head.uri.authority()
        && !head.headers.contains_key(HOST)
    {
        write_field("Host", authority.as_str(), output);
    }
    head.remove_header(&TRANSFER_ENCODING);
    let had_length = head.remove_header(&CONTENT_LENGTH).is_some();
    head.header_to_h1_wire(output);
    match body {
        // Some servers answer 411 to a POST that has lost its `Content-Length: 0`.
        BodyLength::Empty if had_length => write_length(0, output),
        BodyLength::Empty => {}
        BodyLength::Fixed(length) => write_length(length, output),
        BodyLength::Unknown => write_field("Transfer-Encoding", "chunked", output),
    }
    output.put_slice(b"\r\n");
}

/// `body` is `None` if the response needs no framing: it cannot have a body, or its body ends with the connection.
/// It then keeps its `Content-Length`, which in a response to `HEAD` describes the body of a `GET`.
pub(crate) fn write_response_head(
    mut head: ResponseHeader,
    body: Option<BodyLength>,
    connection: Option<&str>,
    output: &mut BytesMut,
) {
    output.reserve(USUAL_HEAD_BYTES);
    output.put_slice(b"HTTP/1.1 ");
    output.put_slice(head.status.as_str().as_bytes());
    output.put_u8(b' ');
    output.put_slice(head.get_reason_phrase().unwrap_or_default().as_bytes());
    output.put_slice(b"\r\n");
    head.remove_header(&TRANSFER_ENCODING);
    if body.is_some() {
        head.remove_header(&CONTENT_LENGTH);
    }
    head.header_to_h1_wire(output);
    match body {
        None => {}
        Some(BodyLength::Empty) => write_length(0, output),
        Some(BodyLength::Fixed(length)) => write_length(length, output),
        Some(BodyLength::Unknown) => write_field("Transfer-Encoding", "chunked", output),
    }
    if let Some(connection) = connection {
        write_field("Connection", connection, output);
    }
    output.put_slice(b"\r\n");
}

fn write_length(length: u64, output: &mut BytesMut) {
    write_field("Content-Length", itoa::Buffer::new().format(length), output);
}

fn write_field(name: &str, value: &str, output: &mut BytesMut) {
    for part in [name, ": ", value, "\r\n"] {
        output.put_slice(part.as_bytes());
    }
}
