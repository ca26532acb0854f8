//! The plugin as a chain runs it: twice over, as when both a rule and the gateway's setting have it.

use std::io::Write;

use flate2::write::GzDecoder;
use serde_json::Value;
use tidegate_plugin::chain::{self, BodyFilters};
use tidegate_plugin::{Registry, Services};

use super::*;

fn respond(accept_encoding: &str, headers: &[(&'static str, &str)]) -> (ResponseHeader, BodyFilters) {
    let registry = Registry::default().register(CompressionType);
    let plugins = [(); 2].map(|()| {
        registry.build_standalone("compression", "id", &Value::Null, &Services::default()).unwrap()
    });
    let mut request = RequestHeader::build("GET", b"/", None).unwrap();
    request.insert_header(ACCEPT_ENCODING, accept_encoding).unwrap();
    let mut response = ResponseHeader::build(200, None).unwrap();
    for (name, value) in [("content-type", "text/html"), ("content-length", "999")].iter().chain(headers) {
        response.insert_header(*name, *value).unwrap();
    }
    let filters = chain::response_body(plugins.iter(), &request, &mut response, &mut RequestState::default());
    (response, filters.unwrap())
}

#[test]
fn a_body_is_compressed_once_and_each_chunk_can_be_read_when_it_comes() {
    let (response, mut filters) = respond("br;q=0.4, gzip;q=0.5", &[("etag", "\"1\"")]);
    assert_eq!(response.headers[ETAG], "W/\"1\"");
    assert_eq!(response.headers[CONTENT_ENCODING], "gzip");
    assert!(
        !response.headers.contains_key(CONTENT_LENGTH) && !response.headers.contains_key("transfer-encoding")
    );
    let mut decoder = GzDecoder::new(Vec::new());
    decoder.write_all(&filters.filter("first".into(), false).unwrap()).unwrap();
    decoder.flush().unwrap();
    assert_eq!(decoder.get_ref(), b"first");
    decoder.write_all(&filters.filter(" last".into(), true).unwrap()).unwrap();
    assert_eq!(decoder.finish().unwrap(), b"first last");
}

#[test]
fn a_client_without_gzip_gets_one_vary_and_the_plain_body() {
    let (response, filters) = respond("gzip;q=0", &[]);
    assert!(filters.is_empty());
    assert_eq!(response.headers.get_all(VARY).iter().count(), 1);
}

#[test]
fn what_must_not_or_need_not_be_compressed_is_left_alone() {
    for header in [
        ("content-type", "text/event-stream"),
        ("content-type", "application/grpc+json"),
        ("content-type", "image/png"),
        ("content-encoding", "br"),
        ("cache-control", "public, no-transform"),
        ("content-length", "255"),
    ] {
        assert!(respond("gzip", &[header]).1.is_empty(), "{header:?}");
    }
}

#[test]
fn zstd_and_brotli_can_be_read_chunk_by_chunk() {
    let compress = |name: &str| {
        let (response, mut filters) = respond(&format!("gzip;q=0.9, {name}"), &[]);
        assert_eq!(response.headers[CONTENT_ENCODING], name);
        [("first", false), (" last", true)]
            .map(|(text, is_last)| filters.filter(text.into(), is_last).unwrap())
    };
    let [first, last] = compress("zstd");
    let mut decoder = zstd::stream::write::Decoder::new(Vec::new()).unwrap();
    decoder.write_all(&first).and_then(|()| decoder.flush()).unwrap();
    assert_eq!(decoder.get_ref(), b"first");
    assert_eq!(zstd::decode_all(&[first, last].concat()[..]).unwrap(), b"first last");

    let [first, last] = compress("br");
    let mut decoder = brotli::DecompressorWriter::new(Vec::new(), 64);
    decoder.write_all(&first).and_then(|()| decoder.flush()).unwrap();
    assert_eq!(decoder.get_ref(), b"first");
    decoder.write_all(&last).unwrap();
    assert_eq!(decoder.into_inner().unwrap(), b"first last");
}
