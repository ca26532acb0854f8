//! The head that an app gets: the client's, without the headers of its connection, and with the gateway's.

use http::{HeaderValue, Version};
use tidegate_plugin::PrivateCookies;
use tidegate_proto::Protocol;

use crate::http::codec::{Headers, ReceivedRequest, RequestHead, has_token};
use crate::http::hop_by_hop;

const MAX_ID_BYTES: usize = 128;
/// The `Host` for an HTTP/1.0 request that has none, since HTTP/1.1 requires one. ingress-nginx sends the same.
const NO_HOST: &[u8] = b"_";

/// The client's id for a request if that is safe to log, and else a new one.
pub(super) fn request_id(request: &ReceivedRequest) -> HeaderValue {
    let is_safe = |id: &&[u8]| (1..=MAX_ID_BYTES).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic);
    let sent = request.first_of("x-request-id").filter(is_safe);
    sent.and_then(|id| HeaderValue::from_bytes(id).ok()).unwrap_or_else(|| {
        // `format!` would cost as much as writing the whole head.
        let id = rand::random::<u128>().to_ne_bytes();
        let digits =
            id.map(|byte| [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
        HeaderValue::from_bytes(digits.as_flattened()).expect("digits are valid in a header")
    })
}

/// Fits the client's head to the connection to an app that speaks `protocol`. `cookies` is room for a joined line.
pub(super) fn for_next_hop<'a>(head: &mut RequestHead<'a>, protocol: Protocol, cookies: &'a mut Vec<u8>) {
    let (version, fields) = (head.request_line.version, &mut head.fields);
    // gRPC servers insist on this one.
    let keeps_te = protocol == Protocol::H2c && has_token(fields, "te", "trailers");
    hop_by_hop::remove_from_request(fields);
    if keeps_te {
        fields.append("te", b"trailers");
    }
    // HTTP/2 may send each cookie as a field of its own, which HTTP/1.1 does not allow.
    let must_join = version == Version::HTTP_2
        && protocol != Protocol::H2c
        && fields.values_of("cookie").nth(1).is_some();
    if must_join || fields.values_of("cookie").any(PrivateCookies::may_be_in) {
        *cookies = PrivateCookies::join_others(fields.values_of("cookie"));
        fields.remove("cookie");
        if !cookies.is_empty() {
            fields.append("cookie", cookies);
        }
    }
    if version == Version::HTTP_10 && !fields.has("host") {
        fields.append("Host", NO_HOST);
    }
}
