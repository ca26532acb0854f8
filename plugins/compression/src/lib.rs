//! The `compression` plugin, which compresses text responses. Each chunk is flushed, so a stream is not delayed.

mod encoder;
#[cfg(test)]
mod tests;

use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, VARY,
};
use http::{HeaderMap, HeaderName, Method, StatusCode, Version};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::ByteSize;
use tidegate_plugin::{
    BodyFilter, BuildContext, ConfigError, Phase, Plugin, PluginType, RequestHeader, RequestState,
    ResponseHeader,
};

pub use encoder::Encoding;

/// Compresses text, JSON, JavaScript, XML and WebAssembly, for clients that accept it. It leaves alone
/// event streams, gRPC, and responses that are already encoded or that say `no-transform`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// A response whose `Content-Length` is less than this is not compressed.
    #[serde(default = "default_min_size")]
    pub min_size: ByteSize,
    /// Any of `gzip`, `zstd` and `br`. Of those that a client likes best, it gets the first in this list.
    #[serde(default = "default_encodings")]
    pub encodings: Vec<Encoding>,
}

/// The plugin type `compression`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CompressionType;

struct Compression {
    min_bytes: u64,
    encodings: Vec<Encoding>,
}

impl PluginType for CompressionType {
    const NAME: &str = "compression";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(Compression { min_bytes: config.min_size.0, encodings: config.encodings }))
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
        if request.method == Method::HEAD || request.version == Version::HTTP_10 {
            return None;
        }
        let encoding = self.choose_encoding(request)?;
        let encoder = encoding.encoder().ok()?;
        // A strong tag promises the very bytes that the app sent.
        if let Some(strong) = response.headers.get(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\"")) {
            response.insert_header(ETAG, [b"W/", strong.as_bytes()].concat()).ok()?;
        }
        response.insert_header(CONTENT_ENCODING, encoding.name()).ok()?;
        response.remove_header(&ACCEPT_RANGES);
        Some(Box::new(encoder))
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

    fn choose_encoding(&self, request: &RequestHeader) -> Option<Encoding> {
        let (mut best, mut best_quality) = (None, 0.0);
        for &encoding in &self.encodings {
            let quality = quality_of(encoding, request).unwrap_or_default();
            if quality > best_quality {
                (best, best_quality) = (Some(encoding), quality);
            }
        }
        best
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

/// How much the client likes an encoding, if it names it.
fn quality_of(encoding: Encoding, request: &RequestHeader) -> Option<f32> {
    tokens(&request.headers, ACCEPT_ENCODING).find_map(|token| {
        let (name, quality) = token.split_once(";q=").unwrap_or((&token, "1"));
        quality.parse().ok().filter(|_| name == encoding.name())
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

fn default_encodings() -> Vec<Encoding> {
    vec![Encoding::Gzip, Encoding::Zstd, Encoding::Br]
}
