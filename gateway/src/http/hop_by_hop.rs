//! The headers that describe one connection, and so must not be passed on to the next.

use http::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use pingora_http::{RequestHeader, ResponseHeader};

use super::codec::list_items;

/// The headers that HTTP/2 forbids.
pub(super) const CONNECTION_SPECIFIC: [HeaderName; 5] = [
    CONNECTION,
    TRANSFER_ENCODING,
    UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// Whether `Connection` asks the gateway to remove a header that the app relies on it for.
pub(crate) fn nominates_protected_header(request: &RequestHeader) -> bool {
    nominated(&request.headers).any(|name| {
        name == HOST || matches!(name.as_str(), "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-proto")
    })
}

/// `Expect` goes too, because the gateway answers it.
pub(crate) fn remove_from_request(request: &mut RequestHeader) {
    let is_hop_by_hop = |name: &HeaderName| {
        is_always_hop_by_hop(name)
            || matches!(*name, EXPECT | PROXY_AUTHORIZATION | TE | TRAILER)
            || name == "http2-settings"
    };
    for name in select(&request.headers, is_hop_by_hop) {
        request.remove_header(&name);
    }
}

/// `Trailer` stays for an HTTP/2 client, which alone gets trailers.
pub(crate) fn remove_from_response(response: &mut ResponseHeader, client_version: Version) {
    let is_hop_by_hop = |name: &HeaderName| {
        is_always_hop_by_hop(name) || name == TRAILER && client_version != Version::HTTP_2
    };
    for name in select(&response.headers, is_hop_by_hop) {
        response.remove_header(&name);
    }
}

/// The protocols of a request's `Upgrade` that may be tunnelled, if there are any.
///
/// HTTP/2 is never among them: inside such a tunnel, a client could send requests that no rule has seen.
pub(crate) fn offered_upgrade(request: &RequestHeader) -> Option<HeaderValue> {
    if request.version == Version::HTTP_10 || !request.headers.contains_key(UPGRADE) {
        return None;
    }
    let allowed: Vec<_> = list_items(&request.headers, &UPGRADE)
        .filter(|protocol| !protocol.is_empty() && !is_http2(protocol))
        .collect();
    HeaderValue::from_bytes(&allowed.join(&b", "[..])).ok().filter(|offer| !offer.is_empty())
}

/// Whether a 101 switches to HTTP/2, which was never offered.
pub(crate) fn switches_to_http2(response: &ResponseHeader) -> bool {
    list_items(&response.headers, &UPGRADE).any(is_http2)
}

fn is_http2(protocol: &[u8]) -> bool {
    let name = protocol.split(|&byte| byte == b'/').next().unwrap_or(protocol);
    [&b"h2c"[..], b"h2", b"http"].iter().any(|http2| name.eq_ignore_ascii_case(http2))
}

fn is_always_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | PROXY_AUTHENTICATE | TRANSFER_ENCODING | UPGRADE)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// The names to remove: those that are hop-by-hop, and those that `Connection` nominates.
fn select(headers: &HeaderMap, is_hop_by_hop: impl Fn(&HeaderName) -> bool) -> Vec<HeaderName> {
    let standard = headers.keys().filter(|name| is_hop_by_hop(name)).cloned();
    standard.chain(nominated(headers).filter(|name| name != CONTENT_LENGTH)).collect()
}

fn nominated(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    // Nearly every message has this one, and it is removed anyway.
    let names = list_items(headers, &CONNECTION).filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"));
    names.filter_map(|name| HeaderName::from_bytes(name).ok())
}
