//! Parses HTTP/1 heads. Names and values share the buffer that they were read into.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::{Method, Request, StatusCode, Version};
use httparse::{EMPTY_HEADER, ParserConfig, Status};
use pingora_http::RequestHeader;
use pingora_http::authority::{RawTargetAuthority, raw_target_authority};

use super::authority::names_one_host;
use super::body::Decoder;
use super::fields::{Headers, RawFields, span_in};
use super::framing::{Malformed, content_length, has_token, is_chunked, may_have_body};
use super::head::ReceivedResponse;
use super::request::ReceivedRequest;
use super::target::set_target;

/// A held request keeps its head in memory. HTTP/2 has the same limit.
pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_FIELDS: usize = 256;
/// Room for this many is tried first, since `httparse` needs it initialised.
const USUAL_FIELDS: usize = 24;

const BAD_REQUEST_LINE: Malformed = Malformed::new("the request line is not valid");
const BAD_HEADER: Malformed = Malformed::new("a header is not valid");

/// A parsed head.
pub(crate) struct Parsed<H> {
    pub(crate) head: H,
    /// How many bytes of the input it took.
    pub(crate) length: usize,
    pub(crate) body: Decoder,
    /// Whether the sender allows another message on the connection.
    pub(crate) keep_alive: bool,
}

/// Returns `None` if `input` holds only the start of a head.
pub(crate) fn parse_request(input: &Bytes) -> Result<Option<Parsed<Box<ReceivedRequest>>>, Malformed> {
    // RFC 9112 asks servers to ignore empty lines before a request, which some clients send after a body.
    let start = input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    let text = &input[start..];
    let Some(line_end) = memchr::memchr(b'\n', text) else {
        // A client that speaks another protocol, such as TLS, may never send a line break.
        let may_be_a_method = text.first().is_none_or(u8::is_ascii_graphic);
        return if may_be_a_method { Ok(None) } else { Err(BAD_REQUEST_LINE) };
    };
    let (method, target, version) = parse_request_line(&text[..line_end])?;

    let (mut usual_room, mut most_room);
    usual_room = [EMPTY_HEADER; USUAL_FIELDS];
    let mut parsed = httparse::parse_headers(&text[line_end + 1..], &mut usual_room);
    if matches!(parsed, Err(httparse::Error::TooManyHeaders)) {
        most_room = vec![EMPTY_HEADER; MAX_FIELDS];
        parsed = httparse::parse_headers(&text[line_end + 1..], &mut most_room);
    }
    let Status::Complete((fields_length, lines)) = parsed.map_err(header_error)? else { return Ok(None) };

    let (mut parts, ()) = Request::new(()).into_parts();
    (parts.method, parts.version) = (method, version);
    let (mut line, mut fields) = (RequestHeader::from(parts), RawFields::new(input, lines));
    set_target(&mut line, input.slice_ref(target))?;
    check_host(&line, &mut fields)?;

    Ok(Some(Parsed {
        length: start + line_end + 1 + fields_length,
        body: request_body(&fields, version)?,
        keep_alive: allows_keep_alive(&fields, version),
        head: ReceivedRequest::from_http1(line, fields),
    }))
}

/// Returns `None` if `input` holds only the start of a head. `method` is that of the request.
pub(crate) fn parse_response(
    input: &Bytes,
    method: &Method,
) -> Result<Option<Parsed<ReceivedResponse>>, Malformed> {
    let mut room = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut response = httparse::Response::new(&mut []);
    // Old servers send a space before a colon, or fold a line. Neither reaches the client.
    let parsed = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut response, input, &mut room);
    let Status::Complete(length) = parsed.map_err(header_error)? else { return Ok(None) };

    let status = StatusCode::from_u16(response.code.unwrap_or_default())
        .map_err(|_| Malformed::new("the status is not valid"))?;
    let reason = span_in(input, response.reason.unwrap_or_default().as_bytes());
    let mut fields = RawFields::new(input, response.headers);
    // The status line and the empty line are the only others, unless a header takes several.
    if memchr::memchr_iter(b'\n', &input[..length]).count() > response.headers.len() + 2 {
        fields.unfold();
    }

    let version = if response.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    let has_two_framings = fields.has("transfer-encoding") && fields.has("content-length");
    let body = response_body(&mut fields, status, method)?;
    let keep_alive =
        allows_keep_alive(&fields, version) && !has_two_framings && !matches!(body, Decoder::UntilClose);
    Ok(Some(Parsed { head: ReceivedResponse::Http1 { status, reason, fields }, length, body, keep_alive }))
}

/// `httparse` would refuse a target that is not UTF-8, so it is given the headers alone.
fn parse_request_line(line: &[u8]) -> Result<(Method, &[u8], Version), Malformed> {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let mut words = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    let (Some(method), Some(target), Some(version), None) =
        (words.next(), words.next(), words.next(), words.next())
    else {
        return Err(BAD_REQUEST_LINE);
    };
    if line.starts_with(b" ") || target.iter().any(u8::is_ascii_control) {
        return Err(BAD_REQUEST_LINE);
    }
    let version = match version.strip_prefix(b"HTTP/") {
        Some(b"1.1") => Version::HTTP_11,
        Some(b"1.0") => Version::HTTP_10,
        Some([b'2'..=b'9', b'.', b'0'..=b'9']) => return Err(Malformed::UNKNOWN_VERSION),
        _ => return Err(BAD_REQUEST_LINE),
    };
    Ok((Method::from_bytes(method).map_err(|_| BAD_REQUEST_LINE)?, target, version))
}

/// Makes sure that the request names one host at most, and that `Host` holds it. Only HTTP/1.0 may name none.
fn check_host(line: &RequestHeader, fields: &mut RawFields) -> Result<(), Malformed> {
    if !names_one_host(line, fields) {
        return Err(Malformed::new("the host is ambiguous"));
    }
    if fields.has("host") {
        return Ok(());
    }
    if line.version == Version::HTTP_11 {
        return Err(Malformed::new("Host is missing"));
    }
    if let RawTargetAuthority::Absolute { authority, .. } = raw_target_authority(line.raw_path()) {
        fields.append("Host", authority);
    }
    Ok(())
}

fn request_body(fields: &RawFields, version: Version) -> Result<Decoder, Malformed> {
    let length = content_length(fields)?;
    if !fields.has("transfer-encoding") {
        return Ok(Decoder::Fixed(length.unwrap_or(0)));
    }
    // A proxy in front of the gateway may have framed such a request in the other way.
    if length.is_some() || version == Version::HTTP_10 {
        return Err(Malformed::new("the request has two framings"));
    }
    is_chunked(fields)?;
    Ok(Decoder::CHUNKED)
}

/// Leaves `Content-Length` in the head only if that holds. Where it is forwarded as it is, one value is left.
fn response_body(fields: &mut RawFields, status: StatusCode, method: &Method) -> Result<Decoder, Malformed> {
    // Some old servers say this for a body that is not chunked.
    if fields.first_of("transfer-encoding") == Some(b"identity")
        && !has_token(fields, "transfer-encoding", "chunked")
    {
        fields.remove("transfer-encoding");
    }
    let decoder = if fields.has("transfer-encoding") && is_chunked(fields)? {
        fields.remove("content-length");
        Decoder::CHUNKED
    } else {
        content_length(fields)?.map_or(Decoder::UntilClose, Decoder::Fixed)
    };
    if may_have_body(method, status) {
        return Ok(decoder);
    }
    if status.is_informational() || status == StatusCode::NO_CONTENT {
        fields.remove("content-length");
    }
    fields.keep_first_item("content-length");
    Ok(Decoder::EMPTY)
}

fn allows_keep_alive(fields: &RawFields, version: Version) -> bool {
    !has_token(fields, "connection", "close")
        && (version == Version::HTTP_11 || has_token(fields, "connection", "keep-alive"))
}

fn header_error(error: httparse::Error) -> Malformed {
    match error {
        httparse::Error::TooManyHeaders => Malformed::HEAD_TOO_LARGE,
        httparse::Error::Version | httparse::Error::Status => Malformed::new("the status line is not valid"),
        _ => BAD_HEADER,
    }
}
