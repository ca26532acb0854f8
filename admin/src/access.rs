//! Who may use the dashboard and `/control/`. Metrics and probes are open to everyone.
//!
//! Both are for loopback only, but a web page in the user's browser connects from loopback too. A cross-origin
//! page is recognised by `Origin` or `Sec-Fetch-Site`, which it cannot remove. A page that has made itself
//! same-origin by DNS rebinding is recognised by `Host`, which then holds that page's domain.

use std::net::IpAddr;

use http::HeaderMap;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;

/// Commands change things, so only programs on this machine may send them. The error is the body of the 403.
pub(crate) fn check_control(peer: IpAddr, headers: &HeaderMap) -> Result<(), &'static str> {
    if !peer.to_canonical().is_loopback() {
        Err("commands are taken over loopback only; run this one on the machine that Tidegate runs on")
    } else if headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site") {
        Err("commands are not taken from browsers; use `tidegate stop` and `tidegate resume`")
    } else if !host_is_ip_or_localhost(headers) {
        Err("commands must be addressed to an IP address or localhost")
    } else {
        Ok(())
    }
}

/// The dashboard names clients and quotes apps' logs, and any pod can reach the admin port. So it is served on
/// loopback only, which is where `kubectl port-forward` arrives. The error is the body of the 403.
pub(crate) fn check_dashboard(peer: IpAddr, headers: &HeaderMap) -> Result<(), &'static str> {
    if !peer.to_canonical().is_loopback() {
        Err("the dashboard is served over loopback only; reach it with `kubectl port-forward` or `ssh -L`\n")
    } else if !host_is_ip_or_localhost(headers) {
        Err("the dashboard must be addressed by an IP address or as localhost\n")
    } else {
        Ok(())
    }
}

fn host_is_ip_or_localhost(headers: &HeaderMap) -> bool {
    let authority = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host();
        host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_accepted_from_loopback_only() {
        let headers = [(HOST, "[::1]:9090".parse().unwrap())].into_iter().collect();
        for (peer, is_accepted) in
            [("127.0.0.1", true), ("::1", true), ("::ffff:127.0.0.1", true), ("192.0.2.1", false)]
        {
            assert_eq!(check_control(peer.parse().unwrap(), &headers).is_ok(), is_accepted, "{peer}");
        }
    }
}
