//! Tells the app who the client is, in place of whatever the client claims.

use std::net::IpAddr;
use std::ops::Range;

use http::HeaderValue;
use tidegate_plugin::{Origin, without_port};

use crate::http::codec::{Field, Fields, Headers, ReceivedRequest};

/// The values of one request's forwarding headers.
pub(super) struct ForwardingHeaders<'a> {
    request: &'a ReceivedRequest,
    id: &'a HeaderValue,
    scheme: &'static str,
    forwarded: String,
    /// Where the client and the host are in `forwarded`, so that one allocation serves all the headers.
    client: Range<usize>,
    host: Range<usize>,
    is_from_trusted_proxy: bool,
    /// That proxy's `X-Forwarded-For` followed by its own address, if it sent the header.
    hops: Option<Vec<u8>>,
}

impl<'a> ForwardingHeaders<'a> {
    /// `proxy` is the connection's peer, if that is trusted.
    pub(super) fn new(
        request: &'a ReceivedRequest,
        id: &'a HeaderValue,
        origin: &Origin,
        proxy: Option<IpAddr>,
    ) -> Self {
        let (forwarded, client, host) = forwarded_line(origin, request.authority().unwrap_or_default());
        let hops = proxy.filter(|_| request.has("x-forwarded-for")).map(|proxy| {
            let proxy = proxy.to_string();
            let hops: Vec<_> = request.values_of("x-forwarded-for").chain([proxy.as_bytes()]).collect();
            hops.join(&b", "[..])
        });
        let is_from_trusted_proxy = proxy.is_some();
        Self { request, id, scheme: origin.scheme(), forwarded, client, host, is_from_trusted_proxy, hops }
    }

    /// `as_nginx` adds the further headers that apps behind ingress-nginx rely on.
    pub(super) fn set_in<'f>(&'f self, fields: &mut Fields<'f>, as_nginx: bool) {
        fields.remove_if(|field| self.is_replaced(field) || as_nginx && is_replaced_by_nginx(field));
        let forwarded = self.forwarded.as_bytes();
        fields.append("X-Forwarded-For", self.hops.as_deref().unwrap_or(&forwarded[self.client.clone()]));
        if self.is_from_trusted_proxy && self.request.has("x-forwarded-host") {
            for line in self.request.values_of("x-forwarded-host") {
                fields.append("X-Forwarded-Host", line);
            }
        } else {
            fields.append("X-Forwarded-Host", &forwarded[self.host.clone()]);
        }
        fields.append("X-Forwarded-Proto", self.scheme.as_bytes());
        fields.append("Forwarded", forwarded);
        fields.append("X-Request-Id", self.id.as_bytes());
        if as_nginx {
            self.append_nginx_headers(fields);
        }
    }

    fn append_nginx_headers<'f>(&'f self, fields: &mut Fields<'f>) {
        fields.append("X-Real-IP", self.forwarded[self.client.clone()].as_bytes());
        fields.append("X-Forwarded-Port", self.port());
        fields.append("X-Forwarded-Scheme", self.scheme.as_bytes());
        fields.append("X-Scheme", self.scheme.as_bytes());
        for line in self.request.values_of("x-forwarded-for") {
            fields.append("X-Original-Forwarded-For", line);
        }
        for line in self.request.values_of("x-forwarded-host") {
            fields.append("X-Original-Forwarded-Host", line);
        }
    }

    /// The port that the client dialled, which the gateway's own is not behind a Service or a load balancer.
    fn port(&self) -> &[u8] {
        if self.is_from_trusted_proxy
            && let Some(port) = self.request.first_of("x-forwarded-port")
        {
            return port;
        }
        match without_port(&self.forwarded[self.host.clone()]) {
            (_, "") if self.scheme == "https" => b"443",
            (_, "") => b"80",
            (_, port) => port.as_bytes(),
        }
    }

    fn is_replaced(&self, field: &Field) -> bool {
        if !matches!(field.name, [b'x' | b'X', ..]) {
            return field.is("forwarded");
        }
        field.is_any(["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-request-id"])
            || !self.is_from_trusted_proxy && field.is_any(["x-forwarded-port", "x-real-ip"])
            || is_disguised_forwarding_header(field.name)
    }
}

/// Whether it is a spelling such as `X_Forwarded_For`, which some apps cannot tell from the real header. A trusted
/// proxy passes these on from its own clients.
fn is_disguised_forwarding_header(name: &[u8]) -> bool {
    if name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-') {
        return false;
    }
    let dashed = dashed(name);
    dashed.starts_with(b"x-forwarded-") || dashed == b"x-real-ip" || dashed == b"x-request-id"
}

fn is_replaced_by_nginx(field: &Field) -> bool {
    if !matches!(field.name, [b'x' | b'X', ..]) {
        // CGI would turn `Proxy` into `HTTP_PROXY`, which HTTP clients take for their proxy.
        return field.is("proxy");
    }
    let in_any_spelling = ["x-scheme", "x-original-forwarded-for", "x-original-forwarded-host"];
    field.is_any(["x-real-ip", "x-forwarded-port", "x-forwarded-scheme"])
        || in_any_spelling
            .iter()
            .any(|known| known.len() == field.name.len() && dashed(field.name) == known.as_bytes())
}

/// The name in lower case, with a hyphen for all punctuation.
fn dashed(name: &[u8]) -> Vec<u8> {
    name.iter()
        .map(|byte| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'-' })
        .collect()
}

/// The value of `Forwarded`, and where the client and the host are in it.
fn forwarded_line(origin: &Origin, host: &str) -> (String, Range<usize>, Range<usize>) {
    let mut line = String::with_capacity(host.len() + 80);
    let is_ipv6 = origin.client.is_some_and(|client| client.is_ipv6());
    let (open, close) = if is_ipv6 { ("for=\"[", "]\"") } else { ("for=", "") };
    line.push_str(open);
    match origin.client {
        // `Display` would cost as much as writing the whole head.
        Some(IpAddr::V4(client)) => {
            for octet in client.octets() {
                line.push_str(itoa::Buffer::new().format(octet));
                line.push('.');
            }
            line.pop();
        }
        Some(client) => line.push_str(&client.to_string()),
        None => line.push_str("unknown"),
    }
    let client_span = open.len()..line.len();
    let quote = if host.as_bytes().contains(&b':') { "\"" } else { "" };
    line.extend([close, ";host=", quote]);
    let host_span = line.len()..line.len() + host.len();
    line.extend([host, quote, ";proto=", origin.scheme()]);
    (line, client_span, host_span)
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
            let origin = Origin { client: client.parse().ok(), ..Origin::default() };
            let (line, client_span, host_span) = forwarded_line(&origin, host);
            assert_eq!((&*line, &line[client_span], &line[host_span]), (expected, client, host));
        }
    }
}
