//! Ends a request that its app will not finish: with the gateway's own response or, if the app's has begun, by
//! ending that as honestly as its framing allows.

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, Version};
use pingora_http::ResponseHeader;
use tidegate_plugin::{Refusal, Reply, chain};
use tidegate_stop_page::{Answer, grpc_trailers};
use tokio::time::timeout;

use super::abort::Abort;
use super::exchange::{Exchange, ResponseState};
use super::{error_page, response};
use crate::http::codec::{BodyLength, REQUEST_ID, may_have_body};
use crate::http::{Client, Frame};

/// How long a client has to take an error, or the end of a response that is cut short.
const ERROR_WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// A plugin's reply may be large.
const REPLY_WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// After these, a response without a length ends as if the app had ended it, as in Knative.
const CLEAN_ENDINGS: [Refusal; 4] = [
    Refusal::REQUEST_TIMEOUT,
    Refusal::RESPONSE_START_TIMEOUT,
    Refusal::IDLE_TIMEOUT,
    Refusal::DRAIN_TIMEOUT,
];

pub(super) async fn finish(exchange: &mut Exchange<'_>, abort: Abort) {
    let abort = match abort {
        Abort::Refuse(refusal) => error_page::replace_refusal(exchange, refusal).await,
        other => other,
    };
    let written = match abort {
        Abort::ClientLeft => return exchange.client.abort(),
        Abort::Reply(reply) => timeout(REPLY_WRITE_TIMEOUT, send_reply(exchange, *reply)).await,
        Abort::Refuse(refusal) => timeout(ERROR_WRITE_TIMEOUT, refuse(exchange, *refusal)).await,
    };
    if !matches!(written, Ok(Ok(()))) {
        exchange.client.abort();
    }
}

async fn send_reply(exchange: &mut Exchange<'_>, reply: Reply) -> io::Result<()> {
    let (mut head, ()) = Response::new(()).into_parts();
    head.status = reply.status;
    head.headers = reply.headers;
    if let Ok(reason) = reply.reason.parse() {
        head.headers.insert("tidegate-reason", reason);
    }
    // This is for the response to `HEAD`. Any other gets its length from its body.
    if may_have_body(&http::Method::GET, reply.status) {
        head.headers.insert(CONTENT_LENGTH, reply.body.len().into());
    }
    exchange.outcome.reason = Some(reply.reason);
    send(exchange, head.into(), reply.body).await
}

async fn refuse(exchange: &mut Exchange<'_>, refusal: Refusal) -> io::Result<()> {
    exchange.outcome.reason = Some(refusal.reason);
    exchange.release_after(&refusal);
    if let Some(response) = exchange.response.take() {
        return cut_short(exchange, response, &refusal).await;
    }
    let page =
        refusal.subject.as_ref().and_then(|subject| exchange.pipeline.config.page(subject.page.as_ref()?));
    let Answer { head, body } = Answer::new(&refusal, exchange.request.header(), page.as_deref())
        .reworded(|| chain::refusal_json(exchange.rules.plugins(), &refusal));
    send(exchange, head, body).await
}

async fn send(exchange: &mut Exchange<'_>, mut head: ResponseHeader, body: Bytes) -> io::Result<()> {
    head.insert_header(REQUEST_ID, &exchange.id).map_err(io::Error::other)?;
    // If a plugin panics here, the client is still better served by the reply than by a closed connection.
    response::edit_final_head(exchange, &mut head).ok();
    exchange.outcome.status = Some(head.status);
    if body.is_empty() || !may_have_body(exchange.request.method(), head.status) {
        exchange.client.send_head((&head).into(), BodyLength::Empty)?;
        return flush(exchange.client).await;
    }
    exchange.outcome.bytes_sent = body.len() as u64;
    exchange.client.send_head((&head).into(), BodyLength::Fixed(body.len() as u64))?;
    exchange.client.send_frame(Frame::last(body))?;
    flush(exchange.client).await
}

async fn cut_short(
    exchange: &mut Exchange<'_>,
    mut response: ResponseState,
    refusal: &Refusal,
) -> io::Result<()> {
    // What the app has sent so far still reaches the client.
    flush(exchange.client).await?;
    if response.is_complete {
        return Ok(());
    }
    let Some(frame) = last_frame(&mut response, refusal, exchange.request.version()) else {
        // Resetting an HTTP/2 stream discards its queued frames, so the connection's task gets to send them first.
        tokio::task::yield_now().await;
        return Err(io::ErrorKind::ConnectionAborted.into());
    };
    exchange.client.send_frame(frame)?;
    flush(exchange.client).await
}

/// The frame that ends the response, unless a clean end would pass a part off as the whole.
fn last_frame(response: &mut ResponseState, refusal: &Refusal, client_version: Version) -> Option<Frame> {
    if response.has_length {
        return None;
    }
    if response.is_grpc {
        let trailers = Some(Box::new(grpc_trailers(refusal)));
        return (client_version == Version::HTTP_2).then(|| Frame { trailers, ..Frame::last(Bytes::new()) });
    }
    if !CLEAN_ENDINGS.contains(refusal) {
        return None;
    }
    let data = match &mut response.websocket {
        Some(websocket) => websocket.close()?,
        // A compressor, for one, has a trailer to write.
        None => response.filters.filter(Bytes::new(), true).ok()?,
    };
    Some(Frame::last(data))
}

async fn flush(client: &mut dyn Client) -> io::Result<()> {
    poll_fn(|cx| client.poll_flush(cx)).await
}
