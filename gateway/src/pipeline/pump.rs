//! Moves a request's body up to the app and its response down to the client.
//!
//! Neither direction ever waits for the other. An app that answers while it reads would otherwise deadlock with the
//! gateway, each blocked on a write that the other does not read.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::StatusCode;
use tidegate_plugin::Refusal;

use super::abort::Failure;
use super::exchange::Exchange;
use super::pipe::{Pipe, PipeError};
use super::request_body::RequestBody;
use super::response;
use super::timeouts::Deadlines;
use crate::http::Frame;
use crate::http::codec::{BodyLength, ReceivedResponse};
use crate::upstream::Upstream;

/// Interim responses have no flow control in HTTP/2, so any beyond this many are dropped.
const MAX_INTERIM_RESPONSES: u32 = 100;

/// One attempt, from when the request's head is queued.
pub(super) struct Pump<'p, 'e> {
    pub(super) exchange: &'p mut Exchange<'e>,
    pub(super) upstream: &'p mut Upstream,
    pub(super) body: &'p mut RequestBody,
    deadlines: Deadlines,
    upload: Pipe,
    download: Pipe,
}

/// What one poll of the download has achieved.
enum Step<T> {
    Moved,
    Done(T),
}

impl<'p, 'e> Pump<'p, 'e> {
    pub(super) fn start(
        exchange: &'p mut Exchange<'e>,
        upstream: &'p mut Upstream,
        body: &'p mut RequestBody,
        mut deadlines: Deadlines,
    ) -> Result<Self, Failure> {
        let mut upload = Pipe::Open;
        if exchange.body_length == BodyLength::Empty {
            // The filters are told of the end, as a mirror needs to be. No body is sent.
            body.pass(Frame::last(Default::default()))?;
            deadlines.on_input(true);
            upload = Pipe::Flushing;
        } else if let Some(frame) = body.replay()? {
            upstream.peer().send_frame(frame).map_err(|error| Failure::Upstream(error.into()))?;
        }
        // The download is opened when the response's head has come.
        Ok(Self { exchange, upstream, body, deadlines, upload, download: Pipe::Closed })
    }

    /// Waits for the app's final head or its 101, and passes interim responses on meanwhile.
    pub(super) async fn response_head(&mut self) -> Result<(ReceivedResponse, BodyLength), Failure> {
        let mut interim_responses = 0;
        self.run(|pump, cx| {
            ready!(pump.exchange.client.poll_flush(cx)).map_err(|_| Failure::CLIENT_LEFT)?;
            let (head, length) = ready!(pump.upstream.poll_head(cx))?;
            if !head.status().is_informational() || head.status() == StatusCode::SWITCHING_PROTOCOLS {
                // On a WebSocket, only the app's first frame counts as the start of its response.
                pump.deadlines.on_output(!head.status().is_informational());
                return Poll::Ready(Ok(Step::Done((head, length))));
            }
            if interim_responses < MAX_INTERIM_RESPONSES {
                interim_responses += 1;
                response::send_interim(pump.exchange, head.head())?;
            }
            Poll::Ready(Ok(Step::Moved))
        })
        .await
    }

    /// Returns when the client has been sent the whole response, whose head is queued.
    pub(super) async fn relay_response(&mut self, length: BodyLength) -> Result<(), Failure> {
        self.download = if length == BodyLength::Empty { Pipe::Flushing } else { Pipe::Open };
        self.run(Self::poll_download).await
    }

    /// Returns when the app has closed its half of the tunnel.
    pub(super) async fn relay_tunnel(&mut self, half_closed_timeout: Duration) -> Result<(), Failure> {
        self.upstream.start_tunnel();
        self.body.start_tunnel();
        self.upload = Pipe::Open;
        self.download = Pipe::Open;
        self.run(|pump, cx| {
            if pump.upload == Pipe::Closed {
                pump.deadlines.limit_half_closed(half_closed_timeout);
            }
            pump.poll_download(cx)
        })
        .await
    }

    /// Returns when the app has been sent the whole request, or takes no more of it.
    pub(super) async fn finish_upload(&mut self) -> Result<(), Failure> {
        self.run(
            |pump, _| {
                if pump.upload == Pipe::Closed { Poll::Ready(Ok(Step::Done(()))) } else { Poll::Pending }
            },
        )
        .await
    }

    /// The same once the response is complete. It gives up if the upload stands still for `silence`, and reports no
    /// failure, since the client already has its answer.
    pub(super) async fn finish_upload_within(&mut self, silence: Duration) {
        if self.upload != Pipe::Closed {
            self.deadlines.limit_half_closed(silence);
            self.finish_upload().await.ok();
        }
    }

    /// Polls the upload and `download` in turn until that is done, the client leaves, or a deadline passes.
    fn run<T>(
        &mut self,
        mut download: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<Result<Step<T>, Failure>>,
    ) -> impl Future<Output = Result<T, Failure>> {
        poll_fn(move |cx| {
            loop {
                let upload = self.poll_upload(cx)?;
                match download(self, cx)? {
                    Poll::Ready(Step::Done(output)) => return Poll::Ready(Ok(output)),
                    Poll::Pending if upload.is_pending() => return self.poll_interruption(cx).map(Err),
                    Poll::Ready(Step::Moved) | Poll::Pending => {}
                }
            }
        })
    }

    fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let edit = |frame: Frame| {
            self.deadlines.on_input(frame.is_last);
            self.body.pass(frame)
        };
        Poll::Ready(
            match ready!(self.upload.poll_step(cx, self.exchange.client, self.upstream.peer(), edit)) {
                Ok(()) => Ok(()),
                // An app that refuses an upload may close without reading it. Its response is still to be read.
                Err(PipeError::Write) => {
                    self.upload = Pipe::Closed;
                    self.deadlines.on_input(true);
                    Ok(())
                }
                Err(PipeError::Read(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    Err(Refusal::BAD_REQUEST.into())
                }
                Err(PipeError::Read(_)) => Err(Failure::CLIENT_LEFT),
                Err(PipeError::Refused(refusal)) => Err((*refusal).into()),
                Err(PipeError::Length(error)) => Err(Failure::Upstream(error.into())),
            },
        )
    }

    fn poll_download(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step<()>, Failure>> {
        let Exchange { client, response, outcome, permit, .. } = self.exchange;
        let edit = |frame: Frame| {
            self.deadlines.on_output(true);
            if let Some(trailers) = frame.trailers.as_deref()
                && outcome.status == Some(StatusCode::OK)
            {
                response::count_grpc_status(permit, trailers);
            }
            response::pass_frame(response, outcome, frame)
        };
        Poll::Ready(match ready!(self.download.poll_step(cx, self.upstream.peer(), *client, edit)) {
            Ok(()) if self.download == Pipe::Closed => Ok(Step::Done(())),
            Ok(()) => Ok(Step::Moved),
            Err(PipeError::Write) => Err(Failure::CLIENT_LEFT),
            Err(PipeError::Read(error) | PipeError::Length(error)) => Err(Failure::Upstream(error.into())),
            Err(PipeError::Refused(refusal)) => Err((*refusal).into()),
        })
    }

    /// Ready when the attempt must end although both directions are blocked.
    fn poll_interruption(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        if self.exchange.client.poll_disconnect(cx).is_ready() {
            return Poll::Ready(Failure::CLIENT_LEFT);
        }
        if self.exchange.poll_drain_timeout(cx).is_ready() {
            return Poll::Ready(Refusal::DRAIN_TIMEOUT.into());
        }
        self.deadlines.poll_expiry(cx, self.exchange.timer).map(Failure::Abort)
    }
}
