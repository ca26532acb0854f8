//! Where a request came from, and whom it is for.

use std::net::IpAddr;

use http::header::{COOKIE, HOST};

use crate::RequestHeader;

/// The client's side of a request, as the connection or a trusted proxy reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The client's address.
    pub client: Option<IpAddr>,
    /// Whether it used TLS.
    pub secure: bool,
    /// The port of the Gateway listener that it connected to.
    pub port: Option<u16>,
    /// The port at which it would find TLS, where that is not 443.
    pub https_port: Option<u16>,
}

impl Origin {
    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }
}

/// The host and port as the client wrote them. Pingora has checked that the target and `Host` agree.
pub fn authority(request: &RequestHeader) -> Option<&str> {
    match request.uri.authority() {
        Some(authority) => Some(authority.as_str()),
        None => request.headers.get(HOST)?.to_str().ok(),
    }
}

/// An authority's host, and its port, which may be empty.
pub fn without_port(authority: &str) -> (&str, &str) {
    match authority.rsplit_once(':') {
        Some(parts) if !authority.ends_with(']') => parts,
        _ => (authority, ""),
    }
}

/// The value of the first cookie with this name.
pub fn cookie<'a>(request: &'a RequestHeader, name: &str) -> Option<&'a [u8]> {
    let pairs =
        request.headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.map(<[u8]>::trim_ascii).find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// Whether an address leads to this machine or its link, where clouds keep their credentials.
pub fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_unicast_link_local(),
    }
}
