//! The headers that the gateway adds and removes for every app.

use std::cell::Cell;
use std::fmt::Write;
use std::net::IpAddr;

use bytes::Bytes;
use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, FORWARDED, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TRAILER,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderName, HeaderValue, StatusCode, Version};
use pingora_error::{ErrorType, OrErr, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use tidegate_plugin::{Headers, Origin, ReservedHeaders, authority};

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const LONGEST_ID: usize = 128;
/// How many headers a request usually gains.
const ADDED: usize = 7;

/// The client's id for a request if that is fit for a log, and else a new one.
pub(crate) fn request_id(request: &RequestHeader) -> HeaderValue {
    thread_local! {
        static LAST: Cell<u128> = Cell::new(rand::random());
    }
    let is_fit = |id: &&HeaderValue| {
        (1..=LONGEST_ID).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    request.headers.get(REQUEST_ID).filter(is_fit).cloned().unwrap_or_else(|| {
        // An odd step visits every value before any comes again.
        let id = LAST.get().wrapping_add(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        LAST.set(id);
        let mut digits = [0; 32];
        for (pair, byte) in digits.chunks_exact_mut(2).zip(id.to_be_bytes()) {
            pair.copy_from_slice(
                &[byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]),
            );
        }
        HeaderValue::from_bytes(&digits).expect("digits are valid in a header")
    })
}

/// A copy to edit. A short head is cheaper to build anew than to let grow twice.
pub(crate) fn copy_with_room(original: &RequestHeader) -> Result<RequestHeader> {
    let wanted = original.headers.len() + ADDED;
    if !original.has_case() {
        let mut parts = original.as_owned_parts();
        parts.headers.reserve(ADDED);
        return Ok(parts.into());
    } else if original.headers.len() >= ADDED {
        return Ok(original.clone());
    }
    let mut request = RequestHeader::build(&original.method, original.raw_path(), Some(wanted))?;
    request.set_version(original.version);
    for (name, value) in original.case_header_iter() {
        request.append_header(name.clone(), value)?;
    }
    Ok(request)
}

/// Edits `request`, the copy of `original` without its hop-by-hop headers. `proxy` is the peer, if it is trusted.
pub(crate) fn edit_request(
    original: &RequestHeader,
    request: &mut RequestHeader,
    origin: &Origin,
    proxy: Option<IpAddr>,
) -> Result<()> {
    // Between two HTTP/2 peers, Pingora leaves the proxy's credentials in.
    let forged = |name: &&HeaderName| match name.as_str() {
        "x-real-ip" | "x-forwarded-port" => proxy.is_none(),
        _ => **name == PROXY_AUTHORIZATION || is_disguised_forwarding_header(name),
    };
    for name in original.headers.keys().filter(forged) {
        request.remove_header(name);
    }
    if original.version == Version::HTTP_2 && request.version != Version::HTTP_2 {
        join(request, COOKIE, "; ", None)?;
    }
    set_forwarding(request, origin, authority(original).unwrap_or_default())?;
    if let Some(proxy) = proxy {
        for name in
            [FORWARDED_FOR, FORWARDED_HOST].into_iter().filter(|name| original.headers.contains_key(name))
        {
            request.remove_header(&name);
            original
                .headers
                .get_all(&name)
                .iter()
                .try_for_each(|line| request.append_header(&name, line).map(drop))?;
        }
        if original.headers.contains_key(FORWARDED_FOR) {
            join(request, FORWARDED_FOR, ", ", Some(proxy.to_string()))?;
        }
    }
    Ok(())
}

/// Puts what the rule's checks vouch for in the place of whatever the client sent under those names.
pub(crate) fn set_vouched(request: &mut RequestHeader, vouched: &Headers) -> Result<()> {
    if !vouched.is_empty() {
        vouched.iter().map(|(name, _)| name.clone()).collect::<ReservedHeaders>().remove_from(request);
    }
    for (name, value) in vouched {
        request.append_header(name, value)?;
    }
    Ok(())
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

/// Removes the hop-by-hop headers, which Pingora passes on in responses.
pub(crate) fn edit_response(response: &mut ResponseHeader, client_version: Version) {
    response.set_version(Version::HTTP_11);
    if response.status == StatusCode::SWITCHING_PROTOCOLS {
        return;
    }
    let lines = response.headers.get_all(CONNECTION).iter().filter(|line| *line != "keep-alive");
    let tokens: Vec<_> = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).collect();
    let nominated =
        |name: &HeaderName| tokens.iter().any(|token| token.trim_ascii().eq_ignore_ascii_case(name.as_ref()));
    let unwanted = |name: &&HeaderName| match **name {
        // Pingora replaces this one.
        CONNECTION | CONTENT_LENGTH => false,
        TRANSFER_ENCODING => client_version == Version::HTTP_10,
        TRAILER => client_version != Version::HTTP_2,
        PROXY_AUTHENTICATE | UPGRADE => true,
        _ => matches!(name.as_str(), "keep-alive" | "proxy-connection") || nominated(name),
    };
    for name in response.headers.keys().filter(unwanted).cloned().collect::<Vec<_>>() {
        response.remove_header(&name);
    }
}

/// Makes one line of a header's lines, and `last`. HTTP/2 may send each cookie as a field of its own, which
/// HTTP/1.1 does not allow.
fn join(request: &mut RequestHeader, name: HeaderName, separator: &str, last: Option<String>) -> Result<()> {
    let lines = request.headers.get_all(&name).iter().map(HeaderValue::as_bytes);
    let lines: Vec<_> = lines.chain(last.as_ref().map(String::as_bytes)).collect();
    if lines.len() > 1 {
        request.insert_header(name, lines.join(separator.as_bytes()))?;
    }
    Ok(())
}

/// The three values that vary are slices of one string.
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
            client.octets().into_iter().for_each(|octet| line.extend([digits.format(octet), "."]));
            line.pop();
        }
        Some(client) => _ = write!(line, "{client}"),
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
    fn what_a_check_vouches_for_replaces_every_spelling_of_the_clients() {
        let mut request = RequestHeader::build("GET", b"/", None).unwrap();
        for name in ["X-Group", "x_group", "X.Group", "X_Groups"] {
            request.append_header(name, "admins").unwrap();
        }
        let vouched = ["staff", "ops"].map(|group| ("x-group".parse().unwrap(), group.parse().unwrap()));
        set_vouched(&mut request, &vouched.into()).unwrap();
        assert_eq!(Vec::from_iter(request.headers.get_all("x-group")), ["staff", "ops"]);
        assert_eq!(request.headers.keys_len(), 2);
        assert_eq!(request.headers["x_groups"], "admins");
    }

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
