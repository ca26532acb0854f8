//! The headers that describe one connection, and so must not be passed on to the next.

use std::collections::BTreeSet;

use http::{HeaderValue, Version};

use super::codec::{Field, Fields, Headers, ReceivedRequest, list_items};

/// The headers that HTTP/2 forbids.
pub(super) const CONNECTION_SPECIFIC: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

/// Whether `Connection` asks the gateway to remove a header that the app relies on it for.
pub(crate) fn nominates_protected_header(request: &ReceivedRequest) -> bool {
    let is_protected = |name| {
        Field::new(name, b"").is_any(["host", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"])
    };
    request.has("connection") && list_items(request, "connection").any(is_protected)
}

/// `Expect` goes too, because the gateway answers it.
pub(crate) fn remove_from_request(fields: &mut Fields) {
    remove(fields, |field| {
        field.is_any(["expect", "http2-settings", "proxy-authorization", "te", "trailer"])
    });
}

/// `Trailer` stays for an HTTP/2 client, which alone gets trailers.
pub(crate) fn remove_from_response(fields: &mut Fields, client_version: Version) {
    remove(fields, |field| client_version != Version::HTTP_2 && field.is("trailer"));
}

/// The protocols of a request's `Upgrade` that may be tunnelled, if there are any.
///
/// HTTP/2 is never among them: inside such a tunnel, a client could send requests that no rule has seen.
pub(crate) fn offered_upgrade(request: &ReceivedRequest) -> Option<HeaderValue> {
    if request.version() == Version::HTTP_10 || !request.has("upgrade") {
        return None;
    }
    let allowed: Vec<_> = list_items(request, "upgrade")
        .filter(|protocol| !protocol.is_empty() && !is_http2(protocol))
        .collect();
    HeaderValue::from_bytes(&allowed.join(&b", "[..])).ok().filter(|offer| !offer.is_empty())
}

/// Whether a 101 switches to HTTP/2, which was never offered.
pub(crate) fn switches_to_http2(response: &impl Headers) -> bool {
    list_items(response, "upgrade").any(is_http2)
}

fn is_http2(protocol: &[u8]) -> bool {
    let name = protocol.split(|&byte| byte == b'/').next().unwrap_or(protocol);
    [&b"h2c"[..], b"h2", b"http"].iter().any(|http2| name.eq_ignore_ascii_case(http2))
}

/// Removes the headers that are hop-by-hop in either direction or in this one, and those that `Connection` nominates.
fn remove(fields: &mut Fields, is_hop_by_hop: impl Fn(&Field) -> bool) {
    // Nearly every message has one of these two, which are options and not names.
    let is_usual = |line: &[u8]| matches!(line, b"keep-alive" | b"close");
    if !fields.values_of("connection").all(is_usual) {
        let mut nominated: BTreeSet<_> =
            list_items(fields, "connection").map(<[u8]>::to_ascii_lowercase).collect();
        nominated.remove(&b"content-length"[..]);
        fields.remove_if(|field| nominated.contains(&field.name.to_ascii_lowercase()));
    }
    fields.remove_if(|field| {
        field.is_any(CONNECTION_SPECIFIC) || field.is("proxy-authenticate") || is_hop_by_hop(field)
    });
}
