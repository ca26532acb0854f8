//! A request can name its host in `Host`, in `:authority` and in its target. Rules and the app must find the same one.

use http::uri::Authority;
use pingora_http::RequestHeader;
use pingora_http::authority::{RawTargetAuthority, is_http_family_scheme, raw_target_authority};

use super::fields::Headers;

/// Whether all that the request says of its host agrees, and has no user's name in front. It may say nothing.
pub(crate) fn names_one_host(request_line: &RequestHeader, headers: &impl Headers) -> bool {
    let in_target = match raw_target_authority(request_line.raw_path()) {
        RawTargetAuthority::None => None,
        RawTargetAuthority::AmbiguousAuthority => return false,
        RawTargetAuthority::Absolute { scheme, authority, .. } => {
            if is_http_family_scheme(scheme) && Authority::try_from(authority).is_err() {
                return false;
            }
            Some(authority)
        }
    };
    let mut lines = headers.values_of("host");
    let (in_header, None) = (lines.next(), lines.next()) else { return false };
    let in_uri = request_line.uri.authority().map(|authority| authority.as_str().as_bytes());
    let mut hosts = [in_header, in_uri, in_target].into_iter().flatten();
    hosts.next().is_none_or(|first| !first.contains(&b'@') && hosts.all(|other| other == first))
}
