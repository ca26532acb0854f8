//! Works out from a message's headers where its body ends, and refuses headers that leave any doubt.

use std::{fmt, io};

use http::{Method, StatusCode};

use super::fields::Headers;

/// What is known about a body before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BodyLength {
    /// Nothing follows the head.
    Empty,
    Fixed(u64),
    Unknown,
}

/// Why bytes are not valid HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed {
    /// What a client that sent them is told.
    pub(crate) status: StatusCode,
    cause: &'static str,
}

impl Malformed {
    pub(crate) const HEAD_TOO_LARGE: Self =
        Self { status: StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, cause: "the head is too large" };
    pub(crate) const UNKNOWN_VERSION: Self =
        Self { status: StatusCode::HTTP_VERSION_NOT_SUPPORTED, cause: "the HTTP version is unknown" };
    const UNKNOWN_CODING: Self =
        Self { status: StatusCode::NOT_IMPLEMENTED, cause: "Transfer-Encoding is not chunked" };

    pub(crate) const fn new(cause: &'static str) -> Self {
        Self { status: StatusCode::BAD_REQUEST, cause }
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause)
    }
}

impl std::error::Error for Malformed {}

impl From<Malformed> for io::Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, malformed)
    }
}

/// The value of `Content-Length`. It may be repeated if the values agree, as RFC 9110 allows.
pub(crate) fn content_length(headers: &impl Headers) -> Result<Option<u64>, Malformed> {
    let mut length = None;
    for line in headers.values_of("content-length") {
        for digits in items_of_line(line) {
            let value = parse_length(digits).ok_or(Malformed::new("Content-Length is not a number"))?;
            if length.replace(value).is_some_and(|earlier| earlier != value) {
                return Err(Malformed::new("Content-Length has conflicting values"));
            }
        }
    }
    Ok(length)
}

/// Whether the body is chunked. Any other coding is refused, since framing the body anew would lose it.
pub(super) fn is_chunked(headers: &impl Headers) -> Result<bool, Malformed> {
    let mut codings = list_items(headers, "transfer-encoding");
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        (Some(coding), None) if coding.eq_ignore_ascii_case(b"chunked") => Ok(true),
        (Some(first), Some(second)) if first.eq_ignore_ascii_case(second) => {
            Err(Malformed::new("Transfer-Encoding is repeated"))
        }
        _ => Err(Malformed::UNKNOWN_CODING),
    }
}

/// Whether a response can have a body, whatever its headers say.
pub(crate) fn may_have_body(method: &Method, status: StatusCode) -> bool {
    method != Method::HEAD
        && !status.is_informational()
        && !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

/// Whether a header that is a list, such as `Connection`, has this item in any case.
#[inline(always)]
pub(crate) fn has_token(headers: &impl Headers, name: &'static str, token: &str) -> bool {
    headers
        .values_of(name)
        .any(|line| items_of_line(line).any(|item| item.eq_ignore_ascii_case(token.as_bytes())))
}

/// The items of a header that is a list, over all its lines.
#[inline]
pub(crate) fn list_items<'h>(
    headers: &'h impl Headers,
    name: &'static str,
) -> impl Iterator<Item = &'h [u8]> {
    headers.values_of(name).flat_map(items_of_line)
}

#[inline]
fn items_of_line(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Many servers keep a length in a signed integer, so one that would overflow that is refused.
fn parse_length(digits: &[u8]) -> Option<u64> {
    let append = |length: i64, &digit: &u8| {
        length.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty()).map(i64::unsigned_abs)
}
