//! The schemes that sign in a connection and not a request.

use http::HeaderValue;

const SCHEMES: [&[u8]; 3] = [b"ntlm", b"negotiate", b"kerberos"];

/// Whether a server that gets this `Authorization` may take every later request on the connection for the same user.
pub fn signs_in_connection(authorization: &HeaderValue) -> bool {
    let starts_with = |scheme: &&[u8]| {
        authorization.as_bytes().get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme))
    };
    SCHEMES.iter().any(starts_with)
}
