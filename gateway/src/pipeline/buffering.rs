//! Reads a request's body ahead, so that the app can be told its length. WSGI and CGI apps take a chunked body for an
//! empty one.

use std::future::poll_fn;
use std::io;
use std::task::{Poll, ready};
use std::time::Duration;

use http::StatusCode;
use tidegate_plugin::Refusal;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::abort::Abort;
use super::exchange::Exchange;
use crate::http::codec::{BodyLength, Headers};

/// A longer body is passed on without a length.
const MAX_BUFFERED_BYTES: usize = 8 << 20;
/// The limit for all of a gateway's requests together.
pub(super) const MAX_BUFFERED_BYTES_TOTAL: usize = 128 << 20;
/// The request has a slot meanwhile, so a slow client must not take for ever.
const BUFFERING_TIMEOUT: Duration = Duration::from_secs(300);

const NO_ROOM: Refusal =
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "BuffersFull", "Too many uploads are being received.");
const UPLOAD_TIMEOUT: Refusal =
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "UploadTimeout", "The request's body did not arrive in time.");

/// The start of a body, or all of it.
pub(super) struct Buffered {
    pub(super) bytes: Vec<u8>,
    /// Its share of the gateway's limit.
    pub(super) room: Option<OwnedSemaphorePermit>,
}

/// Whether the rule asks for it, and the request has a body that may be waited for.
pub(super) fn is_wanted(exchange: &Exchange) -> bool {
    exchange.body_length == BodyLength::Unknown
        && exchange.rules.matched.as_ref().is_some_and(|rule| rule.source.forwarding.buffers_request)
        && !exchange
            .request
            .first_of("content-type")
            .is_some_and(|kind| kind.starts_with(b"application/grpc"))
}

/// If the whole body fits, the exchange gets its length.
pub(super) async fn read_ahead(exchange: &mut Exchange<'_>) -> Result<Buffered, Abort> {
    let (rule, permit) = exchange.admitted()?;
    let max_silence = rule.source.forwarding.send_timeout.unwrap_or(BUFFERING_TIMEOUT);
    let deadline = Instant::now() + permit.timeouts().total.min(BUFFERING_TIMEOUT);
    let (mut bytes, mut room) = (Vec::new(), None::<OwnedSemaphorePermit>);
    while bytes.len() <= MAX_BUFFERED_BYTES {
        let deadline = deadline.min(Instant::now() + max_silence);
        let frame = poll_fn(|cx| {
            // The client may be waiting for a 100 that is still queued.
            ready!(exchange.client.poll_flush(cx)).map_err(|_| Abort::ClientLeft)?;
            if let Poll::Ready(frame) = exchange.client.poll_frame(cx) {
                return Poll::Ready(frame.map_err(read_failure));
            }
            if exchange.poll_drain_timeout(cx).is_ready() {
                return Poll::Ready(Err(Refusal::DRAIN_TIMEOUT.into()));
            }
            exchange.timer.poll_until(cx, deadline).map(|()| Err(UPLOAD_TIMEOUT.into()))
        })
        .await?;

        let more_room = exchange.pipeline.buffer_room.clone().try_acquire_many_owned(frame.data.len() as u32);
        let more_room = more_room.map_err(|_| NO_ROOM)?;
        match &mut room {
            Some(room) => room.merge(more_room),
            None => room = Some(more_room),
        }
        bytes.extend_from_slice(&frame.data);
        if exchange.state.context.body_limit.is_some_and(|limit| bytes.len() as u64 > limit) {
            return Err(Refusal::BODY_TOO_LARGE.into());
        }
        if frame.is_last {
            exchange.body_length = BodyLength::Fixed(bytes.len() as u64);
            break;
        }
    }
    Ok(Buffered { bytes, room })
}

fn read_failure(error: io::Error) -> Abort {
    if error.kind() == io::ErrorKind::InvalidData { Refusal::BAD_REQUEST.into() } else { Abort::ClientLeft }
}
