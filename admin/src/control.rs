//! The paths under `/control/`, which change things, and so are for programs on this machine alone.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Method, StatusCode};

pub(crate) const PREFIX: &str = "/control/";

/// The status and body of an answer: JSON for a success, and else a sentence.
pub type Outcome = (StatusCode, String);

pub(crate) type Control =
    Arc<dyn Fn(Method, String) -> Pin<Box<dyn Future<Output = Outcome> + Send>> + Send + Sync>;

/// Why a caller is turned away, if it is.
///
/// A page in the user's browser is on this machine too. It cannot leave out the headers that give it away,
/// except where it counts as our own origin, by DNS rebinding, and then `Host` holds its own name.
pub(crate) fn objection(peer: IpAddr, headers: &HeaderMap) -> Option<&'static str> {
    if !peer.to_canonical().is_loopback() {
        Some("commands are taken over loopback only; run this one on the machine that Tidegate runs on")
    } else if headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site") {
        Some("commands are not taken from browsers; use `tidegate stop` and `tidegate resume`")
    } else if !is_addressed_plainly(headers) {
        Some("commands must be addressed to an IP address or localhost")
    } else {
        None
    }
}

/// Whether `Host` is one that no DNS server has a say in.
pub(crate) fn is_addressed_plainly(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|it| {
        it.host() == "localhost" || it.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_callers_on_loopback_are_heard() {
        let headers = [(HOST, "[::1]:9090".parse().unwrap())].into_iter().collect();
        for (peer, heard) in
            [("127.0.0.1", true), ("::1", true), ("::ffff:127.0.0.1", true), ("192.0.2.1", false)]
        {
            assert_eq!(objection(peer.parse().unwrap(), &headers).is_none(), heard, "{peer}");
        }
    }
}
