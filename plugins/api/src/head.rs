//! Questions about headers that several plugins and the gateway ask.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

/// The schemes that authenticate a connection and not a request.
const CONNECTION_SCHEMES: [&[u8]; 3] = [b"ntlm", b"negotiate", b"kerberos"];

/// Whether a request or response with these headers is gRPC.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Whether a server that gets this `Authorization` may take every later request on the connection for the same user.
pub fn signs_in_connection(authorization: impl AsRef<[u8]>) -> bool {
    CONNECTION_SCHEMES.iter().any(|scheme| {
        authorization.as_ref().get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme))
    })
}
