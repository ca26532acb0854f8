//! The heads that the gateway reads and sends, and their conversion to and from the types that plugins edit.

use std::ops::Range;

use http::{HeaderMap, StatusCode};
use pingora_http::{RequestHeader, ResponseHeader};

use super::fields::{Fields, RawFields};

/// A response's head as it was read.
pub(crate) enum ReceivedResponse {
    Http1 { status: StatusCode, reason: Range<usize>, fields: RawFields },
    Http2 { status: StatusCode, headers: HeaderMap },
}

/// A request's head on its way to an app.
pub(crate) struct RequestHead<'a> {
    /// Gives the method and the target. Its headers are not sent.
    pub(crate) request_line: &'a RequestHeader,
    pub(crate) fields: Fields<'a>,
}

/// A response's head on its way to a client.
pub(crate) struct ResponseHead<'a> {
    pub(crate) status: StatusCode,
    pub(crate) reason: &'a [u8],
    pub(crate) fields: Fields<'a>,
}

impl ReceivedResponse {
    pub(crate) fn status(&self) -> StatusCode {
        let (Self::Http1 { status, .. } | Self::Http2 { status, .. }) = self;
        *status
    }

    pub(crate) fn head(&self) -> ResponseHead<'_> {
        match self {
            Self::Http1 { status, reason, fields } => {
                ResponseHead { status: *status, reason: fields.slice(reason.clone()), fields: fields.into() }
            }
            Self::Http2 { status, headers } => {
                ResponseHead { fields: headers.into(), ..ResponseHead::new(*status) }
            }
        }
    }
}

impl RequestHead<'_> {
    pub(crate) fn to_pingora(&self) -> pingora_error::Result<RequestHeader> {
        let lines = self.fields.to_owned_lines();
        let mut header = copy_request_line(self.request_line, lines.len() + 1);
        for (name, value) in lines {
            header.append_header(name, value)?;
        }
        Ok(header)
    }
}

impl<'a> From<&'a RequestHeader> for RequestHead<'a> {
    fn from(header: &'a RequestHeader) -> Self {
        Self { request_line: header, fields: header.into() }
    }
}

impl ResponseHead<'_> {
    pub(crate) fn new(status: StatusCode) -> Self {
        Self {
            status,
            reason: status.canonical_reason().unwrap_or_default().as_bytes(),
            fields: Fields::default(),
        }
    }

    pub(crate) fn to_pingora(&self) -> pingora_error::Result<ResponseHeader> {
        let lines = self.fields.to_owned_lines();
        let mut header = ResponseHeader::build(self.status, Some(lines.len() + 1))?;
        header.set_reason_phrase(str::from_utf8(self.reason).ok())?;
        for (name, value) in lines {
            header.append_header(name, value)?;
        }
        Ok(header)
    }
}

impl<'a> From<&'a ResponseHeader> for ResponseHead<'a> {
    fn from(header: &'a ResponseHeader) -> Self {
        let reason = header.get_reason_phrase().unwrap_or_default().as_bytes();
        Self { status: header.status, reason, fields: header.into() }
    }
}

/// A head with the method, target and version of `original`, and with room for this many headers in their own case.
pub(super) fn copy_request_line(original: &RequestHeader, room: usize) -> RequestHeader {
    let mut header =
        RequestHeader::build(&original.method, b"/", Some(room)).expect("the method and path are valid");
    header.set_uri(original.uri.clone());
    header.set_version(original.version);
    header.extensions_mut().clone_from(&original.extensions);
    header
}
