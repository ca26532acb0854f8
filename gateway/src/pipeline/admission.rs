//! From a request's head to a slot: the rule, its plugins, and the wait.

use std::sync::Arc;

use futures::future::OptionFuture;
use http::header::{UPGRADE, USER_AGENT};
use pingora_core::protocols::http::ServerSession;
use pingora_http::RequestHeader;
use tidegate_activator::{Denial, Permit, Transfer, Wish};
use tidegate_plugin::{Context, Origin, Refusal, authority};
use tidegate_proto::Caller;
use tokio::time::sleep_until;

use super::connection_auth::Owner;
use super::exchange::{Exchange, RetryReason};
use super::{MAX_HEAD_BYTES, target};
use crate::listener::client_leaves;
use crate::router::live_config::Shared;
use crate::router::plugins;
use crate::router::table::{self, Rule};

/// How many characters of a path or a user agent a sample keeps.
const SAMPLED: usize = 100;

/// Why a request goes no further.
pub(crate) enum Abort {
    Refused(Refusal),
    ClientLeft,
}

impl From<Refusal> for Abort {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// On success, the exchange has its rule and its permit.
pub(crate) async fn admit(
    shared: &Shared,
    session: &mut ServerSession,
    exchange: &mut Exchange,
) -> Result<(), Abort> {
    if session.as_http1().is_some_and(|h1| h1.get_headers_raw_bytes().len() > MAX_HEAD_BYTES) {
        return Err(Refusal::HEADERS_TOO_LARGE.into());
    } else if !shared.is_ready() {
        return Err(Refusal::NOT_READY.into());
    }
    target::normalize(session.req_header_mut())?;
    route(shared, session, exchange, None).await
}

/// Trades the slot of an attempt that has failed for another.
pub(crate) async fn readmit(
    shared: &Shared,
    session: &mut ServerSession,
    exchange: &mut Exchange,
) -> Result<(), Abort> {
    let permit = exchange.permit.take().ok_or(Refusal::NO_BACKEND)?;
    let moved = match exchange.setback.take() {
        Some(RetryReason::Retry(pause)) => {
            drop(permit);
            until_disconnect(session, exchange, tokio::time::sleep(pause)).await?;
            enter(session, exchange, None).await?
        }
        _ => wait(session, exchange, permit.exchange()).await?,
    };
    if moved.is_some() { route(shared, session, exchange, moved).await } else { Ok(()) }
}

/// Follows the table for as long as updates move the request on.
async fn route(
    shared: &Shared,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    mut moved: Option<Transfer>,
) -> Result<(), Abort> {
    loop {
        let rule = find_rule(shared, session.req_header(), exchange)?;
        if exchange.rule.as_ref().is_some_and(|tried| Arc::ptr_eq(tried, &rule)) {
            return Err(Refusal::NO_BACKEND.into());
        }
        exchange.context = Context { origin: exchange.context.origin, ..Context::default() };
        exchange.vouched.clear();
        exchange.rule = Some(rule.clone());
        for plugin in &rule.plugins {
            if let Some(check) = plugins::decide(&**plugin, session.req_header(), &mut exchange.context)? {
                let vouched = Box::pin(until_disconnect(session, exchange, check)).await??;
                exchange.owner = Owner::of_vouched(&vouched).or(exchange.owner);
                exchange.vouched.retain(|(earlier, _)| vouched.iter().all(|(name, _)| name != earlier));
                exchange.vouched.extend(vouched);
            }
        }
        moved = enter(session, exchange, moved).await?;
        if moved.is_none() {
            return Ok(());
        }
    }
}

fn find_rule(
    shared: &Shared,
    request: &RequestHeader,
    exchange: &mut Exchange,
) -> Result<Arc<Rule>, Refusal> {
    let host = authority(request).and_then(table::host_name).ok_or(Refusal::BAD_REQUEST)?;
    let (table, listener) = (shared.table.load(), exchange.listener);
    if let Some(port) = table.port(listener) {
        exchange.context.origin.port = Some(port.public);
        let section = table.section(listener, &host).ok_or(Refusal::NO_ROUTE)?;
        let dialled = exchange.server_name.as_deref().unwrap_or_default();
        if port.tls && table.section(listener, dialled) != Some(section) {
            return Err(Refusal::MISDIRECTED);
        }
    }
    let shared = table.shared_with(listener, exchange.context.origin.secure, &host);
    let listeners = shared.into_iter().chain([listener]);
    let matched = listeners.clone().find_map(|at| table.find(at, &host, request)).ok_or(Refusal::NO_ROUTE)?;
    let (chosen, path) = (matched.choose(), request.uri.path());
    // The app may take the path for one that another rule guards.
    if target::may_be_ambiguous(path) && listeners.clone().any(|at| table.has_access_rules(at, &host)) {
        for reading in target::readings(path)? {
            let other = listeners.clone().find_map(|at| table.find_for_path(at, &host, request, &reading));
            if other.is_some_and(|other| !Arc::ptr_eq(other, matched) && !chosen.is_as_strict_as(other)) {
                return Err(Refusal::BAD_REQUEST);
            }
        }
    }
    Ok(chosen.clone())
}

/// Gets the exchange a permit of the pool that its plugins chose, unless the request has to move.
async fn enter(
    session: &mut ServerSession,
    exchange: &mut Exchange,
    moved: Option<Transfer>,
) -> Result<Option<Transfer>, Abort> {
    let Context { passive, affinity, origin, .. } = exchange.context;
    let affinity = affinity.or(exchange.owner.map(Owner::affinity));
    let gate = &exchange.backend().ok_or(Refusal::NO_BACKEND)?.gate;
    let admitted = gate.admit(moved, Wish { passive, affinity }, &|| describe(session.req_header(), &origin));
    match admitted {
        Ok(permit) => exchange.permit = Some(permit),
        Err(admission) => return Box::pin(wait(session, exchange, admission)).await,
    }
    Ok(None)
}

async fn wait(
    session: &mut ServerSession,
    exchange: &mut Exchange,
    admission: impl Future<Output = Result<Permit, Denial>>,
) -> Result<Option<Transfer>, Abort> {
    let mut admission = std::pin::pin!(admission);
    let verdict = match futures::poll!(&mut admission) {
        std::task::Poll::Ready(verdict) => verdict,
        std::task::Poll::Pending => {
            exchange.held = true;
            tokio::select! {
                biased;
                verdict = until_disconnect(session, exchange, admission) => verdict?,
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

/// Waits for as long as the client and the rule's timeout do.
async fn until_disconnect<T>(
    session: &mut ServerSession,
    exchange: &Exchange,
    event: impl Future<Output = T>,
) -> Result<T, Abort> {
    let limit = exchange.rule.as_ref().and_then(|rule| rule.source.forwarding.request_timeout);
    let deadline = limit.and_then(|limit| exchange.arrived.checked_add(limit)).map(sleep_until);
    tokio::select! {
        biased;
        () = client_leaves(session) => Err(Abort::ClientLeft),
        outcome = event => Ok(outcome),
        Some(()) = OptionFuture::from(deadline) => Err(Refusal::ROUTE_TIMEOUT.into()),
    }
}

fn describe(request: &RequestHeader, origin: &Origin) -> Caller {
    let short = |text: &str| text.chars().take(SAMPLED).collect();
    Caller {
        method: short(if request.headers.contains_key(UPGRADE) {
            "WebSocket"
        } else {
            request.method.as_str()
        }),
        path: short(request.uri.path()),
        agent: short(request.headers.get(USER_AGENT).and_then(|it| it.to_str().ok()).unwrap_or_default()),
        client: origin.client.map(|client| client.to_string()).unwrap_or_default(),
    }
}
