//! What a plugin can decide about a request, and what it learns when the request ends.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::RequestHeader;
use crate::backend::Backend;
use crate::head::is_grpc;
use crate::refusal::Refusal;
use crate::state::RequestState;

/// A future that can be stored and sent between threads.
pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// The result of [`Plugin::decide`](crate::Plugin::decide).
#[non_exhaustive]
pub enum Decision {
    /// The next plugin runs.
    Continue,
    /// The client gets this reply, and no app is woken.
    Reply(Reply),
    /// The client gets an error page, and no app is woken.
    Refuse(Refusal),
    /// The request goes to this back end in place of the rule's. The rest of the chain still runs, and then the back
    /// end's own plugins, so that no access rule is skipped.
    Route(Arc<dyn Backend>),
    /// The decision takes time. The future is dropped if the client leaves.
    Wait(BoxFuture<Decision>),
    /// The decision needs the request's state again. A future of [`Self::Wait`] cannot borrow the state, so it
    /// returns this to store what it has learnt.
    Then(Box<dyn FnOnce(&mut RequestState) -> Decision + Send>),
}

impl Decision {
    /// Answers `request` in the app's place with a response that has no body and is not cached, such as a redirect.
    ///
    /// A gRPC client cannot act on such a response, so it gets `answer` as a refusal, which has a gRPC status.
    pub fn answer(request: &RequestHeader, answer: Refusal) -> Self {
        if is_grpc(&request.headers) || answer.status.is_client_error() || answer.status.is_server_error() {
            return Self::Refuse(answer);
        }
        let mut reply = Reply::new(answer.status, answer.reason)
            .with_header(CACHE_CONTROL, HeaderValue::from_static("no-store"))
            .with_header(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        reply.headers.extend(answer.headers);
        Self::Reply(reply)
    }

    /// Sends the client to `location`.
    pub fn redirect(request: &RequestHeader, status: StatusCode, location: &str) -> Self {
        Self::answer(request, Refusal::redirect(status, location))
    }
}

/// A response that is no error, such as a redirect. Unlike a [`Refusal`], it is sent as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// The HTTP status.
    pub status: StatusCode,
    /// One word for programs, sent as `Tidegate-Reason` and used as a metric label.
    pub reason: &'static str,
    /// Its headers. The gateway sets `Content-Length`.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

impl Reply {
    /// A reply with no headers and no body.
    pub fn new(status: StatusCode, reason: &'static str) -> Self {
        Self { status, reason, headers: HeaderMap::new(), body: Bytes::new() }
    }

    /// The same with one more header.
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.append(name, value);
        self
    }

    /// The same with this body.
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }
}

/// A response with a status of 400 or more that the client is about to get.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ErrorResponse {
    /// Its status.
    pub status: StatusCode,
    /// Whether it is the app's, and not the gateway's.
    pub is_from_app: bool,
}

impl ErrorResponse {
    /// Describes a response.
    pub fn new(status: StatusCode, is_from_app: bool) -> Self {
        Self { status, is_from_app }
    }
}

/// What takes the place of an [`ErrorResponse`]. With `None`, the client gets a plain error of the same status.
pub type ErrorPage = BoxFuture<Option<Reply>>;

/// How a request ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The status that the client was sent, unless it left first.
    pub status: Option<StatusCode>,
    /// The reason of the refusal or reply, if the gateway answered the request or cut it short.
    pub reason: Option<&'static str>,
    /// The time from its arrival to its end.
    pub duration: Duration,
    /// The length of the response's body, as far as it was sent.
    pub bytes_sent: u64,
}
