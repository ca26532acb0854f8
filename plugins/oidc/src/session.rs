//! A visitor's session, and the refreshing of its tokens.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::Shared;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_jwt::claims::Claims;
use tidegate_plugin::BoxFuture;

/// For how long the result of a refresh is given to requests that still come with the old cookie.
const REFRESH_REUSE: Duration = Duration::from_secs(30);

/// What the cookie holds. Times are in seconds since 1970. Gateways of different releases read it, so fields can only
/// be added.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Session {
    pub claims: Claims,
    /// When the visitor signed in.
    pub started: i64,
    /// When the tokens must be refreshed.
    pub expires: i64,
    /// It tells the provider whose session a logout ends.
    pub id_token: Option<String>,
    pub access_token: Option<String>,
    pub refresh_token: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The provider gave no answer that could be used. A later attempt may work.
    Unavailable,
    /// It refused, or its tokens are not valid.
    Refused,
}

type Refresh = Shared<BoxFuture<Result<Session, Failure>>>;

/// The running and the recent refreshes of one Plugin, each by its old session's refresh token and expiry.
///
/// A page sends many requests at once, and a provider that rotates its refresh tokens takes a second use for theft.
#[derive(Default)]
pub(crate) struct Refreshes(Mutex<HashMap<(String, i64), (Instant, Refresh)>>);

impl Refreshes {
    /// The result of `refresh`, which runs unless another request has started the same one.
    pub fn join(
        &self,
        key: (String, i64),
        refresh: impl Future<Output = Result<Session, Failure>> + Send + 'static,
    ) -> Refresh {
        let mut recent = self.0.lock();
        recent.retain(|_, (started, result)| {
            started.elapsed() < REFRESH_REUSE && !matches!(result.peek(), Some(Err(Failure::Unavailable)))
        });
        let start = || {
            // It goes on if its client leaves, since the provider may already have replaced the old token.
            let task = tokio::spawn(refresh).map(|ended| ended.unwrap_or(Err(Failure::Unavailable)));
            (Instant::now(), task.boxed().shared())
        };
        recent.entry(key).or_insert_with(start).1.clone()
    }
}

pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
