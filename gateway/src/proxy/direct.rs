//! The lane for a request that has wholly arrived and goes to a cleartext HTTP/1.1 app.
//!
//! With nothing left to read from the client, one loop can do what takes Pingora's proxy two halves and the
//! channels between them. Pingora's sessions still parse and frame every message.

use bytes::Bytes;
use http::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderValue, StatusCode, Version};
use pingora_core::protocols::UniqueID;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_error::{Error, ErrorType, Result};
use pingora_http::RequestHeader;
use tidegate_plugin::authority;

use super::admission::{self, Halt};
use super::exchange::Exchange;
use super::{Lanes, UpstreamSocket};
use crate::server::{Socket, watchdog};

pub(super) enum Outcome {
    Done,
    /// It is for the general lane, and nothing of it has been consumed.
    Unusual,
    Halted(Halt),
    Failed(Box<Error>),
}

pub(super) async fn forward(
    lanes: &Lanes,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    arrived: usize,
) -> Outcome {
    let Some(length) = ordinary_length(session, arrived) else { return Outcome::Unusual };
    let mut body = None;
    loop {
        let plain = exchange
            .destination()
            .and_then(|(dialling, slot)| Some((dialling.plain_address(slot)?, slot, dialling)));
        let Some((address, slot, dialling)) = plain else {
            // An update has moved a request whose body has been taken, and there is no way to put that back.
            return if body.is_none() {
                Outcome::Unusual
            } else {
                Outcome::Failed(Error::new_up(ErrorType::ConnectError))
            };
        };
        let place = (slot.endpoint.clone(), address);
        let idle = lanes.idle.take(&place);
        let reused = idle.is_some();
        let connected = match idle {
            Some(socket) => Ok(socket),
            None => Box::pin(dialling.connect(address)).await,
        };
        match connected {
            Err(error) => _ = exchange.connect_failed(&error),
            Ok(mut socket) => {
                socket.corked = length > 0;
                exchange.direct = true;
                exchange.connected(UpstreamSocket::own(socket.id()), false);
                let mut app = HttpSession::new(socket);
                let Err(mut error) = relay(lanes, session, exchange, &mut app, (length, &mut body)).await
                else {
                    app.respect_keepalive();
                    if watchdog::timed_out().is_none()
                        && let Some(socket) = app.reuse().await.and_then(Socket::from_stream)
                    {
                        lanes.idle.put(place, socket);
                    }
                    return Outcome::Done;
                };
                if !exchange.tries_again(session, &mut error, reused) {
                    return Outcome::Failed(error);
                }
            }
        }
        if exchange.setback.is_some()
            && let Err(halt) = Box::pin(admission::readmit(&lanes.shared, session, exchange)).await
        {
            return Outcome::Halted(halt);
        }
    }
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
        match session {
            ServerSession::H2(stream) => stream.write_response_header(head, ended),
            _ => session.write_response_header(head).await,
        }
        .map_err(Error::into_down)?;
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
    let mut request = original.clone();
    request.remove_header(&CONNECTION);
    if original.version == Version::HTTP_2 {
        request.set_version(Version::HTTP_11);
        request.insert_header(HOST, authority(original).unwrap_or_default())?;
    }
    Ok(request)
}

/// Reads from the app, unless the client leaves first. Watching the client also sends it what has been written.
async fn watching<T>(session: &mut ServerSession, read: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        read = read => read.map_err(Error::into_up),
        // With `true` Pingora would set up its body reader late, and lose a byte of a pipelined request.
        _ = session.read_body_or_idle(false) => Err(Error::new_down(ErrorType::ConnectionClosed)),
    }
}

fn invalid() -> Box<Error> {
    Error::new_up(ErrorType::InvalidHTTPHeader)
}
