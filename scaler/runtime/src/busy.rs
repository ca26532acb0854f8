//! Asks an instance whether it is busy, and reads its answer.

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Limited};
use tidegate_core::{BusyAnswer, BusyRequest, Observation};
use tidegate_proto::{Pattern, Private, Protocol};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Observer;
use crate::prober::{Failure, send_get};

const MAX_BODY_BYTES: usize = 1 << 20;

/// These say that the call was not understood, allowed or carried out, and so nothing about the app's work.
const NO_ANSWER: [StatusCode; 7] = [
    StatusCode::BAD_REQUEST,
    StatusCode::UNAUTHORIZED,
    StatusCode::FORBIDDEN,
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::INTERNAL_SERVER_ERROR,
    StatusCode::BAD_GATEWAY,
    StatusCode::GATEWAY_TIMEOUT,
];

/// Makes the call, and tells the engine the answer.
pub(crate) async fn ask(request: BusyRequest, observer: Observer) {
    let answer = timeout(BusyRequest::TIMEOUT, call(&request)).await;
    let answer = answer.unwrap_or_else(|_| Err(Failure::Timeout(BusyRequest::TIMEOUT).to_string()));
    observer.observe(Observation::Busy(Box::new(request), answer.unwrap_or_else(BusyAnswer::Unknown)));
}

async fn call(request: &BusyRequest) -> Result<BusyAnswer, String> {
    let BusyRequest { address, check, protocol, .. } = request;
    let headers = headers(request)?;
    let exchange = async {
        let stream =
            TcpStream::connect(address).await.map_err(|error| Failure::Connect(address.port(), error))?;
        send_get(stream, *address, &check.path, headers, *protocol == Protocol::H2c).await
    };
    let response = exchange.await.map_err(|failure| failure.to_string())?;
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await;
    let body = body.map_err(|error| format!("its answer is broken or over 1 MiB ({error})"))?;
    read_answer(check.pattern.as_deref(), status, &body.to_bytes())
}

fn headers(request: &BusyRequest) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static("tidegate-busy-check"))]);
    if let Some((credential, Private(secret))) =
        request.check.credential.as_ref().zip(request.credential.as_ref())
    {
        let (name, value) = match &credential.header {
            Some(name) => (name.clone(), secret.clone()),
            None => (AUTHORIZATION, format!("Bearer {secret}")),
        };
        let unusable =
            |_| format!("the Secret's {} has characters that a header cannot carry", credential.key);
        headers.insert(name, HeaderValue::try_from(value).map_err(unusable)?);
    }
    Ok(headers)
}

fn read_answer(pattern: Option<&str>, status: StatusCode, body: &[u8]) -> Result<BusyAnswer, String> {
    let (is_busy, is_answer) = match pattern {
        Some(pattern) => {
            let pattern = Pattern::new(pattern).map_err(|why| format!("busy-pattern is invalid: {why}"))?;
            // An error page does not match either, but is no sign that the work is done.
            (pattern.is_match(body), status.is_success())
        }
        None => (status == StatusCode::OK, !status.is_redirection() && !NO_ANSWER.contains(&status)),
    };
    match (is_busy, is_answer) {
        (true, _) => Ok(BusyAnswer::Busy),
        (false, true) => Ok(BusyAnswer::Idle),
        (false, false) => Err(Failure::Status(status).to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pattern: Option<&str>, status: u16, body: &str) -> Option<BusyAnswer> {
        read_answer(pattern, StatusCode::from_u16(status).unwrap(), body.as_bytes()).ok()
    }

    #[test]
    fn without_a_pattern_200_is_busy_and_a_refusal_is_no_answer() {
        assert_eq!(read(None, 200, ""), Some(BusyAnswer::Busy));
        for status in [204, 404, 503] {
            assert_eq!(read(None, status, ""), Some(BusyAnswer::Idle), "{status}");
        }
        for status in [302, 400, 401, 403, 429, 500, 502, 504] {
            assert_eq!(read(None, status, ""), None, "{status}");
        }
    }

    #[test]
    fn with_a_pattern_only_a_success_that_does_not_match_is_idle() {
        let pattern = Some(r#""state":\s*"busy""#);
        assert_eq!(read(pattern, 200, "[\n{\"state\": \"busy\"}]"), Some(BusyAnswer::Busy));
        assert_eq!(read(pattern, 503, r#"{"state":"busy"}"#), Some(BusyAnswer::Busy));
        assert_eq!(read(pattern, 200, r#"{"state":"idle"}"#), Some(BusyAnswer::Idle));
        assert_eq!(read(pattern, 404, "not found"), None);
        assert_eq!(read(Some("("), 200, ""), None);
    }
}
