//! Reads a request's body ahead: for a plugin that decides by it, or so that the app can be told its length. WSGI and
//! CGI apps take a chunked body for an empty one.

use std::future::poll_fn;
use std::io;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tidegate_plugin::{Refusal, RequestState};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::abort::Abort;
use super::exchange::{Buffered, Exchange};
use super::response;
use crate::http::codec::{BodyLength, Headers};

/// A longer body is passed on without a length.
const MAX_BUFFERED_BYTES: usize = 8 << 20;
/// The limit for all of a gateway's requests together.
pub(super) const MAX_BUFFERED_BYTES_TOTAL: usize = 128 << 20;
/// The request has a slot or a share of that limit meanwhile, so a slow client must not take for ever.
const BUFFERING_TIMEOUT: Duration = Duration::from_secs(300);

const NO_ROOM: Refusal =
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "BuffersFull", "Too many uploads are being received.");
const UPLOAD_TIMEOUT: Refusal =
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "UploadTimeout", "The request's body did not arrive in time.");

/// Whether the rule asks for it, and the request has a body that may be waited for.
pub(super) fn is_wanted(exchange: &Exchange) -> bool {
    exchange.body_length == BodyLength::Unknown
        && exchange.rules.matched.as_ref().is_some_and(|rule| rule.source.forwarding.buffers_request)
        && !exchange
            .request
            .first_of("content-type")
            .is_some_and(|kind| kind.starts_with(b"application/grpc"))
}

/// Reads ahead for an admitted request. If the whole body fits, the exchange gets its length.
pub(super) async fn read_ahead(exchange: &mut Exchange<'_>) -> Result<Buffered, Abort> {
    let timeout = exchange.admitted()?.1.timeouts().total.min(BUFFERING_TIMEOUT);
    read(exchange, MAX_BUFFERED_BYTES, timeout).await
}

/// Reads the whole body for a plugin, and keeps it in the exchange for the app.
pub(super) async fn read_whole(exchange: &mut Exchange<'_>, max_bytes: usize) -> Result<Bytes, Abort> {
    match exchange.body_length {
        BodyLength::Empty => return Ok(Bytes::new()),
        BodyLength::Fixed(length) if length > max_bytes as u64 => return Err(Refusal::BODY_TOO_LARGE.into()),
        BodyLength::Fixed(_) | BodyLength::Unknown => {}
    }
    if let Some(buffered) = &exchange.buffered {
        return Ok(buffered.bytes.clone());
    }
    response::send_continue(exchange)?;
    let buffered = read(exchange, max_bytes, BUFFERING_TIMEOUT).await?;
    if buffered.bytes.len() > max_bytes {
        return Err(Refusal::BODY_TOO_LARGE.into());
    }
    Ok(exchange.buffered.insert(Box::new(buffered)).bytes.clone())
}

/// Refuses a body that is over the limit which the plugins have set.
pub(super) fn check_limit(state: &RequestState, bytes: usize) -> Result<(), Refusal> {
    if state.context.body_limit.is_some_and(|limit| bytes as u64 > limit) {
        return Err(Refusal::BODY_TOO_LARGE);
    }
    Ok(())
}

/// Reads until the body ends, or more than `max_bytes` of it have come.
async fn read(exchange: &mut Exchange<'_>, max_bytes: usize, timeout: Duration) -> Result<Buffered, Abort> {
    let send_timeout = exchange.rules.serving().and_then(|rule| rule.source.forwarding.send_timeout);
    let (max_silence, deadline) = (send_timeout.unwrap_or(BUFFERING_TIMEOUT), Instant::now() + timeout);
    let (mut bytes, mut room) = (Vec::new(), None::<OwnedSemaphorePermit>);
    while bytes.len() <= max_bytes {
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
        check_limit(&exchange.state, bytes.len())?;
        if frame.is_last {
            exchange.body_length = BodyLength::Fixed(bytes.len() as u64);
            break;
        }
    }
    // A request may be held for minutes, and only its length is counted against the limit.
    bytes.shrink_to_fit();
    Ok(Buffered { bytes: bytes.into(), room })
}

fn read_failure(error: io::Error) -> Abort {
    if error.kind() == io::ErrorKind::InvalidData { Refusal::BAD_REQUEST.into() } else { Abort::ClientLeft }
}
