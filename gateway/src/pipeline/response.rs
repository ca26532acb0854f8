//! Makes the app's response into what the client gets.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT, STRICT_TRANSPORT_SECURITY, UPGRADE};
use http::{Response, StatusCode, Version};
use pingora_http::ResponseHeader;
use tidegate_plugin::{Outcome, Refusal, chain, is_grpc};

use super::abort::{Abort, Failure};
use super::exchange::{Exchange, ResponseState};
use crate::http::codec::{BodyLength, has_token, may_have_body};
use crate::http::websocket::FrameTracker;
use crate::http::{Frame, hop_by_hop};

/// Answers `Expect: 100-continue`. The app is not asked, since many never answer and the client would wait for ever.
pub(super) fn send_continue(exchange: &mut Exchange) -> Result<(), Abort> {
    let expects_continue = has_token(&exchange.request.headers, &EXPECT, "100-continue");
    if expects_continue && exchange.body_length != BodyLength::Empty {
        let (mut head, ()) = Response::new(()).into_parts();
        head.status = StatusCode::CONTINUE;
        exchange.client.send_interim(head.into()).map_err(|_| Abort::ClientLeft)?;
    }
    Ok(())
}

pub(super) fn send_interim(exchange: &mut Exchange, mut head: ResponseHeader) -> Result<(), Failure> {
    hop_by_hop::remove_from_response(&mut head, exchange.request.version);
    exchange.client.send_interim(head).map_err(|_| Failure::CLIENT_LEFT)
}

/// Passes the final head on. It returns the length of the body that the client is to get.
pub(super) fn send_head(
    exchange: &mut Exchange,
    mut head: ResponseHeader,
    app_length: BodyLength,
) -> Result<BodyLength, Failure> {
    // An HTTP/2 client that has asked for a tunnel would take any 2xx for its start.
    let is_extended_connect =
        exchange.request.version == Version::HTTP_2 && exchange.request.headers.contains_key(UPGRADE);
    if is_extended_connect && head.status.is_success() {
        return Err(Failure::invalid_response("the app did not switch protocols"));
    }
    let (status, can_have_body) = (head.status, may_have_body(&exchange.request.method, head.status));
    hop_by_hop::remove_from_response(&mut head, exchange.request.version);
    edit_final_head(exchange, &mut head)?;

    let settings = exchange.pipeline.config.settings.load();
    let gateway_wide = if exchange.is_subrequest { &[][..] } else { &settings.plugins };
    let plugins = exchange.rules.plugins().chain(gateway_wide);
    let mut filters = chain::response_body(plugins, &exchange.request, &mut head, &mut exchange.state)?;
    let is_grpc = is_grpc(&head.headers);
    let length = match app_length {
        _ if !can_have_body || !may_have_body(&exchange.request.method, head.status) => BodyLength::Empty,
        // The call's status is in this head, and gRPC clients look for it only in the frame that ends the stream.
        BodyLength::Empty if is_grpc => {
            filters.filter(Bytes::new(), true)?;
            BodyLength::Empty
        }
        _ if filters.changes_length() => BodyLength::Unknown,
        // A filter is owed its last call, even for an empty body.
        BodyLength::Empty if !filters.is_empty() => BodyLength::Fixed(0),
        length => length,
    };

    exchange.set_status(status);
    exchange.response = Some(ResponseState {
        filters,
        has_length: app_length != BodyLength::Unknown,
        is_grpc,
        websocket: None,
        is_complete: length == BodyLength::Empty,
    });
    exchange.client.send_head(head, length).map_err(|_| Failure::CLIENT_LEFT)?;
    Ok(length)
}

/// Passes the app's 101 on. It returns whether the new protocol is WebSocket.
pub(super) fn start_tunnel(exchange: &mut Exchange, mut head: ResponseHeader) -> Result<bool, Failure> {
    let (status, is_websocket) = (head.status, has_token(&head.headers, &UPGRADE, "websocket"));
    edit_final_head(exchange, &mut head)?;
    head.remove_header(&CONTENT_LENGTH);
    exchange.set_status(status);
    exchange.response = Some(ResponseState {
        websocket: is_websocket.then(FrameTracker::default),
        ..ResponseState::default()
    });
    exchange.client.start_tunnel(head).map_err(|_| Failure::CLIENT_LEFT)?;
    Ok(is_websocket)
}

/// The edits that every final response gets, be it the app's or the gateway's.
pub(super) fn edit_final_head(exchange: &Exchange, head: &mut ResponseHeader) -> Result<(), Refusal> {
    if exchange.state.context.origin.secure
        && let Some(hsts) = &exchange.pipeline.config.settings.load().hsts
        && !head.headers.contains_key(STRICT_TRANSPORT_SECURITY)
    {
        head.insert_header(STRICT_TRANSPORT_SECURITY, hsts).map_err(|_| Refusal::UPSTREAM_ERROR)?;
    }
    chain::respond(exchange.rules.plugins(), head, &exchange.state)?;
    // HTTP/2 clients take a length on a 204 for a protocol error, and a plugin may have left one there.
    if head.status == StatusCode::NO_CONTENT {
        head.remove_header(&CONTENT_LENGTH);
    }
    Ok(())
}

/// Takes a frame from the app, and returns what the client gets for it.
pub(super) fn pass_frame(
    response: &mut Option<ResponseState>,
    outcome: &mut Outcome,
    mut frame: Frame,
) -> Result<Frame, Refusal> {
    if let Some(response) = response {
        frame.data = response.filters.filter(frame.data, frame.is_last)?;
        if let Some(websocket) = &mut response.websocket {
            websocket.observe(&frame.data);
        }
        response.is_complete = frame.is_last;
    }
    outcome.bytes_sent += frame.data.len() as u64;
    Ok(frame)
}
