//! One attempt at an HTTP/1.1 app, on a connection of its own.

use bytes::Bytes;
use http::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderValue, StatusCode, Version};
use pingora_core::protocols::UniqueID;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_error::{Error, Result};
use pingora_http::RequestHeader;
use tidegate_plugin::authority;

use super::{Failure, PoolKey, connect, invalid, watching, write_head};
use crate::listener::{Socket, watchdog};
use crate::pipeline::exchange::Exchange;
use crate::pipeline::{Lanes, UpstreamSocket, headers};

/// `arrived` is how many bytes of the request have been read from the client.
pub(crate) async fn attempt(
    lanes: &Lanes,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    place: PoolKey,
    (arrived, body): (usize, &mut Option<Bytes>),
) -> Result<(), Failure> {
    let length = ordinary_length(session, arrived).ok_or(Failure::Unusual)?;
    let idle = &lanes.connections.http1;
    let (socket, reused) = match idle.take(&place) {
        Some(socket) => (socket, true),
        None => (Box::pin(connect(exchange)).await?, false),
    };
    exchange.direct = true;
    exchange.connected(UpstreamSocket::own(socket.id()), false);
    let mut app = HttpSession::new(socket);
    let relayed = relay(lanes, session, exchange, &mut app, (length, body)).await;
    watchdog::upstream_released();
    relayed.map_err(|error| Failure::Broken { error, reused })?;
    app.respect_keepalive();
    if watchdog::timed_out().is_none()
        && let Some(socket) = app.reuse().await.and_then(Socket::from_stream)
    {
        idle.put(place, socket);
    }
    Ok(())
}

/// The length of the request's body, unless that is still on its way or the head needs Pingora's care.
fn ordinary_length(session: &mut ServerSession, arrived: usize) -> Option<usize> {
    let is_h2_without_body = session.is_http2() && session.is_body_empty();
    let request = session.req_header();
    let mut length = 0;
    for (name, value) in &request.headers {
        match *name {
            CONTENT_LENGTH => length = value.to_str().ok()?.parse().ok()?,
            CONNECTION
                if [&b"keep-alive"[..], b"close"]
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(value.as_bytes())) => {}
            CONNECTION | EXPECT | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION | TE | TRAILER
            | TRANSFER_ENCODING | UPGRADE => {
                return None;
            }
            _ if matches!(name.as_str(), "keep-alive" | "proxy-connection" | "http2-settings" | "close") => {
                return None;
            }
            _ => {}
        }
    }
    let has_arrived = match session.as_http1() {
        None => is_h2_without_body && length == 0,
        Some(_) if request.version != Version::HTTP_11 => false,
        Some(h1) => length == 0 || arrived.saturating_sub(h1.get_headers_raw_bytes().len()) >= length,
    };
    (has_arrived && request.raw_path().starts_with(b"/")).then_some(length)
}

async fn relay(
    lanes: &Lanes,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    app: &mut HttpSession,
    (length, body): (usize, &mut Option<Bytes>),
) -> Result<()> {
    if length > 0 && body.is_none() {
        *body = session.read_request_body().await.map_err(Error::into_down)?;
    }
    let mut request = Box::new(for_http1(session.req_header())?);
    exchange.edit_request(session.req_header(), &mut request, length > 0)?;
    app.write_request_header(request).await.map_err(Error::into_up)?;
    if let Some(body) = body {
        exchange.pass_input(Some(body), true)?;
        app.write_body(body).await.map_err(Error::into_up)?;
    }

    let mut ended = loop {
        watching(session, app.read_response()).await?;
        let mut head = Box::new(app.resp_header().ok_or_else(invalid)?.clone());
        let (interim, ended) = (head.status.is_informational(), app.is_body_done());
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            return Err(invalid());
        }
        if !interim
            && !ended
            && !head.headers.contains_key(CONTENT_LENGTH)
            && !head.headers.contains_key(TRANSFER_ENCODING)
        {
            head.insert_header(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))?;
        }
        exchange.edit_response(&lanes.shared, session, &mut head)?;
        write_head(session, head, ended).await?;
        if !interim {
            break ended;
        }
    };
    while !ended {
        let part = watching(session, app.read_body_ref()).await?.unwrap_or_default();
        if let (ServerSession::H1(client), false) = (&mut *session, exchange.compresses() || part.is_empty())
        {
            // Without a copy, which is most of the cost of a large body.
            watchdog::saw_output(true);
            client.write_body(part).await.map_err(Error::into_down)?;
            ended = app.is_body_done();
        } else {
            let mut part = Some(Bytes::copy_from_slice(part));
            ended = app.is_body_done();
            exchange.pass_output(&mut part, ended);
            session.write_response_body(part.unwrap_or_default(), ended).await.map_err(Error::into_down)?;
        }
    }
    session.finish_body().await.map_err(Error::into_down)
}

fn for_http1(original: &RequestHeader) -> Result<RequestHeader> {
    let mut request = headers::copy_with_room(original)?;
    request.remove_header(&CONNECTION);
    if original.version == Version::HTTP_2 {
        request.set_version(Version::HTTP_11);
        request.insert_header(HOST, authority(original).unwrap_or_default())?;
    }
    Ok(request)
}
