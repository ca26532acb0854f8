//! Who a request's client is. Only a trusted proxy's word on that is taken.

use std::net::{IpAddr, SocketAddr};

use pingora_http::RequestHeader;
use tidegate_plugin::Origin;
use tidegate_proto::EdgeSettings;

use crate::listener::ConnectionInfo;

/// Also says whether the peer is a trusted proxy.
pub(crate) fn of(door: &ConnectionInfo, request: &RequestHeader, edge: &EdgeSettings) -> (Origin, bool) {
    let is_trusted = |address: &IpAddr| edge.trusted_proxies.iter().any(|range| range.contains(address));
    let own = Origin { client: Some(door.peer), secure: door.tls, port: None, https_port: edge.https_port };
    if !is_trusted(&door.peer) {
        return (own, false);
    }
    // Each proxy adds to the end, so whatever stands before the last stranger may be that stranger's invention.
    let mut client = own.client;
    for hop in last_first(request, "x-forwarded-for") {
        client = address(hop);
        if !client.as_ref().is_some_and(is_trusted) {
            break;
        }
    }
    let scheme = last_first(request, "x-forwarded-proto").next();
    let secure = scheme.map_or(own.secure, |scheme| scheme.eq_ignore_ascii_case(b"https"));
    (Origin { client, secure, ..own }, true)
}

fn last_first<'r>(request: &'r RequestHeader, name: &str) -> impl Iterator<Item = &'r [u8]> + use<'r> {
    let lines = request.headers.get_all(name).iter().rev();
    lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// Some load balancers add the port.
fn address(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?;
    let address = text.parse().or_else(|_| text.parse().map(|with_port: SocketAddr| with_port.ip()));
    address.ok().map(|it: IpAddr| it.to_canonical())
}

#[cfg(test)]
mod tests {
    use tidegate_proto::Listener;

    use super::*;

    #[test]
    fn the_client_is_the_last_hop_that_is_not_trusted() {
        let edge =
            EdgeSettings { trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()], ..EdgeSettings::default() };
        for (peer, lines, expected) in [
            ("192.0.2.1", &["198.51.100.1"][..], Some("192.0.2.1")),
            ("10.0.0.1", &[], Some("10.0.0.1")),
            ("10.0.0.1", &["10.0.0.9, 198.51.100.1:4711", "10.0.0.2"], Some("198.51.100.1")),
            ("10.0.0.1", &["10.0.0.3,10.0.0.2"], Some("10.0.0.3")),
            ("10.0.0.1", &["198.51.100.1, unknown"], None),
        ] {
            let door = ConnectionInfo {
                listener: Listener::Public,
                peer: peer.parse().unwrap(),
                tls: false,
                server_name: None,
                sign_in: Default::default(),
            };
            let mut request = RequestHeader::build("GET", b"/", None).unwrap();
            lines.iter().for_each(|line| _ = request.append_header("x-forwarded-for", *line).unwrap());
            assert_eq!(
                of(&door, &request, &edge).0.client,
                expected.map(|it| it.parse().unwrap()),
                "{lines:?}"
            );
        }
    }
}
