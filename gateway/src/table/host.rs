//! The host that a request is for.

use std::borrow::Cow;

use http::header::HOST;
use pingora_http::RequestHeader;

/// The host and port as the client wrote them. Pingora has checked that the two sources agree.
pub(crate) fn authority(request: &RequestHeader) -> Option<&str> {
    match request.uri.authority() {
        Some(authority) => Some(authority.as_str()),
        None => request.headers.get(HOST)?.to_str().ok(),
    }
}

/// The name in lower case, without a port or a trailing dot. What passes is safe inside quotes.
pub(crate) fn host_name(authority: &str) -> Option<Cow<'_, str>> {
    let (name, port) = match authority.rsplit_once(':') {
        Some(parts) if !authority.ends_with(']') => parts,
        _ => (authority, ""),
    };
    let name_is_valid = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_')),
    };
    if !name_is_valid || !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let name = name.strip_suffix('.').unwrap_or(name);
    Some(if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_port_and_a_trailing_dot_are_ignored() {
        for authority in ["app.test", "App.TEST", "app.test:8080", "app.test.", "APP.test.:80", "app.test:"] {
            assert_eq!(host_name(authority).as_deref(), Some("app.test"), "{authority}");
        }
        assert_eq!(host_name("[::1]").as_deref(), Some("[::1]"));
        assert_eq!(host_name("[::1]:80").as_deref(), Some("[::1]"));
    }

    #[test]
    fn anything_but_a_name_and_a_port_is_refused() {
        for authority in
            ["app.test:80\";for=1.2.3.4", "a b", "a,b", "me@app.test", "a:1:2", "[a\"]", "[::1", "é"]
        {
            assert_eq!(host_name(authority), None, "{authority}");
        }
    }
}
