//! Moves one body from one peer to the other, a frame at a time.

use std::io;
use std::task::{Context, Poll, ready};

use tidegate_plugin::Refusal;

use crate::http::{Frame, Peer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pipe {
    Open,
    /// The whole message is queued at the receiver.
    Flushing,
    Closed,
}

pub(super) enum PipeError {
    Read(io::Error),
    /// A limit or a plugin has refused the body.
    Refused(Box<Refusal>),
    /// A plugin has changed the length of a body whose length was announced.
    Length(io::Error),
    Write,
}

impl Pipe {
    /// Ready when something has been achieved. Each call moves one frame at most, so that a body which never blocks
    /// cannot starve the one that goes the other way.
    pub(super) fn poll_step(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut dyn Peer,
        to: &mut dyn Peer,
        edit: impl FnOnce(Frame) -> Result<Frame, Refusal>,
    ) -> Poll<Result<(), PipeError>> {
        match self {
            Self::Open => {
                ready!(to.poll_ready(cx)).map_err(|_| PipeError::Write)?;
                let Poll::Ready(frame) = from.poll_frame(cx).map_err(PipeError::Read)? else {
                    // Nothing more is at hand, so what is queued must not wait for it.
                    ready!(to.poll_flush(cx)).map_err(|_| PipeError::Write)?;
                    return Poll::Pending;
                };
                let frame = edit(frame).map_err(|refusal| PipeError::Refused(Box::new(refusal)))?;
                if frame.is_last {
                    *self = Self::Flushing;
                }
                Poll::Ready(to.send_frame(frame).map_err(PipeError::Length))
            }
            Self::Flushing => {
                ready!(to.poll_flush(cx)).map_err(|_| PipeError::Write)?;
                *self = Self::Closed;
                Poll::Ready(Ok(()))
            }
            Self::Closed => Poll::Pending,
        }
    }
}
