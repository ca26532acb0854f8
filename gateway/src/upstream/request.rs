//! One request at an instance, whichever protocol that speaks. Dropping it cancels the request.

use std::io;
use std::task::{Context, Poll, ready};

use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::uri::Scheme;
use http::{Method, StatusCode};
use tokio::time::Instant;

use super::connect::PoolKey;
use super::http2::{Http2Stream, MAX_RESPONSE_HEAD_BYTES};
use crate::http::codec::{
    BodyLength, ReceivedResponse, RequestHead, content_length, may_have_body, parse_response,
};
use crate::http::{HeadError, Http1Connection, Peer, h2_cause, prepare_http2_request};

pub(crate) struct Upstream {
    pub(super) key: PoolKey,
    pub(super) transport: Transport,
    /// When the request got its connection.
    pub(crate) acquired_at: Instant,
    /// When the final head came, if the app allows another request on the connection.
    pub(super) answered_at: Option<Instant>,
    is_reused: bool,
    method: Method,
}

pub(super) enum Transport {
    Http1(Box<Http1Connection>),
    Http2(Box<Http2Stream>),
}

/// Why an app gave no valid response.
#[derive(Debug)]
pub(crate) struct UpstreamError {
    pub(crate) cause: io::Error,
    pub(crate) progress: Progress,
}

/// How far a failed request may have got, which decides whether it can be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The app has certainly not begun on it.
    NotProcessed,
    /// A reused connection closed without a byte of a response. Most likely the app had just timed it out.
    StaleConnection,
    MaybeProcessed,
}

impl Upstream {
    pub(super) fn new(key: PoolKey, transport: Transport, is_reused: bool, acquired_at: Instant) -> Self {
        Self { key, transport, acquired_at, answered_at: None, is_reused, method: Method::GET }
    }

    /// The request's body is written to this, and the response's is read from it.
    pub(crate) fn peer(&mut self) -> &mut dyn Peer {
        match &mut self.transport {
            Transport::Http1(connection) => &mut **connection,
            Transport::Http2(stream) => &mut stream.body,
        }
    }

    /// Whether the app has answered without saying that it closes the connection.
    pub(crate) fn stays_open(&self) -> bool {
        self.answered_at.is_some()
    }

    pub(crate) fn send_head(&mut self, head: RequestHead, body: BodyLength) -> Result<(), UpstreamError> {
        self.method = head.request_line.method.clone();
        match &mut self.transport {
            Transport::Http1(connection) => {
                connection.send_request_head(&head, body);
                Ok(())
            }
            Transport::Http2(stream) => {
                let scheme = if self.key.has_tls() { Scheme::HTTPS } else { Scheme::HTTP };
                let request = prepare_http2_request(head, body, scheme).map_err(io::Error::other);
                let sent = request.and_then(|request| stream.send_head(request, body));
                sent.map_err(|cause| UpstreamError { cause, progress: Progress::NotProcessed })
            }
        }
    }

    /// The next head of the response, which may be an interim one, and the length of its body.
    pub(crate) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(ReceivedResponse, BodyLength), UpstreamError>> {
        let closed = if self.is_reused { Progress::StaleConnection } else { Progress::MaybeProcessed };
        let (head, body, keep_alive) = match &mut self.transport {
            Transport::Http1(connection) => {
                let parse = |input: &_| parse_response(input, &self.method);
                let read = ready!(connection.poll_head(cx, MAX_RESPONSE_HEAD_BYTES, parse));
                let response = read.map_err(|error| UpstreamError {
                    progress: if let HeadError::NotStarted(_) = error {
                        closed
                    } else {
                        Progress::MaybeProcessed
                    },
                    cause: io::Error::other(error),
                })?;
                (response.head, response.body.length(), response.keep_alive)
            }
            Transport::Http2(stream) => {
                let response = ready!(stream.poll_head(cx)).map_err(|cause| http2_error(cause, closed))?;
                let length = content_length(response.headers()).map_err(io::Error::from)?;
                let body = if stream.body.is_read_done() || !may_have_body(&self.method, response.status()) {
                    BodyLength::Empty
                } else {
                    length.map_or(BodyLength::Unknown, BodyLength::Fixed)
                };
                let Parts { status, mut headers, .. } = response.into_parts().0;
                if status == StatusCode::NO_CONTENT {
                    headers.remove(CONTENT_LENGTH);
                }
                (ReceivedResponse::Http2 { status, headers }, body, true)
            }
        };
        if keep_alive && head.status() >= StatusCode::OK {
            self.answered_at = Some(Instant::now());
        }
        Poll::Ready(Ok((head, body)))
    }

    /// Follows a 101, which only an HTTP/1 app can give.
    pub(crate) fn start_tunnel(&mut self) {
        if let Transport::Http1(connection) = &mut self.transport {
            connection.start_tunnel();
        }
    }
}

impl From<io::Error> for UpstreamError {
    fn from(cause: io::Error) -> Self {
        Self { cause, progress: Progress::MaybeProcessed }
    }
}

/// An HTTP/2 app can say that it has not begun on a request: it refuses the stream, or its GOAWAY names an earlier one.
fn http2_error(cause: io::Error, closed: Progress) -> UpstreamError {
    let progress = match h2_cause(&cause) {
        Some(error) if error.is_io() => closed,
        Some(error)
            if error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM)) =>
        {
            Progress::NotProcessed
        }
        _ => Progress::MaybeProcessed,
    };
    UpstreamError { cause, progress }
}
