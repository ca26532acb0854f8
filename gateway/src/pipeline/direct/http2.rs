//! One attempt at an HTTP/2 app, as a stream on a connection that it shares.

use bytes::Bytes;
use futures::FutureExt;
use http::header::{EXPECT, HOST};
use http::uri::{Scheme, Uri};
use pingora_core::connectors::http::v2::{ConnectionRef, H2HandshakeSettings, handshake};
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::client::Http2Session;
use pingora_error::{Error, ErrorType, OrErr, Result};
use pingora_http::RequestHeader;

use super::{Failure, PoolKey, connect, invalid, watching, write_head};
use crate::listener::watchdog;
use crate::pipeline::exchange::Exchange;
use crate::pipeline::{Lanes, UpstreamSocket, headers};
use crate::upstream::connect::H2_WINDOW;

const STREAMS: u32 = 100;

pub(crate) async fn attempt(
    lanes: &Lanes,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    place: PoolKey,
) -> Result<(), Failure> {
    let body = arrived_body(session).ok_or(Failure::Unusual)?;
    let shared = &lanes.connections.http2;
    let (mut app, reused) = match shared.find_map(&place, another_stream) {
        Some(app) => (app, true),
        None => (Box::pin(open(exchange)).await?, false),
    };
    exchange.direct = true;
    exchange.connected(UpstreamSocket::NONE, false);
    let attempt = async {
        ask(session, exchange, &mut app, body).await?;
        // Only now are the app's settings known, and with them how many streams it takes.
        if !reused {
            shared.put(place, app.conn.clone());
        }
        answer(lanes, session, exchange, &mut app).await
    };
    attempt.await.map_err(|error| Failure::Broken { error, reused })
}

/// The body of an HTTP/2 request that has ended. What is read stays in the session, for either lane to send.
fn arrived_body(session: &mut ServerSession) -> Option<Bytes> {
    let ServerSession::H2(client) = session else { return None };
    let request = client.req_header();
    if request.headers.contains_key(EXPECT) || !request.raw_path().starts_with(b"/") {
        return None;
    }
    client.enable_retry_buffering();
    while !client.is_body_done() {
        client.read_body_bytes().now_or_never()?.ok()??;
    }
    Some(client.get_retry_buffer().unwrap_or_default())
}

/// A connection that the app is closing gives none.
fn another_stream(connection: &ConnectionRef) -> Option<Http2Session> {
    connection.can_accept_streams(1).then(|| connection.spawn_stream().now_or_never()?.ok()?)?
}

async fn open(exchange: &Exchange) -> Result<Http2Session, Failure> {
    let socket = connect(exchange).await?;
    socket.close_when_unheard();
    let mut settings = H2HandshakeSettings::new();
    settings.max_streams = STREAMS as usize;
    settings.stream_window_size = Some(H2_WINDOW);
    // With room for every stream's window, a slow client cannot block the others.
    settings.connection_window_size = Some(2 * STREAMS * H2_WINDOW);
    let opening = async { handshake(socket, settings).await?.spawn_stream().await?.ok_or_else(invalid) };
    opening.await.map_err(|error| Failure::Broken { error: error.into_up(), reused: false })
}

/// Sends the request, and waits for the head of its response.
async fn ask(
    session: &mut ServerSession,
    exchange: &mut Exchange,
    app: &mut Http2Session,
    body: Bytes,
) -> Result<()> {
    let mut request = Box::new(headers::copy_with_room(session.req_header())?);
    exchange.edit_request(session.req_header(), &mut request, !body.is_empty())?;
    move_host_into_uri(&mut request)?;
    app.write_request_header(request, body.is_empty()).map_err(Error::into_up)?;
    if let Some(mut writer) = app.take_request_body_writer().filter(|_| !body.is_empty()) {
        exchange.pass_input(Some(&body), true)?;
        // This does not wait for the app to read it, and a failure shows in the response.
        writer.send_data(body, true).ok();
    }
    from_app(session, app.read_response_header()).await
}

async fn answer(
    lanes: &Lanes,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    app: &mut Http2Session,
) -> Result<()> {
    let mut head = Box::new(app.response_header().ok_or_else(invalid)?.clone());
    let mut ended = app.check_response_end_or_error().unwrap_or(false);
    exchange.edit_response(&lanes.shared, session, &mut head)?;
    write_head(session, head, ended).await?;
    while !ended {
        let mut part = from_app(session, app.read_response_body()).await?;
        if part.is_none() {
            if let Some(trailers) = from_app(session, app.read_trailers()).await? {
                session.write_response_trailers(trailers).await.map_err(Error::into_down)?;
            }
            break;
        }
        ended = app.check_response_end_or_error().map_err(Error::into_up)?;
        exchange.pass_output(&mut part, ended);
        session.write_response_body(part.unwrap_or_default(), ended).await.map_err(Error::into_down)?;
    }
    session.finish_body().await.map_err(Error::into_down)
}

/// A timeout cannot cut a connection that others share. It ends the wait, and dropping the stream resets it.
async fn from_app<T>(session: &mut ServerSession, read: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        () = watchdog::time_is_up() => Err(Error::new_up(ErrorType::ReadTimedout)),
        read = watching(session, read) => read,
    }
}

/// A rule sets the host as a header, and HTTP/2 has it in the URI.
fn move_host_into_uri(request: &mut RequestHeader) -> Result<()> {
    let Some(host) = request.remove_header(&HOST) else { return Ok(()) };
    let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
    let uri = Uri::builder().scheme(Scheme::HTTP).authority(host.as_bytes()).path_and_query(target).build();
    request.set_uri(uri.or_err(ErrorType::InvalidHTTPHeader, "in the host")?);
    Ok(())
}
