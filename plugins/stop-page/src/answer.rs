//! A refusal as a response.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::{
    CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, REFRESH, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use tidegate_plugin::{Refusal, RequestHeader, ResponseHeader};
use tidegate_proto::Page;

use crate::format::Format;
use crate::render::Renderer;

/// If the URL has a fragment, `Refresh` only scrolls to it and does not reload the page. This script does.
const RELOAD: &str =
    "<script>if (location.href.includes('#')) setTimeout(() => location.reload(), 1000)</script>\n";

/// A whole response.
#[derive(Debug)]
pub struct Answer {
    /// Its status and headers.
    pub head: ResponseHeader,
    /// Its body, which is empty for gRPC and `HEAD`.
    pub body: Bytes,
}

impl Answer {
    /// Renders `refusal` for the caller that sent `request`. Whatever the owner's `page` lacks is the built-in one's.
    pub fn new(refusal: &Refusal, request: &RequestHeader, page: Option<&Page>) -> Self {
        let format = Format::negotiate(&request.headers);
        let is_waiting = refusal.reason == Refusal::STARTING;
        let own_status =
            page.and_then(|page| StatusCode::from_u16(page.status?).ok()).filter(|_| !is_waiting);
        let status = own_status.unwrap_or(match request.method {
            Method::GET | Method::HEAD => refusal.status,
            // The write never reached the app, so it must not be answered with a success.
            _ if *refusal == Refusal::ASLEEP => StatusCode::SERVICE_UNAVAILABLE,
            _ => refusal.status,
        });
        let renderer = Renderer { refusal, request, status, now: SystemTime::now() };
        let body = match status {
            StatusCode::NO_CONTENT => String::new(),
            _ => renderer.body(format, page) + if is_waiting { RELOAD } else { "" },
        };

        let (mut head, ()) = Response::new(()).into_parts();
        if format == Format::Grpc {
            head.headers = grpc_trailers(refusal);
        } else {
            head.status = status;
            head.headers.extend(page.iter().flat_map(|page| &page.headers).filter_map(header));
            set_reason(&mut head.headers, refusal);
        }
        let headers = &mut head.headers;
        headers.extend(refusal.headers.iter().cloned());
        if status != StatusCode::NO_CONTENT {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(format.content_type()));
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if is_waiting || !headers.contains_key(CACHE_CONTROL) {
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
        if is_waiting {
            // The header works with any owner's page, and keeps the path and the query.
            headers.insert(REFRESH, HeaderValue::from_static("1"));
        }
        if let Some(seconds) = renderer.retry_seconds() {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        Self {
            head: head.into(),
            body: if request.method == Method::HEAD { Bytes::new() } else { body.into() },
        }
    }

    /// The same with the JSON that `json` gives as its body, unless it is no error or the caller speaks gRPC.
    #[must_use = "it returns the reworded answer"]
    pub fn reworded(mut self, json: impl FnOnce() -> Option<Bytes>) -> Self {
        let is_error = self.head.status.as_u16() >= 400 && !self.body.is_empty();
        if is_error
            && let Some(json) = json()
            && self.head.insert_header(CONTENT_TYPE, "application/json").is_ok()
            && self.head.set_content_length(json.len()).is_ok()
        {
            self.body = json;
        }
        self
    }
}

/// The trailers that end a gRPC call with `refusal`.
pub fn grpc_trailers(refusal: &Refusal) -> HeaderMap {
    let code: u16 = match refusal.status {
        StatusCode::GATEWAY_TIMEOUT => 4, // DEADLINE_EXCEEDED
        StatusCode::FORBIDDEN => 7,       // PERMISSION_DENIED
        StatusCode::TOO_MANY_REQUESTS
        | StatusCode::PAYLOAD_TOO_LARGE
        | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => 8, // RESOURCE_EXHAUSTED
        StatusCode::NOT_FOUND => 12,      // UNIMPLEMENTED
        StatusCode::OK | StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => 14, // UNAVAILABLE
        StatusCode::UNAUTHORIZED => 16,   // UNAUTHENTICATED
        _ if refusal.reason == "InvalidRoute" => 14,
        _ => 13, // INTERNAL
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
    set_reason(&mut trailers, refusal);
    trailers
}

fn set_reason(headers: &mut HeaderMap, refusal: &Refusal) {
    if let Ok(reason) = refusal.reason.parse() {
        headers.insert("tidegate-reason", reason);
    }
}

fn header((name, value): &(String, String)) -> Option<(HeaderName, HeaderValue)> {
    name.parse().ok().zip(value.parse().ok())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tidegate_proto::Stop;

    use super::*;

    fn answer(refusal: &Refusal, method: &str, header: (&'static str, &str)) -> Answer {
        let mut request = RequestHeader::build(method, b"/", None).unwrap();
        request.insert_header(header.0, header.1).unwrap();
        Answer::new(refusal, &request, None)
    }

    #[test]
    fn a_name_stays_text_in_every_form() {
        let refusal = Refusal::stopped(&Stop { name: "<b>\"é\"\r\n{{status}}%".into(), ..Stop::default() });

        let page = answer(&refusal, "GET", ("accept", "text/html")).body;
        assert!(str::from_utf8(&page).unwrap().contains("&lt;b&gt;&quot;é&quot;\r\n{{status}}% is stopped."));

        let json = answer(&refusal, "GET", ("accept", "application/json")).body;
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&json).unwrap()["message"], *refusal.message);

        let grpc = answer(&refusal, "POST", ("content-type", "application/grpc")).head;
        assert_eq!(grpc.headers["grpc-message"], "<b>\"%C3%A9\"%0D%0A{{status}}%25 is stopped.");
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
