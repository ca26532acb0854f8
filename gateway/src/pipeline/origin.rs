//! Works out who a request's client is. Forwarding headers are believed only if a trusted proxy sent them.

use std::net::{IpAddr, SocketAddr};

use tidegate_plugin::Origin;
use tidegate_proto::EdgeSettings;

use super::connection_info::ConnectionInfo;
use crate::http::codec::{Headers, ReceivedRequest};

pub(super) fn is_trusted(address: &IpAddr, edge: &EdgeSettings) -> bool {
    edge.trusted_proxies.iter().any(|range| range.contains(address))
}

pub(super) fn resolve(connection: &ConnectionInfo, request: &ReceivedRequest, edge: &EdgeSettings) -> Origin {
    let direct = Origin {
        client: Some(connection.peer),
        secure: connection.is_tls,
        port: None,
        https_port: edge.https_port,
    };
    if !is_trusted(&connection.peer, edge) {
        return direct;
    }
    // Each proxy appends its peer. The last address that is not trusted is the client, which may have made up the rest.
    let mut client = direct.client;
    for hop in items_in_reverse(request, "x-forwarded-for") {
        client = parse_address(hop);
        if !client.is_some_and(|client| is_trusted(&client, edge)) {
            break;
        }
    }
    let scheme = items_in_reverse(request, "x-forwarded-proto").next();
    let secure = scheme.map_or(direct.secure, |scheme| scheme.eq_ignore_ascii_case(b"https"));
    Origin { client, secure, ..direct }
}

fn items_in_reverse<'r>(request: &'r ReceivedRequest, name: &'static str) -> impl Iterator<Item = &'r [u8]> {
    request.values_of(name).rev().flat_map(|line| line.rsplit(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// Some load balancers add the port.
fn parse_address(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?;
    let address = text.parse().or_else(|_| text.parse().map(|with_port: SocketAddr| with_port.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use pingora_http::RequestHeader;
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
            let connection = ConnectionInfo::plain(Listener::Public, peer.parse().unwrap());
            let mut request = RequestHeader::build("GET", b"/", None).unwrap();
            for line in lines {
                request.append_header("x-forwarded-for", *line).unwrap();
            }
            assert_eq!(
                resolve(&connection, &ReceivedRequest::new(request), &edge).client,
                expected.map(|client| client.parse().unwrap()),
                "{lines:?}"
            );
        }
    }
}
