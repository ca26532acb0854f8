//! From a request's head to a slot: the rule, its plugins, and the wait.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use pingora_http::RequestHeader;
use pingora_proxy::Session;
use tidegate_activator::Permit;
use tidegate_plugin::{Admission, Refusal};
use tidegate_proto::Listener;

use super::exchange::Exchange;
use crate::server::client_leaves;
use crate::shared::Shared;
use crate::table::{self, Rule};

/// A held request keeps its head in memory. HTTP/2 has the same limit from Pingora.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The ports open just before the first table comes, and a request in between should not fail.
const FIRST_TABLE: Duration = Duration::from_secs(3);

/// Why a request goes no further.
pub(super) enum Halt {
    Refused(Refusal),
    ClientLeft,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// On success, the exchange has its rule and its permit.
pub(super) async fn admit(
    shared: &Shared,
    listener: Listener,
    session: &mut Session,
    exchange: &mut Exchange,
) -> Result<(), Halt> {
    if session.as_http1().is_some_and(|h1| h1.get_headers_raw_bytes().len() > MAX_HEAD_BYTES) {
        return Err(Refusal::HEADERS_TOO_LARGE.into());
    }
    if !shared.is_ready() {
        Box::pin(tokio::time::timeout(FIRST_TABLE, shared.ready())).await.map_err(|_| Refusal::NOT_READY)?;
    }
    let mut rule = find_rule(shared, listener, session.req_header())?;
    loop {
        exchange.route(rule.clone(), session.req_header())?;
        let backend = exchange.context.target.and_then(|target| rule.backends.get(target));
        let gate = &backend.ok_or(Refusal::NO_BACKEND)?.gate;
        match wait(session, exchange, gate.admit()).await {
            // The pool is gone, but the update that removed it may have moved the route as well.
            Err(Halt::Refused(refusal)) if refusal == Refusal::NO_BACKEND => {
                let current = find_rule(shared, listener, session.req_header())?;
                if Arc::ptr_eq(&rule, &current) {
                    return Err(refusal.into());
                }
                rule = current;
            }
            outcome => return outcome,
        }
    }
}

/// Trades the slot of an instance that could not be reached for another.
pub(super) async fn readmit(session: &mut Session, exchange: &mut Exchange) -> Result<(), Halt> {
    let permit = exchange.permit.take().ok_or(Refusal::NO_BACKEND)?;
    wait(session, exchange, permit.exchange()).await
}

fn find_rule(shared: &Shared, listener: Listener, request: &RequestHeader) -> Result<Arc<Rule>, Refusal> {
    let host = table::authority(request).and_then(table::host_name).ok_or(Refusal::BAD_REQUEST)?;
    shared.table.load().find(listener, &host, request).cloned().ok_or(Refusal::NO_ROUTE)
}

async fn wait(
    session: &mut Session,
    exchange: &mut Exchange,
    admission: impl Future<Output = Result<Permit, Refusal>>,
) -> Result<(), Halt> {
    let mut admission = pin!(admission);
    let verdict = match futures::poll!(&mut admission) {
        Poll::Ready(verdict) => verdict,
        Poll::Pending => {
            exchange.held = true;
            tokio::select! {
                biased;
                () = client_leaves(session) => return Err(Halt::ClientLeft),
                verdict = admission => verdict,
            }
        }
    };
    exchange.permit = Some(verdict?);
    Ok(())
}
