//! From a request's head to a slot: the rule, its plugins, and the wait.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::future::OptionFuture;
use pingora_http::RequestHeader;
use pingora_proxy::Session;
use tidegate_activator::{Denial, Permit, Transfer};
use tidegate_plugin::Refusal;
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
    route(shared, listener, session, exchange, None).await
}

/// Trades the slot of an instance that could not be reached for another.
pub(super) async fn readmit(
    shared: &Shared,
    listener: Listener,
    session: &mut Session,
    exchange: &mut Exchange,
) -> Result<(), Halt> {
    let permit = exchange.permit.take().ok_or(Refusal::NO_BACKEND)?;
    match wait(session, exchange, permit.exchange()).await? {
        None => Ok(()),
        moved => route(shared, listener, session, exchange, moved).await,
    }
}

/// Follows the table for as long as updates move the request on.
async fn route(
    shared: &Shared,
    listener: Listener,
    session: &mut Session,
    exchange: &mut Exchange,
    mut moved: Option<Transfer>,
) -> Result<(), Halt> {
    loop {
        let rule = find_rule(shared, listener, session.req_header())?;
        if exchange.has_tried(&rule) {
            return Err(Refusal::NO_BACKEND.into());
        }
        let gate = exchange.route(rule, session.req_header())?;
        let passive = exchange.context.passive;
        moved = wait(session, exchange, gate.admit(moved, passive)).await?;
        if moved.is_none() {
            return Ok(());
        }
    }
}

fn find_rule(shared: &Shared, listener: Listener, request: &RequestHeader) -> Result<Arc<Rule>, Refusal> {
    let host = table::authority(request).and_then(table::host_name).ok_or(Refusal::BAD_REQUEST)?;
    shared.table.load().find(listener, &host, request).cloned().ok_or(Refusal::NO_ROUTE)
}

/// Gives the exchange its permit, unless the request has to move.
async fn wait(
    session: &mut Session,
    exchange: &mut Exchange,
    admission: impl Future<Output = Result<Permit, Denial>>,
) -> Result<Option<Transfer>, Halt> {
    let mut admission = pin!(admission);
    let verdict = match futures::poll!(&mut admission) {
        Poll::Ready(verdict) => verdict,
        Poll::Pending => {
            exchange.held = true;
            tokio::select! {
                biased;
                () = client_leaves(session) => return Err(Halt::ClientLeft),
                verdict = admission => verdict,
                Some(page) = OptionFuture::from(exchange.waiting_page()) => return Err(page.into()),
            }
        }
    };
    match verdict {
        Ok(permit) => exchange.permit = Some(permit),
        Err(Denial::Refused(refusal)) => return Err(refusal.into()),
        Err(Denial::Moved(transfer)) => return Ok(Some(transfer)),
    }
    Ok(None)
}
