//! An HTTP/1 connection: one request after another.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::FusedFuture;
use http::{Method, StatusCode};
use tokio::time::{Instant, timeout};

use super::close::close;
use super::handshake::HANDSHAKE_TIMEOUT;
use super::state::{FIRST_REQUEST_GRACE, WorkerState};
use crate::http::{HeadError, Http1Client, Peer, Socket, Timer};
use crate::pipeline::{ConnectionInfo, Request};

/// How long a client has to take the bare status with which its bytes are rejected.
const REJECT_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a connection yields no further request.
enum End {
    /// The client has closed it, or it has timed out or been drained.
    Quiet,
    Rejected(StatusCode),
}

pub(super) async fn serve(
    worker: &WorkerState,
    socket: Socket,
    info: &ConnectionInfo,
    idle_timeout: Duration,
) {
    let mut client = Http1Client::new(socket, &worker.listeners.keeps_alive);
    let mut timer = Timer::default();
    let mut draining = pin!(worker.draining.cancelled().fuse());
    let mut drain_grace = FIRST_REQUEST_GRACE;

    let may_send_more = loop {
        match next_request(&mut client, &mut timer, idle_timeout, draining.as_mut(), drain_grace).await {
            // Boxed, so that an idle connection does not hold the memory of a request.
            Ok(request) => Box::pin(worker.pipeline.serve(request, &mut client, info, &mut timer)).await,
            Err(End::Quiet) => break false,
            Err(End::Rejected(status)) => {
                Box::pin(reject(&mut client, status)).await;
                break true;
            }
        }
        if !client.is_reusable() {
            break client.may_send_more();
        }
        drain_grace = Duration::ZERO;
    };
    Box::pin(close(client.into_socket(), may_send_more, || worker.draining.is_cancelled())).await;
}

/// Once `draining` has completed, the connection may stay idle for only `drain_grace`.
fn next_request(
    client: &mut Http1Client<'_>,
    timer: &mut Timer,
    idle_timeout: Duration,
    mut draining: Pin<&mut impl FusedFuture>,
    drain_grace: Duration,
) -> impl Future<Output = Result<Request, End>> {
    let (mut idle_deadline, mut head_deadline) = (None, None);
    poll_fn(move |cx| {
        match client.poll_request(cx) {
            Poll::Ready(Ok(request)) if request.head.method() == Method::CONNECT => {
                return Poll::Ready(Err(End::Rejected(StatusCode::METHOD_NOT_ALLOWED)));
            }
            Poll::Ready(Ok(request)) => {
                let body = request.body.length();
                return Poll::Ready(Ok(Request { head: request.head, head_bytes: request.length, body }));
            }
            Poll::Ready(Err(HeadError::Malformed(error))) => {
                return Poll::Ready(Err(End::Rejected(error.status)));
            }
            Poll::Ready(Err(_)) => return Poll::Ready(Err(End::Quiet)),
            Poll::Pending => {}
        }
        let deadline = if client.has_partial_request() {
            *head_deadline.get_or_insert_with(|| Instant::now() + HANDSHAKE_TIMEOUT)
        } else {
            let deadline = idle_deadline.get_or_insert_with(|| Instant::now() + idle_timeout);
            if draining.is_terminated() || draining.as_mut().poll(cx).is_ready() {
                *deadline = (Instant::now() + drain_grace).min(*deadline);
            }
            *deadline
        };
        timer.poll_until(cx, deadline).map(|()| Err(End::Quiet))
    })
}

async fn reject(client: &mut Http1Client<'_>, status: StatusCode) {
    if client.reject(status).is_ok() {
        timeout(REJECT_WRITE_TIMEOUT, poll_fn(|cx| client.poll_flush(cx))).await.ok();
    }
}
