//! Telling a client of a refusal, before or after its response has begun.

use http::StatusCode;
use http::header::CONTENT_LENGTH;
use pingora_core::protocols::http::{HttpTask, ServerSession};
use pingora_error::{Error, ErrorSource, ErrorType, Result};
use tidegate_plugin::Refusal;
use tidegate_stop_page::{Answer, grpc_trailers, is_grpc};

use super::exchange::Exchange;
use super::headers::REQUEST_ID;
use crate::listener::watchdog;
use crate::router::live_config::Shared;

/// Answers what is not a request that can be routed, and closes the connection.
pub(crate) async fn reject(mut session: ServerSession, status: StatusCode) {
    watchdog::answering();
    session.respond_error(status.as_u16()).await.ok();
    session.shutdown().await;
    // Closing with bytes unread would reset the connection, and the client could lose the answer.
    if let ServerSession::H1(client) = &mut session {
        while client.idle().await.is_ok_and(|read| read > 0) {}
    }
}

/// Answers a request whose forwarding has failed, unless its client has gone. An HTTP/1 connection then closes.
pub(crate) async fn fail(
    shared: &Shared,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    error: &Error,
) {
    if let Some(refusal) =
        exchange.refusal.take().or_else(watchdog::timed_out).or_else(|| blame(error, exchange))
    {
        session.set_keepalive(None);
        refuse(shared, session, exchange, refusal).await.ok();
    }
}

fn blame(error: &Error, exchange: &Exchange) -> Option<Refusal> {
    if *error.esource() == ErrorSource::Downstream {
        let malformed = matches!(error.etype(), ErrorType::InvalidHTTPHeader | ErrorType::Custom(_));
        return malformed.then_some(Refusal::BAD_REQUEST);
    }
    exchange.log_upstream_error(error);
    Some(Refusal::UPSTREAM_ERROR)
}

pub(crate) async fn refuse(
    shared: &Shared,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    refusal: Refusal,
) -> Result<()> {
    let ends_gently = watchdog::timed_out()
        .is_some_and(|it| ![Refusal::ROUTE_TIMEOUT, Refusal::BACKEND_TIMEOUT].contains(&it));
    watchdog::answering();
    if refusal != Refusal::DRAIN_TIMEOUT && refusal.status.is_server_error() && exchange.status.is_none() {
        exchange.answered(refusal.status);
    }
    exchange.permit = None;
    exchange.refusal = Some(refusal.clone());

    let Some(head) = session.response_written().filter(|head| is_final(head.status)) else {
        let page = refusal.subject.as_ref().and_then(|subject| shared.page(subject.page.as_ref()?));
        let mut answer = Answer::new(&refusal, session.req_header(), page.as_deref());
        answer.head.insert_header(REQUEST_ID, &exchange.id)?;
        exchange.finish_head(shared, session, &mut answer.head)?;
        exchange.status = Some(answer.head.status);
        return send(session, answer).await;
    };

    let (grpc, has_length) = (is_grpc(&head.headers), head.headers.contains_key(CONTENT_LENGTH));
    if grpc && session.is_http2() && !has_length {
        session.write_response_trailers(grpc_trailers(&refusal)).await
    } else if ends_gently && !grpc && !has_length {
        // As in Knative, a stream that runs out of time ends as if the app had ended it.
        session.write_response_body(exchange.last_output().unwrap_or_default(), true).await
    } else {
        // A clean end would pass a part off as the whole.
        session.shutdown().await;
        Ok(())
    }
}

fn is_final(status: StatusCode) -> bool {
    !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS
}

async fn send(session: &mut ServerSession, Answer { head, body }: Answer) -> Result<()> {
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
