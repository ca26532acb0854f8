//! A request's head as it was read.

use std::sync::OnceLock;

use either::Either;
use http::{Method, Uri, Version};
use pingora_http::RequestHeader;

use super::fields::{Fields, Headers, RawFields};
use super::head::{RequestHead, copy_request_line};

/// An HTTP/1 request keeps its headers as they came. A header map would cost a quarter of a browser's request, so it is
/// built only when something asks for [`Self::header`].
pub(crate) struct ReceivedRequest {
    /// It has the headers too, unless `raw_fields` does.
    line: RequestHeader,
    raw_fields: Option<RawFields>,
    /// `line` with `raw_fields`.
    joined: OnceLock<Box<RequestHeader>>,
}

impl ReceivedRequest {
    /// It is boxed because it is large, and is passed on several times.
    pub(crate) fn new(header: RequestHeader) -> Box<Self> {
        Box::new(Self { line: header, raw_fields: None, joined: OnceLock::new() })
    }

    pub(super) fn from_http1(line: RequestHeader, fields: RawFields) -> Box<Self> {
        Box::new(Self { line, raw_fields: Some(fields), joined: OnceLock::new() })
    }

    pub(crate) fn method(&self) -> &Method {
        &self.line.method
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.line.uri
    }

    pub(crate) fn version(&self) -> Version {
        self.line.version
    }

    /// The host and port as the client wrote them.
    pub(crate) fn authority(&self) -> Option<&str> {
        self.uri().authority().map(|authority| authority.as_str()).or_else(|| self.text_of("host"))
    }

    /// The first value of a header, if that is ASCII.
    #[inline(always)]
    pub(crate) fn text_of(&self, name: &'static str) -> Option<&str> {
        self.first_of(name).filter(|value| value.is_ascii()).and_then(|value| str::from_utf8(value).ok())
    }

    /// The whole head in Pingora's type.
    pub(crate) fn header(&self) -> &RequestHeader {
        let Some(fields) = &self.raw_fields else { return &self.line };
        self.joined.get_or_init(|| {
            let lines = fields.to_shared_lines();
            let mut header = copy_request_line(&self.line, lines.len());
            for (name, value) in lines {
                // Only a name that alone is over the limit for a head can fail, and that request is being refused.
                header.append_header(name, value).ok();
            }
            Box::new(header)
        })
    }

    /// The head for plugins. If they have all declared that they read no header, it may have none.
    pub(crate) fn for_plugins(&self, reads_headers: bool) -> &RequestHeader {
        if reads_headers { self.header() } else { &self.line }
    }

    /// Lets `edit` change the target. It must not rely on the headers.
    pub(crate) fn edit_target<T>(&mut self, edit: impl FnOnce(&mut RequestHeader) -> T) -> T {
        self.joined.take();
        edit(&mut self.line)
    }

    /// The head as it would be forwarded unchanged.
    pub(crate) fn to_head(&self) -> RequestHead<'_> {
        let fields = self.raw_fields.as_ref().map_or_else(|| Fields::from(&self.line), Fields::from);
        RequestHead { request_line: &self.line, fields }
    }
}

impl Headers for ReceivedRequest {
    #[inline(always)]
    fn values_of(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &[u8]> {
        match &self.raw_fields {
            Some(fields) => Either::Left(fields.values_of(name)),
            None => Either::Right(self.line.headers.values_of(name)),
        }
    }

    #[inline(always)]
    fn first_of(&self, name: &'static str) -> Option<&[u8]> {
        match &self.raw_fields {
            Some(fields) => fields.first_of(name),
            None => self.line.headers.first_of(name),
        }
    }
}
