//! Makes the app's response into what the client gets.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, StatusCode, Version};
use pingora_http::ResponseHeader;
use tidegate_plugin::chain::BodyFilters;
use tidegate_plugin::{AdmissionPermit, Origin, Outcome, Refusal, chain};

use super::abort::{Abort, Failure};
use super::exchange::{Exchange, ResponseState};
use crate::http::codec::{BodyLength, Headers, ReceivedResponse, ResponseHead, has_token, may_have_body};
use crate::http::websocket::FrameTracker;
use crate::http::{Frame, hop_by_hop};
use crate::router::Settings;

const HSTS: &str = "strict-transport-security";

/// Answers `Expect: 100-continue`. The app is not asked, since many never answer and the client would wait for ever.
pub(super) fn send_continue(exchange: &mut Exchange) -> Result<(), Abort> {
    if exchange.body_length != BodyLength::Empty && has_token(&*exchange.request, "expect", "100-continue") {
        exchange
            .client
            .send_interim(ResponseHead::new(StatusCode::CONTINUE))
            .map_err(|_| Abort::ClientLeft)?;
    }
    Ok(())
}

pub(super) fn send_interim(exchange: &mut Exchange, mut head: ResponseHead) -> Result<(), Failure> {
    hop_by_hop::remove_from_response(&mut head.fields, exchange.request.version());
    exchange.client.send_interim(head).map_err(|_| Failure::CLIENT_LEFT)
}

/// Passes the final head on. It returns the length of the body that the client is to get.
pub(super) fn send_head(
    exchange: &mut Exchange,
    response: ReceivedResponse,
    app_length: BodyLength,
) -> Result<BodyLength, Failure> {
    let (status, settings) = (response.status(), exchange.pipeline.config.settings.load());
    // An HTTP/2 client that has asked for a tunnel would take any 2xx for its start.
    let is_extended_connect =
        exchange.request.version() == Version::HTTP_2 && exchange.request.has("upgrade");
    if is_extended_connect && status.is_success() {
        return Err(Failure::invalid_response("the app did not switch protocols"));
    }
    exchange.renew_session();
    let (mut header, mut filters) = (None, BodyFilters::default());
    let mut head = response.head();
    hop_by_hop::remove_from_response(&mut head.fields, exchange.request.version());

    let gateway_wide = if exchange.is_subrequest { &[][..] } else { &settings.plugins };
    if gateway_wide.is_empty()
        && exchange.state.context.reply_headers.is_empty()
        && let Some(fixed_edits) = exchange.rules.fixed_edits(|rule| &rule.response_edits)
    {
        if let Some(hsts) = missing_hsts(&settings, &exchange.state.context.origin, &head.fields) {
            head.fields.append(HSTS, hsts.as_bytes());
        }
        for edits in fixed_edits {
            edits.apply(&mut head.fields);
        }
    } else {
        let header = header.insert(head.to_pingora().map_err(|_| Refusal::UPSTREAM_ERROR)?);
        edit_final_head(exchange, header)?;
        let plugins = exchange.rules.plugins().chain(gateway_wide);
        filters = chain::response_body(plugins, exchange.request.header(), header, &mut exchange.state)?;
        head = ResponseHead::from(&*header);
    }

    let is_grpc =
        head.fields.first_of("content-type").is_some_and(|kind| kind.starts_with(b"application/grpc"));
    let method = exchange.request.method();
    let length = match app_length {
        _ if !may_have_body(method, status) || !may_have_body(method, head.status) => BodyLength::Empty,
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

    if is_grpc && status == StatusCode::OK {
        count_grpc_status(&exchange.permit, &head.fields);
    }
    let sent = exchange.client.send_head(head, length);
    exchange.set_status(status);
    exchange.response = Some(ResponseState {
        filters,
        has_length: app_length != BodyLength::Unknown,
        is_grpc,
        websocket: None,
        is_complete: length == BodyLength::Empty,
    });
    sent.map(|()| length).map_err(|_| Failure::CLIENT_LEFT)
}

/// Counts a gRPC call towards the app's error rate if its status is one that stands for a 5xx: `UNKNOWN`,
/// `DEADLINE_EXCEEDED`, `UNIMPLEMENTED`, `INTERNAL`, `UNAVAILABLE` or `DATA_LOSS`.
pub(super) fn count_grpc_status(permit: &Option<Box<dyn AdmissionPermit>>, headers: &impl Headers) {
    if let Some(permit) = permit
        && matches!(headers.first_of("grpc-status"), Some(b"2" | b"4" | b"12" | b"13" | b"14" | b"15"))
    {
        permit.on_late_error();
    }
}

/// Passes the app's 101 on. It returns whether the new protocol is WebSocket.
pub(super) fn start_tunnel(exchange: &mut Exchange, response: ReceivedResponse) -> Result<bool, Failure> {
    let mut header = response.head().to_pingora().map_err(|_| Refusal::UPSTREAM_ERROR)?;
    let is_websocket = has_token(&header.headers, "upgrade", "websocket");
    exchange.renew_session();
    edit_final_head(exchange, &mut header)?;
    header.remove_header(&CONTENT_LENGTH);
    exchange.set_status(response.status());
    exchange.response = Some(ResponseState {
        websocket: is_websocket.then(FrameTracker::default),
        ..ResponseState::default()
    });
    exchange.client.start_tunnel((&header).into()).map_err(|_| Failure::CLIENT_LEFT)?;
    Ok(is_websocket)
}

/// The edits that a final response gets through the plugins' hooks, be it the app's or the gateway's.
pub(super) fn edit_final_head(exchange: &Exchange, head: &mut ResponseHeader) -> Result<(), Refusal> {
    let settings = exchange.pipeline.config.settings.load();
    if let Some(hsts) = missing_hsts(&settings, &exchange.state.context.origin, &head.headers) {
        head.insert_header(HSTS, hsts).map_err(|_| Refusal::UPSTREAM_ERROR)?;
    }
    chain::respond(exchange.rules.plugins(), head, &exchange.state)?;
    // HTTP/2 clients take a length on a 204 for a protocol error, and a plugin may have left one there.
    if head.status == StatusCode::NO_CONTENT {
        head.remove_header(&CONTENT_LENGTH);
    }
    Ok(())
}

fn missing_hsts<'s>(
    settings: &'s Settings,
    origin: &Origin,
    headers: &impl Headers,
) -> Option<&'s HeaderValue> {
    settings.hsts.as_ref().filter(|_| origin.secure && !headers.has(HSTS))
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
