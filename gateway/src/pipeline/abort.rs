//! The ways in which a request can end without a whole response from its app.

use std::io;

use tidegate_plugin::chain::LocalReply;
use tidegate_plugin::{Refusal, Reply};

use crate::upstream::{ConnectError, UpstreamError};

/// Why a request goes no further.
#[derive(Debug)]
pub(super) enum Abort {
    Refuse(Box<Refusal>),
    /// A plugin has answered it.
    Reply(Box<Reply>),
    ClientLeft,
}

/// Why one attempt at an instance has failed. Another may follow.
#[derive(Debug)]
pub(super) enum Failure {
    Connect(ConnectError),
    Upstream(UpstreamError),
    /// The app's status is one for which the rule asks for a retry.
    RetriableStatus,
    Abort(Abort),
}

impl From<Refusal> for Abort {
    fn from(refusal: Refusal) -> Self {
        Self::Refuse(Box::new(refusal))
    }
}

impl From<LocalReply> for Abort {
    fn from(reply: LocalReply) -> Self {
        match reply {
            LocalReply::Reply(reply) => Self::Reply(Box::new(reply)),
            LocalReply::Refusal(refusal) => refusal.into(),
            _ => Refusal::UPSTREAM_ERROR.into(),
        }
    }
}

impl Failure {
    pub(super) const CLIENT_LEFT: Self = Self::Abort(Abort::ClientLeft);

    pub(super) fn invalid_response(cause: &'static str) -> Self {
        Self::Upstream(io::Error::other(cause).into())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Abort(refusal.into())
    }
}

impl From<UpstreamError> for Failure {
    fn from(error: UpstreamError) -> Self {
        Self::Upstream(error)
    }
}
