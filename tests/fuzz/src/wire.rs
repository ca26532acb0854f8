//! Targets for HTTP/1 bytes on the wire. The gateway's codec may refuse more than Pingora does, but what both accept
//! they must read alike, and Pingora must read what the codec writes as the codec meant it.

use std::io::Cursor;

use bytes::Bytes;
use futures::executor::block_on;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Method};
use pingora_core::protocols::http::authority::validate_request_authority;
use pingora_core::protocols::http::v1::{client, server};

use crate::codec::{
    BodyLength, Decoder, Malformed, RequestHead, may_have_body, parse_request, parse_response,
    write_request_head, write_response_head,
};

/// What must not change on the way: the method or status, the headers that are not about framing, and the body.
#[derive(Debug, PartialEq)]
struct Message {
    start: String,
    headers: HeaderMap,
    body: Vec<u8>,
}

pub fn request(bytes: &[u8]) {
    let input = Bytes::copy_from_slice(bytes);
    let Ok(Some(request)) = parse_request(&input) else { return };
    assert!(
        matches!(parse_request(&input.slice(..request.length - 1)), Ok(None)),
        "a part of a head is no error"
    );
    let Some(body) = decode(&request.body, input.slice(request.length..)) else { return };
    let header = request.head.header();
    assert!(
        validate_request_authority(header).is_ok() || header.method == Method::CONNECT,
        "the host is ambiguous"
    );
    let ours = Message::new(header.method.as_str(), &header.headers, body);
    if let Some(theirs) = pingora_request(bytes) {
        assert_eq!(ours, theirs);
    }

    // The pipeline refuses any other form of target, or brings it into this one.
    if request.head.for_plugins(false).raw_path().starts_with(b"/") && header.method != Method::CONNECT {
        let (mut forwarded, length) = (Vec::new(), request.body.length());
        let head = request.head.to_head();
        write_request_head(&head, length, &mut forwarded);
        // A rule whose plugins have hooks sends its head through Pingora's type, which must change nothing.
        let (for_plugins, mut edited) = (head.to_pingora().expect("the head is valid"), Vec::new());
        write_request_head(&RequestHead::from(&for_plugins), length, &mut edited);
        assert_eq!(sorted_lines(&edited), sorted_lines(&forwarded));
        append_body(&mut forwarded, length, &ours.body);
        // Pingora refuses some targets that the gateway passes on, which are those with a byte that it would escape.
        let has_plain_target = forwarded
            .iter()
            .take_while(|&&byte| byte != b'\n')
            .all(|byte| byte.is_ascii() && !b"\"<>`".contains(byte));
        match pingora_request(&forwarded) {
            Some(received) => assert_eq!(ours, received),
            None => assert!(!has_plain_target, "Pingora cannot read {forwarded:?}"),
        }
    }
}

pub fn response(bytes: &[u8]) {
    let input = Bytes::copy_from_slice(bytes);
    let Ok(Some(response)) = parse_response(&input, &Method::GET) else { return };
    let (status, head) = (response.head.status(), response.head.head());
    let Some(body) = decode(&response.body, input.slice(response.length..)) else { return };
    if status.is_informational() {
        return;
    }
    let ours =
        Message::new(status.as_str(), &head.fields.to_header_map().expect("the headers are valid"), body);
    // Like nginx, the codec ignores `Transfer-Encoding: identity`. For Pingora it overrides `Content-Length`.
    let says_identity = bytes.windows(8).any(|word| word == b"identity");
    if !says_identity && let Some(theirs) = pingora_response(bytes) {
        assert_eq!(ours, theirs);
    }

    let (mut forwarded, length) = (Vec::new(), response.body.length());
    let framing = may_have_body(&Method::GET, status).then_some(length);
    write_response_head(&head, framing, &mut forwarded);
    append_body(&mut forwarded, length, &ours.body);
    assert_eq!(Some(ours), pingora_response(&forwarded), "{forwarded:?}");
}

impl Message {
    fn new(start: &str, headers: &HeaderMap, body: Vec<u8>) -> Self {
        let mut headers = headers.clone();
        // The gateway takes `Host` from the target of an HTTP/1.0 request that has none.
        for name in [CONTENT_LENGTH, TRANSFER_ENCODING, HOST] {
            headers.remove(name);
        }
        Self { start: start.into(), headers, body }
    }
}

/// A header map keeps the order of only those lines that have one name.
fn sorted_lines(head: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = head.split(|&byte| byte == b'\n').collect();
    lines.sort_unstable();
    lines
}

/// The body, if it is whole and well-formed. The result must not depend on how the bytes are cut up.
fn decode(decoder: &Decoder, wire: Bytes) -> Option<Vec<u8>> {
    let at_once = decode_in_pieces(decoder.clone(), wire.clone(), usize::MAX);
    assert_eq!(at_once, decode_in_pieces(decoder.clone(), wire, 1));
    at_once.ok().flatten()
}

fn decode_in_pieces(
    mut decoder: Decoder,
    mut wire: Bytes,
    piece_length: usize,
) -> Result<Option<Vec<u8>>, Malformed> {
    let mut body = Vec::new();
    while !wire.is_empty() && !decoder.is_done() {
        let mut piece = wire.split_to(piece_length.min(wire.len()));
        while !piece.is_empty() && !decoder.is_done() {
            body.extend(decoder.decode(&mut piece)?);
        }
    }
    Ok((decoder.is_done() || matches!(decoder, Decoder::UntilClose)).then_some(body))
}

fn append_body(message: &mut Vec<u8>, length: BodyLength, body: &[u8]) {
    if length != BodyLength::Unknown {
        return message.extend(body);
    }
    if !body.is_empty() {
        message.extend([format!("{:x}\r\n", body.len()).as_bytes(), body, b"\r\n"].concat());
    }
    message.extend(b"0\r\n\r\n");
}

fn pingora_request(bytes: &[u8]) -> Option<Message> {
    let mut session = server::HttpSession::new(Box::new(Cursor::new(bytes.to_vec())));
    session.set_read_timeout(None);
    session.set_server_keepalive(Some(0));
    block_on(session.read_request()).ok()??;
    let mut body = Vec::new();
    while let Some(piece) = block_on(session.read_body_bytes()).ok()? {
        body.extend(piece);
    }
    Some(Message::new(session.req_header().method.as_str(), &session.req_header().headers, body))
}

fn pingora_response(bytes: &[u8]) -> Option<Message> {
    let mut session = client::HttpSession::new(Box::new(Cursor::new(bytes.to_vec())));
    block_on(session.read_response()).ok()?;
    let mut body = Vec::new();
    while let Some(piece) = block_on(session.read_body_bytes()).ok()? {
        body.extend(piece);
    }
    let head = session.resp_header()?;
    Some(Message::new(head.status.as_str(), &head.headers, body))
}
