//! The encodings, each at a level that is fast enough for responses which are compressed anew every time.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::GzEncoder;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::{BodyFilter, Refusal};

const BROTLI_QUALITY: u32 = 3;
const BROTLI_BUFFER_BYTES: usize = 4 << 10;
const ZSTD_LEVEL: i32 = 2;
/// Windows of 256 KiB, which bound the memory of each response.
const WINDOW_LOG: u32 = 18;

/// A value of `Content-Encoding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Encoding {
    /// gzip.
    Gzip,
    /// Zstandard.
    Zstd,
    /// Brotli.
    Br,
}

/// Compresses one body.
pub(crate) enum Encoder {
    Gzip(GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Finished,
}

impl Encoding {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Br => "br",
        }
    }

    pub(crate) fn encoder(self) -> io::Result<Encoder> {
        Ok(match self {
            Self::Gzip => Encoder::Gzip(GzEncoder::new(Vec::new(), flate2::Compression::fast())),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
                encoder.window_log(WINDOW_LOG)?;
                Encoder::Zstd(encoder)
            }
            Self::Br => Encoder::Brotli(Box::new(brotli::CompressorWriter::new(
                Vec::new(),
                BROTLI_BUFFER_BYTES,
                BROTLI_QUALITY,
                WINDOW_LOG,
            ))),
        })
    }
}

impl Encoder {
    fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        match self {
            Self::Gzip(encoder) => encoder.write_all(chunk),
            Self::Zstd(encoder) => encoder.write_all(chunk),
            Self::Brotli(encoder) => encoder.write_all(chunk),
            Self::Finished => Ok(()),
        }
    }

    /// Returns all the output so far.
    fn flush(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.flush().map(|()| std::mem::take(encoder.get_mut())),
            Self::Zstd(encoder) => encoder.flush().map(|()| std::mem::take(encoder.get_mut())),
            Self::Brotli(encoder) => encoder.flush().map(|()| std::mem::take(encoder.get_mut())),
            Self::Finished => Ok(Vec::new()),
        }
    }

    /// Returns the rest of the output.
    fn finish(&mut self) -> io::Result<Vec<u8>> {
        match std::mem::replace(self, Self::Finished) {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Finished => Ok(Vec::new()),
        }
    }
}

impl BodyFilter for Encoder {
    fn filter(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, Refusal> {
        let output = self.write(&chunk).and_then(|()| if is_last { self.finish() } else { self.flush() });
        output.map(Bytes::from).map_err(|_| Refusal::UPSTREAM_ERROR)
    }
}
