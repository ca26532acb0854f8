//! The PROXY protocol header with which an app learns its client's address.

use std::net::{IpAddr, SocketAddr};

use proxy_header::{ProxiedAddress, ProxyHeader};
use tidegate_proto::ProxyProtocol;

/// It is empty without a version.
pub(super) fn header(version: Option<ProxyProtocol>, source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
    // A header has one address family for both ends.
    let in_one_family = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) if source.is_ipv6() || destination.is_ipv6() => {
            (ip.to_ipv6_mapped(), address.port()).into()
        }
        _ => address,
    };
    let header =
        ProxyHeader::with_address(ProxiedAddress::stream(in_one_family(source), in_one_family(destination)));
    let mut bytes = Vec::new();
    let encoded = match version {
        None => Ok(()),
        Some(ProxyProtocol::V1) => header.encode_v1(&mut bytes),
        Some(_) => header.encode_v2(&mut bytes),
    };
    encoded.expect("a header with no extensions and one address family can be encoded");
    bytes
}
