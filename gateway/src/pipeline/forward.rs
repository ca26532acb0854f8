//! The forwarding loop. Every request takes it, whatever the protocol on either side: send the head, then move both
//! bodies independently, or tunnel after a 101.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use tidegate_plugin::{ErrorResponse, Refusal};
use tidegate_proto::Protocol;
use tokio::time::Instant;

use super::abort::{Abort, Failure};
use super::exchange::Exchange;
use super::pump::Pump;
use super::request_body::RequestBody;
use super::retry::Retries;
use super::timeouts::Deadlines;
use super::{admission, buffering, error_page, request_head, response};
use crate::http::codec::ReceivedResponse;
use crate::http::hop_by_hop;
use crate::upstream::{Destination, Upstream};

/// How long an upload may stand still once the app has accepted the request with a whole response.
const ACCEPTED_UPLOAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a tunnel may be silent once one side has closed its half.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(30);
/// The same for a WebSocket, which has no use for a half-close.
const WEBSOCKET_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends an admitted request to its instance, and to others if an attempt fails in a way that allows it.
pub(super) async fn forward(exchange: &mut Exchange<'_>) -> Result<(), Abort> {
    let mut body = RequestBody::default();
    if let Some(buffered) = exchange.buffered.take() {
        body = RequestBody::after_reading_ahead(*buffered);
    } else {
        response::send_continue(exchange)?;
        if buffering::is_wanted(exchange) {
            body = RequestBody::after_reading_ahead(Box::pin(buffering::read_ahead(exchange)).await?);
        }
    }
    let mut retries = Retries::default();
    loop {
        let Err(failure) = attempt(exchange, &mut body, &retries).await else { return Ok(()) };
        if let Some(reason) = retries.after_failure(exchange, &body, failure)? {
            Box::pin(admission::readmit(exchange, reason)).await?;
        }
        // Nothing watches the client during a connect, so it may have left long ago.
        if poll_fn(|cx| Poll::Ready(exchange.client.poll_disconnect(cx))).await.is_ready() {
            return Err(Abort::ClientLeft);
        }
    }
}

async fn attempt(
    exchange: &mut Exchange<'_>,
    body: &mut RequestBody,
    retries: &Retries,
) -> Result<(), Failure> {
    if exchange.is_logged {
        let admitted = exchange.pool().zip(exchange.permit.as_ref());
        exchange.pod = admitted.and_then(|(pool, permit)| pool.instance_name(permit.endpoint()));
    }
    let (protocol, upgrade) = choose_protocol(exchange)?;
    let mut upstream = connect(exchange, protocol).await?;
    let deadlines = start_deadlines(exchange, upstream.acquired_at)?;

    let filters = request_head::send(exchange, &mut upstream, protocol, upgrade.as_ref())?;
    // Only an idempotent request is ever sent twice, unless an HTTP/2 app says that it has not begun on it.
    let may_be_replayed = exchange.request.method().is_idempotent() || protocol == Protocol::H2c;
    body.start_attempt(filters, exchange.state.context.body_limit, may_be_replayed);

    let mut pump = Pump::start(exchange, &mut upstream, body, deadlines)?;
    let (head, length) = pump.response_head().await?;
    if head.status() == StatusCode::SWITCHING_PROTOCOLS {
        if upgrade.is_none() || hop_by_hop::switches_to_http2(&head.head().fields) {
            return Err(Failure::invalid_response("the app switched to a protocol that was not offered"));
        }
        return tunnel(&mut pump, head).await;
    }
    if retries.covers_status(pump.exchange, pump.body, head.status()) {
        return Err(Failure::RetriableStatus);
    }
    if let Some(page) = error_page::find(pump.exchange, ErrorResponse::new(head.status(), true)) {
        drop(upstream);
        return Err(Failure::Abort(
            Box::pin(error_page::replace_response(exchange, head.status(), page)).await,
        ));
    }
    let is_success = head.status().is_success();
    let length = response::send_head(pump.exchange, head, length)?;
    pump.relay_response(length).await?;

    // An app may accept an upload before it has read all of it. Any other early response ends the upload.
    if is_success && pump.upstream.stays_open() {
        pump.finish_upload_within(ACCEPTED_UPLOAD_TIMEOUT).await;
    }
    exchange.pipeline.connection_pool.release(upstream);
    Ok(())
}

/// Passes bytes both ways, until each side has closed its half.
async fn tunnel(pump: &mut Pump<'_, '_>, head: ReceivedResponse) -> Result<(), Failure> {
    // The new protocol begins after the request's body.
    pump.finish_upload().await?;
    let is_websocket = response::start_tunnel(pump.exchange, head)?;
    let half_closed_timeout = if is_websocket { WEBSOCKET_CLOSE_TIMEOUT } else { HALF_CLOSED_TIMEOUT };
    pump.relay_tunnel(half_closed_timeout).await?;
    pump.finish_upload_within(half_closed_timeout).await;
    Ok(())
}

/// What to speak to the instance, and the `Upgrade` to offer it.
fn choose_protocol(exchange: &Exchange) -> Result<(Protocol, Option<HeaderValue>), Refusal> {
    let (rule, permit) = exchange.admitted()?;
    let protocol = rule.upstream.protocol(permit);
    Ok(match hop_by_hop::offered_upgrade(&exchange.request) {
        None => (protocol, None),
        Some(_) if exchange.is_subrequest => (protocol, None),
        // Some clients offer TLS with every request, and their requests must still reach an app that has only HTTP/2.
        Some(offer) if protocol == Protocol::H2c && offer.as_bytes().starts_with(b"TLS/") => (protocol, None),
        // Only HTTP/1.1 has `Upgrade`, and most h2c servers speak that too.
        Some(offer) => (Protocol::Http1, Some(offer)),
    })
}

/// Only the connect timeout ends this. If a client's leaving or the rule's timeout did, an instance that never accepts
/// would never be ejected while its clients give up sooner.
async fn connect(exchange: &mut Exchange<'_>, protocol: Protocol) -> Result<Upstream, Failure> {
    let (rule, permit) = exchange.admitted()?;
    let is_replayable = exchange.request.method().is_idempotent() && RequestBody::fits(exchange.body_length);
    let destination =
        Destination { config: &rule.upstream, permit, protocol, owner: exchange.owner, is_replayable };
    exchange
        .pipeline
        .connection_pool
        .acquire(destination, &exchange.connection.borrowed, Instant::now())
        .await
        .map_err(Failure::Connect)
}

fn start_deadlines(exchange: &mut Exchange, now: Instant) -> Result<Deadlines, Refusal> {
    if let Some(permit) = &mut exchange.permit {
        permit.on_connect();
    }
    let forwarded = *exchange.forwarded.get_or_insert(now);
    let (rule, permit) = exchange.admitted()?;
    Ok(Deadlines::new(permit.timeouts(), &rule.source.forwarding, exchange.arrived, forwarded, now))
}
