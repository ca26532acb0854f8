//! The headers that the gateway adds and removes for every app.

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

use crate::table;

/// Edits `request`, the copy of `original` from which Pingora has taken the hop-by-hop headers.
pub(super) fn edit_request(
    original: &RequestHeader,
    request: &mut RequestHeader,
    client: Option<IpAddr>,
) -> Result<()> {
    // Between two HTTP/2 peers, Pingora leaves the proxy's credentials in.
    let forged = |name: &&HeaderName| {
        **name == PROXY_AUTHORIZATION || matches!(name.as_str(), "x-real-ip" | "x-forwarded-port")
    };
    for name in original.headers.keys().filter(forged) {
        request.remove_header(name);
    }
    if original.version == Version::HTTP_2 && request.version != Version::HTTP_2 {
        join_cookies(request)?;
    }
    set_forwarding(request, client, table::authority(original).unwrap_or_default())
}

/// Removes the hop-by-hop headers, which Pingora passes on in responses.
pub(super) fn edit_response(response: &mut ResponseHeader, client_version: Version) {
    response.set_version(Version::HTTP_11);
    if response.status == StatusCode::SWITCHING_PROTOCOLS {
        return;
    }
    let lines = response.headers.get_all(CONNECTION);
    let nominated = |name: &HeaderName| {
        let mut tokens = lines.iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
        tokens.any(|token| token.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
    };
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

/// HTTP/2 may send each cookie as a field of its own, which HTTP/1.1 does not allow.
fn join_cookies(request: &mut RequestHeader) -> Result<()> {
    let cookies: Vec<_> = request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        request.insert_header(COOKIE, cookies.join(&b"; "[..]))?;
    }
    Ok(())
}

/// The three values that vary are slices of one string.
fn set_forwarding(request: &mut RequestHeader, client: Option<IpAddr>, host: &str) -> Result<()> {
    let mut line = String::with_capacity(host.len() + 80);
    let (open, close) =
        if client.is_some_and(|client| client.is_ipv6()) { ("for=\"[", "]\"") } else { ("for=", "") };
    line.push_str(open);
    match client {
        Some(client) => _ = write!(line, "{client}"),
        None => line.push_str("unknown"),
    }
    let client_span = open.len()..line.len();
    let quote = if host.contains(':') { "\"" } else { "" };
    line.extend([close, ";host=", quote]);
    let host_span = line.len()..line.len() + host.len();
    line.extend([host, quote, ";proto=http"]);

    let line = Bytes::from(line);
    let value =
        |bytes| HeaderValue::from_maybe_shared(bytes).or_err(ErrorType::InvalidHTTPHeader, "in the host");
    request.insert_header("X-Forwarded-For", value(line.slice(client_span))?)?;
    request.insert_header("X-Forwarded-Host", value(line.slice(host_span))?)?;
    request.insert_header("X-Forwarded-Proto", HeaderValue::from_static("http"))?;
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
            set_forwarding(&mut request, client.parse().ok(), host).unwrap();
            assert_eq!(request.headers[FORWARDED], expected);
            assert_eq!(request.headers["x-forwarded-for"], client);
            assert_eq!(request.headers["x-forwarded-host"], host);
        }
    }
}
