//! Writes HTTP/1.1 heads. Their framing headers come from the body that follows, never from the head that is given,
//! so not even a plugin's edit can make the two disagree.

use super::fields::{Fields, Headers};
use super::framing::BodyLength;
use super::head::{RequestHead, ResponseHead};
use super::target::write_target;

/// Enough for most heads, so that the buffer is allocated once.
const USUAL_HEAD_BYTES: usize = 1 << 10;

/// A body of unknown length is chunked.
pub(crate) fn write_request_head(head: &RequestHead, body: BodyLength, output: &mut Vec<u8>) {
    let RequestHead { request_line, fields } = head;
    output.reserve(USUAL_HEAD_BYTES);
    output.extend_from_slice(request_line.method.as_str().as_bytes());
    output.push(b' ');
    write_target(request_line, output);
    output.extend_from_slice(b" HTTP/1.1\r\n");
    // A request that came as HTTP/2 has its host in the URI.
    if let Some(authority) = request_line.uri.authority()
        && !fields.has("host")
    {
        write_field(b"Host", authority.as_str().as_bytes(), output);
    }
    // Some servers answer 411 to a POST that has lost its `Content-Length: 0`.
    if body == BodyLength::Empty && !fields.has("content-length") {
        write_fields(fields, None, output);
    } else {
        write_fields(fields, Some(body), output);
    }
}

/// `body` is `None` if the response needs no framing: it cannot have a body, or its body ends with the connection.
/// It then keeps its `Content-Length`, which in a response to `HEAD` describes the body of a `GET`.
pub(crate) fn write_response_head(head: &ResponseHead, body: Option<BodyLength>, output: &mut Vec<u8>) {
    output.reserve(USUAL_HEAD_BYTES);
    output.extend_from_slice(b"HTTP/1.1 ");
    output.extend_from_slice(head.status.as_str().as_bytes());
    output.push(b' ');
    output.extend_from_slice(head.reason);
    output.extend_from_slice(b"\r\n");
    write_fields(&head.fields, body, output);
}

/// Ends the head, with the framing for `body` if there is one.
fn write_fields(fields: &Fields, body: Option<BodyLength>, output: &mut Vec<u8>) {
    for field in fields.iter() {
        let is_framing = field.is("transfer-encoding") || body.is_some() && field.is("content-length");
        if !is_framing {
            write_field(field.name, field.value, output);
        }
    }
    match body {
        None => {}
        Some(BodyLength::Empty) => write_field(b"Content-Length", b"0", output),
        Some(BodyLength::Fixed(length)) => {
            write_field(b"Content-Length", itoa::Buffer::new().format(length).as_bytes(), output);
        }
        Some(BodyLength::Unknown) => write_field(b"Transfer-Encoding", b"chunked", output),
    }
    output.extend_from_slice(b"\r\n");
}

#[inline(always)]
fn write_field(name: &[u8], value: &[u8], output: &mut Vec<u8>) {
    output.extend_from_slice(name);
    output.extend_from_slice(b": ");
    output.extend_from_slice(value);
    output.extend_from_slice(b"\r\n");
}
