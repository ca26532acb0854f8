//! Notices that a client has left while its request waits. Pingora does not watch the client meanwhile, and would
//! forward the abandoned request.

use std::future::pending;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::pin::pin;
use std::task::Poll;

use pingora_core::protocols::http::ServerSession;
use pingora_core::{Error, ErrorType, Result};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Awaits `event`, or drops it and fails if the client leaves first. It reads nothing from the client.
pub(crate) async fn until_disconnect<T>(
    session: &mut ServerSession,
    event: impl Future<Output = T>,
) -> Result<T> {
    let mut event = pin!(event);
    // Watching costs a file descriptor, and most requests never wait.
    if let Poll::Ready(output) = futures::poll!(&mut event) {
        return Ok(output);
    }
    tokio::select! {
        biased;
        () = disconnected(session) => Err(Error::new_down(ErrorType::ConnectionClosed)),
        output = event => Ok(output),
    }
}

async fn disconnected(session: &mut ServerSession) {
    if let Some(reset) = session.watch_h2_stream_close() {
        reset.await.ok();
        return;
    }
    // Pingora's own way to watch an HTTP/1 client reads from it, which would lose part of an unread body.
    if let Some(socket) = duplicate_socket(session) {
        while let Ok(mut readiness) = socket.readable().await {
            if readiness.ready().is_read_closed() {
                return;
            }
            readiness.clear_ready();
        }
    }
    pending().await
}

/// A second descriptor, because Tokio cannot register the same one twice.
#[expect(unsafe_code, reason = "Pingora gives its socket only as a raw descriptor")]
fn duplicate_socket(session: &ServerSession) -> Option<AsyncFd<OwnedFd>> {
    let descriptor = session.stream().map(|stream| stream.id()).filter(|&descriptor| descriptor >= 0)?;
    // SAFETY: a stream's id is its descriptor, which the borrowed session keeps open until this function returns.
    let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
    let duplicate = socket.try_clone_to_owned().ok()?;
    // SAFETY: the `AsyncFd` owns the duplicate, so nothing else can close or replace it.
    unsafe { AsyncFd::register_with_interest(duplicate, Interest::READABLE) }.ok()
}
