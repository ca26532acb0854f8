//! Streamed responses and WebSockets. Each counts as in flight until it ends or its client leaves.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::{SinkExt, Stream, StreamExt, stream};
use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE,
};
use http::response::Builder;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::time::sleep;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use crate::query::Query;
use crate::response::{ResponseResult, empty};
use crate::state::InFlight;

/// Byte `i` of a download is `i % PERIOD`. The period is prime, so a lost or repeated buffer changes the content.
const PERIOD: usize = 251;
const CHUNK_BYTES: usize = PERIOD * 256;

pub fn download(query: &Query, in_flight: InFlight) -> ResponseResult {
    let length: usize = query.get("bytes").unwrap_or(0);
    let stall = query.millis("stall");
    let pattern: Bytes = (0..PERIOD as u8).cycle().take(CHUNK_BYTES + PERIOD).collect();
    let part = move |from: usize, to: usize| {
        let pattern = pattern.clone();
        let chunk = move |offset: usize| {
            let start = offset % PERIOD;
            pattern.slice(start..start + CHUNK_BYTES.min(to - offset))
        };
        stream::iter((from..to).step_by(CHUNK_BYTES).map(chunk))
    };
    let (first, second) = (part(0, length / 2), part(length / 2, length));
    let second = stream::once(async move {
        if let Some(stall) = stall {
            sleep(stall).await;
        }
        second
    });
    let mut head = Response::builder();
    if !query.has("chunked") {
        head = head.header(CONTENT_LENGTH, length);
    }
    streamed(head, first.chain(second.flatten()).map(|data| Ok(Frame::data(data))), in_flight)
}

pub fn events(query: &Query, in_flight: InFlight) -> ResponseResult {
    let every = query.millis("every").unwrap_or(Duration::from_millis(100));
    let events = stream::iter(0..query.get("count").unwrap_or(u64::MAX)).then(move |n| async move {
        if n > 0 {
            sleep(every).await;
        }
        Ok(Frame::data(format!("data: {n}\n\n").into()))
    });
    streamed(Response::builder().header(CONTENT_TYPE, "text/event-stream"), events, in_flight)
}

pub fn echo(query: &Query, request: Request<Incoming>, in_flight: InFlight) -> ResponseResult {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", query.get("grpc-status").unwrap_or(0_u16).into());
    let data = request.into_body().into_data_stream().map(|data| data.map(Frame::data));
    let frames = data.chain(stream::iter([Ok(Frame::trailers(trailers))]));
    streamed(Response::builder().header(CONTENT_TYPE, "application/grpc"), frames, in_flight)
}

pub fn websocket(query: &Query, request: Request<Incoming>, in_flight: InFlight) -> ResponseResult {
    let key = request.headers().get(SEC_WEBSOCKET_KEY).context("not a WebSocket handshake")?;
    let mut response = empty(StatusCode::SWITCHING_PROTOCOLS)?;
    let headers = response.headers_mut();
    headers.insert(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()).parse()?);
    headers.insert(CONNECTION, "Upgrade".parse()?);
    headers.insert(UPGRADE, "websocket".parse()?);

    let greet = query.millis("greet");
    tokio::spawn(async move {
        let _in_flight = in_flight;
        let upgraded = TokioIo::new(hyper::upgrade::on(request).await?);
        let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await;
        if let Some(delay) = greet {
            sleep(delay).await;
            socket.send("hello".into()).await?;
        }
        while let Some(message) = socket.next().await.transpose()? {
            if matches!(message, Message::Text(_) | Message::Binary(_)) {
                socket.send(message).await?;
            }
        }
        anyhow::Ok(())
    });
    Ok(response)
}

fn streamed(
    head: Builder,
    frames: impl Stream<Item = hyper::Result<Frame<Bytes>>> + Send + 'static,
    in_flight: InFlight,
) -> ResponseResult {
    // The closure captures the guard, so the request is in flight until the body is dropped.
    let frames = frames.inspect(move |_| {
        let _guard = &in_flight;
    });
    Ok(head.body(StreamBody::new(frames).boxed_unsync())?)
}
