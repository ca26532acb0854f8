//! The paths under `/control/`: checks the client, then calls the handler that the process has supplied.

use std::net::IpAddr;
use std::pin::Pin;

use http::{Method, Request, Response, StatusCode};

use crate::access;
use crate::response::{JSON, TEXT, reply};

/// The status and body with which a command is answered: JSON for a success, and otherwise an error message.
pub type ControlResponse = (StatusCode, String);

pub(crate) type ControlHandler =
    Box<dyn Fn(Method, String) -> Pin<Box<dyn Future<Output = ControlResponse> + Send>> + Send + Sync>;

/// Returns `None` if the path is not under `/control/`.
pub(crate) async fn handle(
    request: &Request<()>,
    peer: IpAddr,
    handler: &ControlHandler,
) -> Option<Response<String>> {
    let path = request.uri().path().strip_prefix("/control/")?;
    let (status, body) = match access::check_control(peer, request.headers()) {
        Ok(()) => handler(request.method().clone(), path.into()).await,
        Err(reason) => (StatusCode::FORBIDDEN, reason.into()),
    };
    Some(reply(status, if status.is_success() { JSON } else { TEXT }, body + "\n"))
}
