//! Classifies the API server's errors into the outcomes of a write that the engine knows.

use tidegate_core::WriteError;

pub(crate) fn write_error(error: kube::Error) -> WriteError {
    match error {
        kube::Error::Api(status) => match status.code {
            404 | 409 => WriteError::Conflict,
            400 | 403 | 413 | 422 => WriteError::Refused(status.message),
            _ => WriteError::Unavailable(status.message),
        },
        other => WriteError::Unavailable(other.to_string()),
    }
}
