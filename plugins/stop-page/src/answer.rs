//! A refusal as a response.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use tidegate_plugin::{Refusal, RequestHeader, ResponseHeader};

use crate::format::Format;

const PAGE: &str = include_str!("page.html");

/// A whole response.
#[derive(Debug)]
pub struct Answer {
    /// Its status and headers.
    pub head: ResponseHeader,
    /// Its body, which is empty for gRPC and `HEAD`.
    pub body: Bytes,
}

impl Answer {
    /// Words `refusal` for the caller that sent `request`.
    pub fn new(refusal: &Refusal, request: &RequestHeader) -> Self {
        let format = Format::wanted_by(&request.headers);
        let (content_type, body) = match format {
            Format::Grpc => ("application/grpc", String::new()),
            Format::Html => ("text/html; charset=utf-8", html(refusal)),
            Format::Json => ("application/json", json(refusal)),
            Format::Text => ("text/plain; charset=utf-8", format!("{}\n", refusal.message)),
        };

        let (mut head, ()) = Response::new(()).into_parts();
        if format == Format::Grpc {
            head.headers = grpc_trailers(refusal);
        } else {
            head.status = refusal.status;
            name_reason(&mut head.headers, refusal);
        }
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        head.headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if let Some(seconds) = retry_seconds(refusal) {
            head.headers.insert(RETRY_AFTER, seconds.into());
        }
        Self {
            head: head.into(),
            body: if request.method == Method::HEAD { Bytes::new() } else { body.into() },
        }
    }
}

/// The trailers that end a gRPC call with `refusal`.
pub fn grpc_trailers(refusal: &Refusal) -> HeaderMap {
    let code: u16 = match refusal.status {
        StatusCode::GATEWAY_TIMEOUT => 4, // DEADLINE_EXCEEDED
        StatusCode::FORBIDDEN => 7,       // PERMISSION_DENIED
        StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => 8, // RESOURCE_EXHAUSTED
        StatusCode::NOT_FOUND => 12,                                                      // UNIMPLEMENTED
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => 14,                  // UNAVAILABLE
        StatusCode::UNAUTHORIZED => 16,                                                   // UNAUTHENTICATED
        _ => 13,                                                                          // INTERNAL
    };
    let encode = |byte: u8| match byte {
        b' '..=b'~' if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", code.into());
    if let Ok(message) = refusal.message.bytes().map(encode).collect::<String>().parse() {
        trailers.insert("grpc-message", message);
    }
    name_reason(&mut trailers, refusal);
    trailers
}

fn name_reason(headers: &mut HeaderMap, refusal: &Refusal) {
    if let Ok(reason) = refusal.reason.parse() {
        headers.insert("tidegate-reason", reason);
    }
}

fn retry_seconds(refusal: &Refusal) -> Option<u64> {
    refusal.retry_after.map(|wait| (wait.as_secs_f64().ceil() as u64).max(1))
}

fn json(refusal: &Refusal) -> String {
    let mut body = serde_json::json!({
        "status": refusal.status.as_u16(),
        "reason": refusal.reason,
        "message": refusal.message,
    });
    if let Some(seconds) = retry_seconds(refusal) {
        body["retryAfterSeconds"] = seconds.into();
    }
    format!("{body}\n")
}

fn html(refusal: &Refusal) -> String {
    let advice = match retry_seconds(refusal) {
        Some(1) => "Try again in a moment.".to_owned(),
        Some(seconds) => format!("Try again in {seconds} seconds."),
        None => String::new(),
    };
    // The message goes in last, so that nothing in it is taken for a placeholder.
    PAGE.replace("{status}", refusal.status.as_str())
        .replace("{reason}", &escape(refusal.reason))
        .replace("{advice}", &advice)
        .replace("{message}", &escape(&refusal.message))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tidegate_proto::Stop;

    use super::*;

    fn answer(refusal: &Refusal, method: &str, header: (&'static str, &str)) -> Answer {
        let mut request = RequestHeader::build(method, b"/", None).unwrap();
        request.insert_header(header.0, header.1).unwrap();
        Answer::new(refusal, &request)
    }

    #[test]
    fn a_name_stays_text_in_every_form() {
        let refusal = Refusal::stopped(&Stop { name: "<b>\"é\"\r\n{status}%".into() });

        let page = answer(&refusal, "GET", ("accept", "text/html")).body;
        assert!(str::from_utf8(&page).unwrap().contains("&lt;b&gt;&quot;é&quot;\r\n{status}% is stopped."));

        let json = answer(&refusal, "GET", ("accept", "application/json")).body;
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&json).unwrap()["message"], *refusal.message);

        let grpc = answer(&refusal, "POST", ("content-type", "application/grpc")).head;
        assert_eq!(grpc.headers["grpc-message"], "<b>\"%C3%A9\"%0D%0A{status}%25 is stopped.");
    }

    #[test]
    fn retry_after_is_rounded_up_to_whole_seconds() {
        for (millis, expected) in [(0, "1"), (1000, "1"), (1001, "2")] {
            let refusal = Refusal::start_failed("ExitCode1", Duration::from_millis(millis));
            assert_eq!(answer(&refusal, "GET", ("accept", "*/*")).head.headers[RETRY_AFTER], expected);
        }
    }

    #[test]
    fn head_gets_the_length_without_the_body() {
        let [get, head] = ["GET", "HEAD"].map(|method| answer(&Refusal::NO_ROUTE, method, ("accept", "*/*")));
        assert_eq!(head.head.headers[CONTENT_LENGTH], get.body.len().to_string());
        assert!(head.body.is_empty());
    }
}
