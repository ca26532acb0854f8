//! The `compression` plugin, which compresses text responses. Each chunk is flushed, so a stream is not delayed.

#[cfg(test)]
mod tests;

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, VARY,
};
use http::{HeaderMap, HeaderName, Method, StatusCode, Version};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::ByteSize;
use tidegate_plugin::{
    BodyFilter, BuildContext, ConfigError, Phase, Plugin, PluginType, Refusal, RequestHeader, RequestState,
    ResponseHeader,
};

/// Compresses text, JSON, JavaScript, XML and WebAssembly with gzip, for clients that accept it. It leaves alone
/// event streams, gRPC, and responses that are already encoded or that say `no-transform`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// A response whose `Content-Length` is less than this is not compressed.
    #[serde(default = "default_min_size")]
    pub min_size: ByteSize,
}

/// The plugin type `compression`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CompressionType;

struct Compression {
    min_bytes: u64,
}

struct Gzip(GzEncoder<Vec<u8>>);

impl PluginType for CompressionType {
    const NAME: &str = "compression";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(Compression { min_bytes: config.min_size.0 }))
    }
}

impl Plugin for Compression {
    /// It may run twice on one response, for a rule and for the gateway's setting. The second run changes nothing.
    fn response_body(
        &self,
        request: &RequestHeader,
        response: &mut ResponseHeader,
        _state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        if !self.is_compressible(response) {
            return None;
        }
        if !tokens(&response.headers, VARY).any(|token| token == "accept-encoding") {
            response.append_header(VARY, "Accept-Encoding").ok()?;
        }
        if !accepts_gzip(request) || request.method == Method::HEAD || request.version == Version::HTTP_10 {
            return None;
        }
        // A strong tag promises the very bytes that the app sent.
        if let Some(strong) = response.headers.get(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\"")) {
            response.insert_header(ETAG, [b"W/", strong.as_bytes()].concat()).ok()?;
        }
        response.insert_header(CONTENT_ENCODING, "gzip").ok()?;
        response.remove_header(&ACCEPT_RANGES);
        Some(Box::new(Gzip(GzEncoder::new(Vec::new(), flate2::Compression::fast()))))
    }
}

impl Compression {
    fn is_compressible(&self, response: &ResponseHeader) -> bool {
        let headers = &response.headers;
        let is_short = |length: String| length.parse().is_ok_and(|length: u64| length < self.min_bytes);
        response.status == StatusCode::OK
            && !headers.contains_key(CONTENT_ENCODING)
            && tokens(headers, CONTENT_TYPE).any(|token| is_compressible_type(&token))
            && !tokens(headers, CACHE_CONTROL).any(|token| token == "no-transform")
            && !tokens(headers, CONTENT_LENGTH).any(is_short)
    }
}

impl BodyFilter for Gzip {
    fn filter(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, Refusal> {
        let encoder = &mut self.0;
        let written = encoder
            .write_all(&chunk)
            .and_then(|()| if is_last { encoder.try_finish() } else { encoder.flush() });
        written.map_err(|_| Refusal::UPSTREAM_ERROR)?;
        Ok(std::mem::take(encoder.get_mut()).into())
    }
}

/// An event stream would keep a compressor's memory for hours, to save a few bytes. gRPC has its own compression.
fn is_compressible_type(content_type: &str) -> bool {
    let media_type = content_type.split(';').next().unwrap_or_default();
    if media_type == "text/event-stream" || media_type.starts_with("application/grpc+") {
        return false;
    }
    media_type.starts_with("text/")
        || ["json", "javascript", "/xml", "+xml", "/wasm"].iter().any(|ending| media_type.ends_with(ending))
}

fn accepts_gzip(request: &RequestHeader) -> bool {
    tokens(&request.headers, ACCEPT_ENCODING).any(|token| {
        let (coding, quality) = token.split_once(";q=").unwrap_or((&token, "1"));
        coding == "gzip" && quality.parse::<f32>().is_ok_and(|quality| quality > 0.0)
    })
}

/// The items of a header, in lower case and without spaces.
fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let lines = headers.get_all(name).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(|token| token.replace([' ', '\t'], "").to_ascii_lowercase())
}

/// Anything shorter would hardly shrink.
fn default_min_size() -> ByteSize {
    ByteSize(256)
}
