//! Why a tag could not be resolved to a digest.

use std::time::Duration;

/// The most characters of a registry's error message that are quoted in a condition.
const MAX_QUOTED: usize = 300;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("it is not an image name: {0}")]
    Name(#[from] oci_client::ParseError),
    #[error("the registry refuses access (check the image's name and the imagePullSecrets)")]
    Denied,
    #[error("{0} (it is overloaded or down, and will be asked again)")]
    Unavailable(String),
    #[error("the registry's token endpoint {0}")]
    Token(String),
    #[error("the token has characters that HTTP does not allow")]
    MalformedToken,
    #[error("{0} (check the image's name and tag)")]
    Answer(String),
    #[error(
        "{0}; for a private registry see the settings registry-ca-certificates, registries-using-plain-http \
         and registries-skipping-tag-resolving"
    )]
    Connection(String),
    #[error("the registry gave no answer within {0:?}")]
    Timeout(Duration),
    #[error("no HTTP client can be made: Tidegate's image needs the system's CA certificates")]
    NoClient,
}

/// Whether an HTTP status blames the server's state, and not the request.
pub(super) fn is_overloaded(status: u16) -> bool {
    status == 429 || status >= 500
}

/// The error and its root cause, on one line.
pub(super) fn quote(error: &dyn std::error::Error) -> String {
    let root = std::iter::successors(error.source(), |cause| cause.source()).last();
    let text = root.map_or_else(|| error.to_string(), |root| format!("{error}: {root}"));
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_QUOTED).collect()
}
