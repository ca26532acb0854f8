//! Decides whether a request is sent again after an attempt has failed.
//!
//! A request must not take effect twice. So it is sent again only if the app cannot have begun on it, or if its method
//! is idempotent. In either case all of its body must still be at hand.

use std::fmt::Display;
use std::time::Duration;

use http::StatusCode;
use tidegate_plugin::Refusal;
use tidegate_proto::Retry;

use super::abort::{Abort, Failure};
use super::admission::RetryReason;
use super::exchange::Exchange;
use super::request_body::RequestBody;
use crate::telemetry::PoolMetrics;
use crate::upstream::{ConnectError, Progress, UpstreamError};

/// How often a request is sent to the same instance again, because of a fault of the connection.
const MAX_RESENDS: u8 = 2;

#[derive(Default)]
pub(super) struct Retries {
    resends: u8,
    /// Those that the rule's retry policy has allowed.
    by_policy: u32,
}

impl Retries {
    /// Whether the rule asks for another attempt in place of a response with this status.
    pub(super) fn covers_status(&self, exchange: &Exchange, body: &RequestBody, status: StatusCode) -> bool {
        self.policy(exchange, body).is_some_and(|policy| policy.statuses.contains(&status.as_u16()))
    }

    /// `Ok` means another attempt: on another slot if there is a reason for one, and otherwise on the same.
    pub(super) fn after_failure(
        &mut self,
        exchange: &mut Exchange,
        body: &RequestBody,
        failure: Failure,
    ) -> Result<Option<RetryReason>, Abort> {
        let is_apps_fault = match &failure {
            Failure::Connect(error) => return on_connect_error(exchange, error).map(Some),
            Failure::Upstream(error) if self.may_resend(exchange, body, error) => {
                self.resends += 1;
                return Ok(None);
            }
            Failure::Upstream(_) | Failure::RetriableStatus => true,
            Failure::Abort(abort) => {
                matches!(abort, Abort::Refuse(refusal) if **refusal == Refusal::BACKEND_TIMEOUT)
            }
        };
        if is_apps_fault && let Some(policy) = self.policy(exchange, body) {
            self.by_policy += 1;
            return Ok(Some(RetryReason::Policy(policy.backoff)));
        }
        match failure {
            Failure::Abort(abort) => return Err(abort),
            Failure::Upstream(error) => log_upstream_error(exchange, &error.cause),
            Failure::Connect(_) | Failure::RetriableStatus => {}
        }
        Err(Refusal::UPSTREAM_ERROR.into())
    }

    fn may_resend(&self, exchange: &Exchange, body: &RequestBody, error: &UpstreamError) -> bool {
        let is_harmless = match error.progress {
            Progress::NotProcessed => true,
            Progress::StaleConnection => exchange.request.method().is_idempotent(),
            Progress::MaybeProcessed => false,
        };
        is_harmless && body.is_replayable() && self.resends < MAX_RESENDS
    }

    /// The rule's retry policy, if it allows this request another attempt.
    fn policy<'e>(&self, exchange: &'e Exchange, body: &RequestBody) -> Option<&'e Retry> {
        let policy = exchange.rules.serving()?.source.forwarding.retry.as_ref()?;
        let is_harmless =
            exchange.request.method().is_idempotent() && body.is_replayable() && exchange.response.is_none();
        (is_harmless && self.by_policy < policy.attempts).then_some(policy)
    }
}

fn on_connect_error(exchange: &mut Exchange, error: &ConnectError) -> Result<RetryReason, Abort> {
    exchange.with_metrics(PoolMetrics::count_connect_failure);
    if let ConnectError::Unreachable(_) = error {
        tracing::debug!(%error, "holding the request again");
        // The time until the next instance counts as held, and not against the app's timeouts.
        exchange.forwarded = None;
        return Ok(RetryReason::Unreachable);
    }
    // The instance did accept the connection, so it stays in service.
    if let Some(permit) = &mut exchange.permit {
        permit.on_connect();
    }
    log_upstream_error(exchange, error);
    Err(Refusal::UPSTREAM_ERROR.into())
}

/// At most once a second, since an app that fails one request often fails thousands.
fn log_upstream_error(exchange: &Exchange, error: &dyn Display) {
    if !exchange.pipeline.upstream_error_log.allows(Duration::from_secs(1)) {
        return;
    }
    exchange.with_metrics(|PoolMetrics { labels, .. }| {
        tracing::warn!(
            namespace = labels.namespace,
            service = labels.service,
            revision = labels.revision,
            address = exchange.permit.as_ref().map(|permit| tracing::field::display(permit.address())),
            // What the app sent can be part of the error, so it is cut short and quoted.
            error = error.to_string().trim().chars().take(300).collect::<String>(),
            "the app failed a request"
        );
    });
}
