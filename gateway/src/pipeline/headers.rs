//! The headers that the gateway adds to every request, and removes from it.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{COOKIE, FORWARDED, HOST, TE};
use http::{HeaderName, HeaderValue, Version};
use pingora_error::{ErrorType, OrErr, Result};
use pingora_http::RequestHeader;
use tidegate_plugin::{Origin, authority};
use tidegate_proto::Protocol;

use crate::http::codec::has_token;
use crate::http::hop_by_hop;

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const MAX_ID_BYTES: usize = 128;
/// How many headers a request usually gains.
const ADDED_HEADERS: usize = 7;
/// The `Host` for an HTTP/1.0 request that has none, since HTTP/1.1 requires one. ingress-nginx sends the same.
const NO_HOST: HeaderValue = HeaderValue::from_static("_");

/// The client's id for a request if that is safe to log, and else a new one.
pub(super) fn request_id(request: &RequestHeader) -> HeaderValue {
    let is_safe = |id: &&HeaderValue| {
        (1..=MAX_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    request.headers.get(REQUEST_ID).filter(is_safe).cloned().unwrap_or_else(|| {
        // `format!` would cost as much as adding a header.
        let id: u128 = rand::random();
        let digits: [u8; 32] =
            std::array::from_fn(|place| b"0123456789abcdef"[(id >> (4 * place)) as usize & 15]);
        HeaderValue::from_bytes(&digits).expect("digits are valid in a header")
    })
}

/// A copy of the client's head for an app that speaks `protocol`.
pub(super) fn without_hop_by_hop(original: &RequestHeader, protocol: Protocol) -> Result<RequestHeader> {
    let mut request = copy_with_room(original)?;
    hop_by_hop::remove_from_request(&mut request);
    if protocol == Protocol::H2c {
        // gRPC servers insist on this one.
        if has_token(&original.headers, &TE, "trailers") {
            request.insert_header(TE, "trailers")?;
        }
    } else if original.version == Version::HTTP_2 {
        // HTTP/2 may send each cookie as a field of its own, which HTTP/1.1 does not allow.
        join_lines(&mut request, COOKIE, "; ", None)?;
    }
    if original.version == Version::HTTP_10 && !request.headers.contains_key(HOST) {
        request.insert_header(HOST, NO_HOST)?;
    }
    Ok(request)
}

/// Tells the app who the client is, in place of whatever the client claims. `proxy` is the peer, if that is trusted.
pub(super) fn add_forwarding(
    original: &RequestHeader,
    request: &mut RequestHeader,
    origin: &Origin,
    proxy: Option<IpAddr>,
) -> Result<()> {
    let is_forged = |name: &&HeaderName| match name.as_str() {
        "x-real-ip" | "x-forwarded-port" => proxy.is_none(),
        _ => is_disguised_forwarding_header(name),
    };
    for name in original.headers.keys().filter(is_forged) {
        request.remove_header(name);
    }
    set_forwarding(request, origin, authority(original).unwrap_or_default())?;

    let Some(proxy) = proxy else { return Ok(()) };
    for name in [FORWARDED_FOR, FORWARDED_HOST] {
        if original.headers.contains_key(&name) {
            request.remove_header(&name);
        }
        for line in original.headers.get_all(&name) {
            request.append_header(&name, line)?;
        }
    }
    if original.headers.contains_key(FORWARDED_FOR) {
        join_lines(request, FORWARDED_FOR, ", ", Some(proxy.to_string()))?;
    }
    Ok(())
}

/// A clone of a short head would have to grow twice as headers are added, so such a head is built anew instead.
fn copy_with_room(original: &RequestHeader) -> Result<RequestHeader> {
    if !original.has_case() {
        let mut parts = original.as_owned_parts();
        parts.headers.reserve(ADDED_HEADERS);
        return Ok(parts.into());
    }
    if original.headers.len() >= ADDED_HEADERS || !original.extensions.is_empty() {
        return Ok(original.clone());
    }
    let room = original.headers.len() + ADDED_HEADERS;
    let mut request = RequestHeader::build(&original.method, original.raw_path(), Some(room))?;
    request.set_version(original.version);
    for (name, value) in original.case_header_iter() {
        request.append_header(name.clone(), value)?;
    }
    Ok(request)
}

/// Whether it is a spelling such as `X_Forwarded_For`, which some apps cannot tell from the real header. A trusted
/// proxy passes these on from its own clients.
fn is_disguised_forwarding_header(name: &HeaderName) -> bool {
    let is_odd = |character: char| !character.is_ascii_alphanumeric() && character != '-';
    if !name.as_str().starts_with('x') || !name.as_str().contains(is_odd) {
        return false;
    }
    let dashed = name.as_str().replace(is_odd, "-");
    dashed.starts_with("x-forwarded-") || dashed == "x-real-ip" || dashed == REQUEST_ID.as_str()
}

/// Makes one line of a header's lines, followed by `last`.
fn join_lines(
    request: &mut RequestHeader,
    name: HeaderName,
    separator: &str,
    last: Option<String>,
) -> Result<()> {
    let lines = request.headers.get_all(&name).iter().map(HeaderValue::as_bytes);
    let lines: Vec<_> = lines.chain(last.as_ref().map(String::as_bytes)).collect();
    if lines.len() > 1 {
        request.insert_header(name, lines.join(separator.as_bytes()))?;
    }
    Ok(())
}

/// The client and the host are slices of the `Forwarded` line, so that one allocation serves all the headers.
fn set_forwarding(request: &mut RequestHeader, origin: &Origin, host: &str) -> Result<()> {
    let client = origin.client;
    let mut line = String::with_capacity(host.len() + 80);
    let (open, close) =
        if client.is_some_and(|client| client.is_ipv6()) { ("for=\"[", "]\"") } else { ("for=", "") };
    line.push_str(open);
    match client {
        // `Display` would cost as much as two headers.
        Some(IpAddr::V4(client)) => {
            let mut digits = itoa::Buffer::new();
            for octet in client.octets() {
                line.extend([digits.format(octet), "."]);
            }
            line.pop();
        }
        Some(client) => line.push_str(&client.to_string()),
        None => line.push_str("unknown"),
    }
    let client_span = open.len()..line.len();
    let quote = if host.contains(':') { "\"" } else { "" };
    line.extend([close, ";host=", quote]);
    let host_span = line.len()..line.len() + host.len();
    line.extend([host, quote, ";proto=", origin.scheme()]);

    let line = Bytes::from(line);
    let value =
        |bytes| HeaderValue::from_maybe_shared(bytes).or_err(ErrorType::InvalidHTTPHeader, "in the host");
    request.insert_header("X-Forwarded-For", value(line.slice(client_span))?)?;
    request.insert_header("X-Forwarded-Host", value(line.slice(host_span))?)?;
    request.insert_header("X-Forwarded-Proto", HeaderValue::from_static(origin.scheme()))?;
    request.insert_header(FORWARDED, value(line)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarded_quotes_what_is_not_a_token() {
        for (client, host, expected) in [
            ("10.0.0.1", "app.test", "for=10.0.0.1;host=app.test;proto=http"),
            ("fd00::1", "app.test:8080", "for=\"[fd00::1]\";host=\"app.test:8080\";proto=http"),
        ] {
            let mut request = RequestHeader::build("GET", b"/", None).unwrap();
            set_forwarding(&mut request, &Origin { client: client.parse().ok(), ..Origin::default() }, host)
                .unwrap();
            assert_eq!(request.headers[FORWARDED], expected);
            assert_eq!(request.headers["x-forwarded-for"], client);
            assert_eq!(request.headers["x-forwarded-host"], host);
        }
    }
}
