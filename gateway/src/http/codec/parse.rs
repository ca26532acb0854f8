//! Parses HTTP/1 heads into Pingora's header types. Names and values share the buffer that they were read into.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode, Version};
use httparse::{EMPTY_HEADER, ParserConfig, Status};
use pingora_core::protocols::http::authority::{
    RawTargetAuthority, raw_target_authority, validate_request_authority,
};
use pingora_http::{RequestHeader, ResponseHeader, header_value_from_raw};

use super::body::Decoder;
use super::framing::{Malformed, content_length, has_token, is_chunked, may_have_body};
use super::target::new_head;

/// A held request keeps its head in memory. HTTP/2 has the same limit.
pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_FIELDS: usize = 256;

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
pub(crate) fn parse_request(input: &Bytes) -> Result<Option<Parsed<RequestHeader>>, Malformed> {
    // RFC 9112 asks servers to ignore empty lines before a request, which some clients send after a body.
    let start = input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    let text = &input[start..];
    let Some(line_end) = text.iter().position(|&byte| byte == b'\n') else {
        // A client that speaks another protocol, such as TLS, may never send a line break.
        let may_be_a_method = text.first().is_none_or(u8::is_ascii_graphic);
        return if may_be_a_method { Ok(None) } else { Err(BAD_REQUEST_LINE) };
    };
    let (method, target, version) = parse_request_line(&text[..line_end])?;

    let mut fields = [EMPTY_HEADER; MAX_FIELDS];
    let parsed = httparse::parse_headers(&text[line_end + 1..], &mut fields).map_err(header_error)?;
    let Status::Complete((fields_length, fields)) = parsed else { return Ok(None) };
    let mut head = new_head(method, target, fields.len())?;
    head.set_version(version);
    for field in fields {
        let value = header_value_from_raw(input.slice_ref(field.value));
        head.append_header(input.slice_ref(field.name.as_bytes()), value).map_err(|_| BAD_HEADER)?;
    }
    check_host(&mut head)?;

    Ok(Some(Parsed {
        length: start + line_end + 1 + fields_length,
        body: request_body(&head)?,
        keep_alive: allows_keep_alive(&head.headers, version),
        head,
    }))
}

/// Returns `None` if `input` holds only the start of a head. `method` is that of the request.
pub(crate) fn parse_response(
    input: &Bytes,
    method: &Method,
) -> Result<Option<Parsed<ResponseHeader>>, Malformed> {
    let mut fields = [const { std::mem::MaybeUninit::uninit() }; MAX_FIELDS];
    let mut response = httparse::Response::new(&mut []);
    // Old servers send both. Neither reaches the client, because the head is written anew.
    let parsed = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut response, input, &mut fields);
    let Status::Complete(length) = parsed.map_err(header_error)? else { return Ok(None) };

    let mut head = ResponseHeader::build(response.code.unwrap_or_default(), Some(response.headers.len() + 1))
        .map_err(|_| Malformed::new("the status is not valid"))?;
    head.set_reason_phrase(response.reason).map_err(|_| BAD_HEADER)?;
    for field in response.headers {
        let value = header_value_from_raw(input.slice_ref(field.value));
        head.append_header(input.slice_ref(field.name.as_bytes()), value).map_err(|_| BAD_HEADER)?;
    }

    let version = if response.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    let has_two_framings =
        head.headers.contains_key(TRANSFER_ENCODING) && head.headers.contains_key(CONTENT_LENGTH);
    let body = response_body(&mut head, method)?;
    let keep_alive = allows_keep_alive(&head.headers, version)
        && !has_two_framings
        && !matches!(body, Decoder::UntilClose);
    Ok(Some(Parsed { head, length, body, keep_alive }))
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
fn check_host(head: &mut RequestHeader) -> Result<(), Malformed> {
    validate_request_authority(head).map_err(|_| Malformed::new("the host is ambiguous"))?;
    if head.headers.contains_key(HOST) {
        return Ok(());
    }
    if head.version == Version::HTTP_11 {
        return Err(Malformed::new("Host is missing"));
    }
    if let RawTargetAuthority::Absolute { authority, .. } = raw_target_authority(head.raw_path()) {
        head.insert_header(HOST, authority.to_vec()).map_err(|_| BAD_HEADER)?;
    }
    Ok(())
}

fn request_body(head: &RequestHeader) -> Result<Decoder, Malformed> {
    let length = content_length(&head.headers)?;
    if !head.headers.contains_key(TRANSFER_ENCODING) {
        return Ok(Decoder::Fixed(length.unwrap_or(0)));
    }
    // A proxy in front of the gateway may have framed such a request in the other way.
    if length.is_some() || head.version == Version::HTTP_10 {
        return Err(Malformed::new("the request has two framings"));
    }
    is_chunked(&head.headers)?;
    Ok(Decoder::CHUNKED)
}

/// Leaves at most one `Content-Length` in the head, and only if that holds.
fn response_body(head: &mut ResponseHeader, method: &Method) -> Result<Decoder, Malformed> {
    // Some old servers say this for a body that is not chunked.
    if head.headers.get(TRANSFER_ENCODING).is_some_and(|coding| coding == "identity")
        && !has_token(&head.headers, &TRANSFER_ENCODING, "chunked")
    {
        head.remove_header(&TRANSFER_ENCODING);
    }
    let decoder = if is_chunked(&head.headers)? {
        head.remove_header(&CONTENT_LENGTH);
        Decoder::CHUNKED
    } else {
        content_length(&head.headers)?.map_or(Decoder::UntilClose, Decoder::Fixed)
    };
    if may_have_body(method, head.status) {
        return Ok(decoder);
    }
    if head.status.is_informational() || head.status == StatusCode::NO_CONTENT {
        head.remove_header(&CONTENT_LENGTH);
    } else if let Decoder::Fixed(length) = decoder {
        head.insert_header(CONTENT_LENGTH, length).map_err(|_| BAD_HEADER)?;
    }
    Ok(Decoder::EMPTY)
}

fn allows_keep_alive(headers: &HeaderMap, version: Version) -> bool {
    !has_token(headers, &CONNECTION, "close")
        && (version == Version::HTTP_11 || has_token(headers, &CONNECTION, "keep-alive"))
}

fn header_error(error: httparse::Error) -> Malformed {
    match error {
        httparse::Error::TooManyHeaders => Malformed::HEAD_TOO_LARGE,
        httparse::Error::Version | httparse::Error::Status => Malformed::new("the status line is not valid"),
        _ => BAD_HEADER,
    }
}
