//! Host names, and the keys under which routes and certificates are looked up for them.

use std::borrow::Cow;

use tidegate_plugin::without_port;
use tidegate_proto::Listener;

/// The name in lower case, without a port or a trailing dot. An authority that passes has no character that could
/// break out of the quotes of a `Forwarded` header.
pub(crate) fn host_name(authority: &str) -> Option<Cow<'_, str>> {
    let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    if authority.as_bytes().iter().all(is_plain) {
        return Some(authority.strip_suffix('.').unwrap_or(authority).into());
    }
    let (name, port) = without_port(authority);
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

/// The key for a host name of a route or a certificate. That of `*.example.com` is `.example.com`.
pub(crate) fn key(name: &str) -> &str {
    name.strip_prefix('*').unwrap_or(name)
}

/// Whether a route's host name can stand for `host`, if a wildcard may cover any number of labels.
pub(crate) fn covers(name: &str, host: &str) -> bool {
    name.strip_prefix('*').map_or(name == host, |suffix| host.ends_with(suffix))
}

/// The [`key`]s that cover `host`, the most specific first. A wildcard covers one label in an Ingress, and any number
/// in Gateway API.
pub(crate) fn keys_for(listener: Listener, host: &str) -> impl Iterator<Item = &str> {
    let depth = if listener.is_gateway_api() { usize::MAX } else { 1 };
    let dots = (0..host.len()).filter(|&index| host.as_bytes()[index] == b'.');
    let wildcards = dots.take(depth).map(|dot| &host[dot..]);
    std::iter::once(host).chain(wildcards).chain([""])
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
