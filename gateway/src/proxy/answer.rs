//! Telling a client of a refusal, before or after its response has begun.

use http::StatusCode;
use http::header::CONTENT_LENGTH;
use pingora_core::protocols::http::HttpTask;
use pingora_error::Result;
use pingora_proxy::Session;
use tidegate_plugin::Refusal;
use tidegate_stop_page::{Answer, grpc_trailers, is_grpc};

use super::exchange::Exchange;
use super::websocket::Frames;
use crate::server::watchdog;
use crate::shared::Shared;

pub(super) async fn refuse(
    shared: &Shared,
    session: &mut Session,
    exchange: &mut Exchange,
    refusal: Refusal,
) -> Result<()> {
    let timed_out = watchdog::timed_out().is_some();
    watchdog::answering();
    if refusal != Refusal::DRAIN_TIMEOUT && refusal.status.is_server_error() && exchange.status.is_none() {
        exchange.answered(refusal.status);
    }
    exchange.permit = None;
    let refusal = exchange.refusal.insert(refusal);

    let Some(head) = session.response_written().filter(|head| is_final(head.status)) else {
        let page = refusal.subject.as_ref().and_then(|subject| shared.page(subject.page.as_ref()?));
        let answer = Answer::new(refusal, session.req_header(), page.as_deref());
        exchange.status = Some(answer.head.status);
        return send(session, answer).await;
    };

    let (grpc, has_length) = (is_grpc(&head.headers), head.headers.contains_key(CONTENT_LENGTH));
    if grpc && session.is_http2() && !has_length {
        session.write_response_trailers(grpc_trailers(refusal)).await
    } else if timed_out && !grpc && !has_length {
        // As in Knative, a stream that runs out of time ends as if the app had ended it.
        let last_frame = exchange.websocket.as_mut().and_then(Frames::close);
        session.write_response_body(last_frame, true).await
    } else {
        // A clean end would pass a part off as the whole.
        session.shutdown().await;
        Ok(())
    }
}

fn is_final(status: StatusCode) -> bool {
    !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS
}

async fn send(session: &mut Session, Answer { head, body }: Answer) -> Result<()> {
    session.set_close_on_response_before_downstream_finish(true);
    let mut tasks = vec![HttpTask::Header(Box::new(head), body.is_empty())];
    if !body.is_empty() {
        tasks.push(HttpTask::Body(Some(body), true));
    }
    session.response_duplex_vec(tasks).await?;
    if !session.is_http2() && !session.is_body_done() {
        // Closing with bytes unread would reset the connection, and the client could lose the answer.
        session.shutdown().await;
        session.drain_request_body().await?;
    }
    Ok(())
}
