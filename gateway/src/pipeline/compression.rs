//! Compression of text responses. Each part is flushed as it comes, so a stream stays prompt.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG,
    TRANSFER_ENCODING, VARY,
};
use http::{HeaderMap, HeaderName, Method, StatusCode, Version};
use pingora_error::Result;
use pingora_http::{RequestHeader, ResponseHeader};

/// Anything shorter would hardly shrink.
const SHORTEST: u64 = 256;

pub(crate) struct Compressor(GzEncoder<Vec<u8>>);

impl Compressor {
    /// Edits the response's head, and gives what its body must pass through.
    pub(crate) fn begin(request: &RequestHeader, response: &mut ResponseHeader) -> Result<Option<Box<Self>>> {
        if !is_compressible(response) {
            return Ok(None);
        }
        response.append_header(VARY, "Accept-Encoding")?;
        let is_wanted = tokens(&request.headers, ACCEPT_ENCODING).any(|token| {
            let (coding, quality) = token.split_once(";q=").unwrap_or((&token, "1"));
            coding == "gzip" && quality.parse::<f32>().is_ok_and(|quality| quality > 0.0)
        });
        if !is_wanted || request.method == Method::HEAD || request.version == Version::HTTP_10 {
            return Ok(None);
        }
        if let Some(strong) = response.headers.get(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\"")) {
            response.insert_header(ETAG, [b"W/", strong.as_bytes()].concat())?;
        }
        response.remove_header(&CONTENT_LENGTH);
        response.remove_header(&ACCEPT_RANGES);
        response.insert_header(TRANSFER_ENCODING, "chunked")?;
        response.insert_header(CONTENT_ENCODING, "gzip")?;
        Ok(Some(Box::new(Self(GzEncoder::new(Vec::new(), Compression::fast())))))
    }

    pub(crate) fn pass(&mut self, part: &[u8], is_last: bool) -> Bytes {
        // Writing to memory cannot fail.
        self.0.write_all(part).and_then(|()| if is_last { self.0.try_finish() } else { self.0.flush() }).ok();
        std::mem::take(self.0.get_mut()).into()
    }
}

/// An event stream is left alone: it would keep a compressor's memory for hours, to save a few bytes.
fn is_compressible(response: &ResponseHeader) -> bool {
    let headers = &response.headers;
    let is_text = tokens(headers, CONTENT_TYPE).any(|token| {
        let kind = token.split(';').next().unwrap_or_default();
        kind.starts_with("text/") && kind != "text/event-stream"
            || ["json", "javascript", "/xml", "+xml", "/wasm"].iter().any(|ending| kind.ends_with(ending))
    });
    is_text
        && response.status == StatusCode::OK
        && !headers.contains_key(CONTENT_ENCODING)
        && !tokens(headers, CACHE_CONTROL).any(|token| token == "no-transform")
        && !tokens(headers, CONTENT_LENGTH)
            .any(|length| length.parse().is_ok_and(|length: u64| length < SHORTEST))
}

/// The items of a header, in lower case and without spaces.
fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let lines = headers.get_all(name).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(|token| token.replace([' ', '\t'], "").to_ascii_lowercase())
}
