//! What a plugin asks the HTTP client for, and why it may get no response.

use bytes::Bytes;
use http::{HeaderMap, Method};

use crate::origin::Origin;
use crate::refusal::Refusal;

/// A request for [`HttpClient::send`](crate::HttpClient::send).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HttpRequest {
    /// Its method.
    pub method: Method,
    /// An HTTP or HTTPS URL.
    pub url: String,
    /// Its headers. The client sets `Content-Length` and, unless they have one, `Host`.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
    /// As in [`Subrequest::origin`](crate::Subrequest::origin).
    pub origin: Origin,
    /// A longer response body is an error. With `None` the body is discarded.
    pub max_response_bytes: Option<usize>,
}

/// Why a request got no response. No message holds the URL, which may have a token in it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HttpError {
    /// The URL cannot be parsed.
    #[error("the URL is not valid")]
    InvalidUrl,
    /// The URL has an address that the plugin may not reach.
    #[error(
        "the URL leads to the gateway itself or to a link-local address, which is not allowed in a cluster"
    )]
    LocalAddress,
    /// No response came in time, or too many other requests were in flight for too long.
    #[error("no response came in time")]
    Timeout,
    /// The response's body is over [`HttpRequest::max_response_bytes`].
    #[error("the response is too large")]
    ResponseTooLarge,
    /// The gateway answered in the place of one of its own apps.
    #[error("the gateway refused the request: {}", .0.message)]
    Refused(Refusal),
    /// The server could not be reached, or broke off.
    #[error("the request failed")]
    Failed(#[source] Box<dyn std::error::Error + Send + Sync>),
}

impl HttpRequest {
    /// A request with no headers and no body, whose response body may have up to 1 MiB.
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        Self {
            method,
            url: url.into(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            origin: Origin::default(),
            max_response_bytes: Some(1 << 20),
        }
    }
}
