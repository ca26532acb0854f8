//! From a request's head to a slot on an instance: the rule, its plugins, and the wait.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::future::OptionFuture;
use tidegate_plugin::{
    AdmissionRequest, Backend, BufferedBody, Context, Held, Plugin, QueuePosition, Refusal, Rejection,
    RequestId, RequestState, chain,
};
use tidegate_stop_page::is_navigation;
use tokio::time::Instant;

use super::abort::Abort;
use super::exchange::{Exchange, Rules};
use super::{buffering, connection_auth, routing, target};
use crate::http::{Client, Timer, hop_by_hop};
use crate::router::{BodyReader, Rule, RuleBackend};

/// Why a request that has had a slot needs another.
pub(super) enum RetryReason {
    /// Its instance could not be reached.
    Unreachable,
    /// Its rule asks for another attempt, after this pause.
    Policy(Duration),
}

/// How a wait for a slot has ended, short of a refusal.
enum Acquired {
    /// The exchange has its permit.
    Permit,
    /// The pool has lost its traffic. The request must be routed again, and keeps this place in the next queue.
    Reroute(QueuePosition),
}

/// On success, the exchange has its rule and its permit.
pub(super) async fn admit(exchange: &mut Exchange<'_>) -> Result<(), Abort> {
    if !exchange.pipeline.config.is_ready() {
        return Err(Refusal::NOT_READY.into());
    }
    if hop_by_hop::nominates_protected_header(&exchange.request) {
        return Err(Refusal::BAD_REQUEST.into());
    }
    exchange.original_uri = exchange.request.edit_target(target::normalize)?.map(Box::new);
    route(exchange, None).await
}

/// The same for a subrequest, whose rule is given.
pub(super) async fn admit_to(
    exchange: &mut Exchange<'_>,
    rule: &Arc<Rule>,
    may_wake: bool,
) -> Result<(), Abort> {
    exchange.rules = Rules::new(rule.choose_branch().clone());
    run_plugins(exchange).await?;
    exchange.state.context.passive |= !may_wake;
    let Err(held) = try_admit(exchange, None)? else { return Ok(()) };
    if !may_wake {
        return Err(Refusal::QUEUE_FULL.into());
    }
    match hold(exchange, held).await? {
        Acquired::Permit => Ok(()),
        Acquired::Reroute(_) => Err(Refusal::NO_BACKEND.into()),
    }
}

/// Trades the slot of an attempt that has failed for another.
pub(super) async fn readmit(exchange: &mut Exchange<'_>, reason: RetryReason) -> Result<(), Abort> {
    let permit = exchange.permit.take().ok_or(Refusal::NO_BACKEND)?;
    let acquired = match reason {
        RetryReason::Unreachable => hold(exchange, permit.on_connect_failure()).await?,
        RetryReason::Policy(pause) => {
            drop(permit);
            let deadline = exchange.route_deadline();
            until_disconnect(exchange.client, exchange.timer, deadline, tokio::time::sleep(pause)).await?;
            acquire_permit(exchange, None).await?
        }
    };
    match acquired {
        Acquired::Permit => Ok(()),
        Acquired::Reroute(_) if exchange.is_subrequest => Err(Refusal::NO_BACKEND.into()),
        Acquired::Reroute(position) => route(exchange, Some(position)).await,
    }
}

/// Matches the request and admits it. If its pool loses its traffic while it is held, it is matched again.
async fn route(exchange: &mut Exchange<'_>, mut position: Option<QueuePosition>) -> Result<(), Abort> {
    loop {
        let rule = routing::find_rule(
            &exchange.pipeline.config.table.load(),
            &exchange.request,
            exchange.connection,
            &mut exchange.state,
            &mut exchange.session,
        )?;
        if let Some(earlier) = &exchange.rules.matched {
            // The same rule would lead to the same pool, which has just turned the request away.
            if Arc::ptr_eq(earlier, &rule) {
                return Err(Refusal::NO_BACKEND.into());
            }
            // The earlier rule's plugins see no more of the request, and must release what they hold for it.
            exchange.end_plugins();
            exchange.state = RequestState::new(exchange.state.context.origin);
        }
        exchange.rules = Rules::new(rule);
        run_plugins(exchange).await?;
        if let Some(session) = &exchange.session
            && let Some(target) = exchange.rules.serving().and_then(|rule| session.target(rule))
        {
            exchange.state.context.target = Some(target);
        }
        match acquire_permit(exchange, position).await? {
            Acquired::Permit => return Ok(()),
            Acquired::Reroute(kept) => position = Some(kept),
        }
    }
}

/// Runs the rule's plugins, and then those of each back end to which a plugin routes the request.
async fn run_plugins(exchange: &mut Exchange<'_>) -> Result<(), Abort> {
    while let Some(rule) = exchange.rules.serving() {
        if rule.reads_headers {
            exchange.state.extensions.insert(RequestId::new(exchange.id.clone()));
        }
        if let Some(certificates) = &exchange.connection.client_certificates {
            exchange.state.extensions.insert(certificates.clone());
        }
        let chosen = match rule.body_reader {
            Some(reader) => Box::pin(decide_by_body(exchange, rule.clone(), reader)).await?,
            None => {
                let deadline = exchange.route_deadline();
                let request = exchange.request.for_plugins(rule.reads_headers);
                let decided = chain::decide(&rule.plugins, request, &mut exchange.state);
                until_disconnect(exchange.client, exchange.timer, deadline, decided).await??
            }
        };
        let Some(backend) = chosen else { break };
        let rule = RuleBackend::rule_behind(&*backend).ok_or(Refusal::NO_BACKEND)?;
        exchange.rules.routed.push(rule.choose_branch().clone());
        exchange.state.context.target = None;
    }
    // A back end's own limit is known only now, and must hold before that back end is woken.
    if let Some(buffered) = &exchange.buffered {
        buffering::check_limit(&exchange.state, buffered.bytes.len())?;
    }
    exchange.owner = connection_auth::owner_for_auth_headers(&exchange.state.auth_headers).or(exchange.owner);
    Ok(())
}

/// Runs the plugins of a rule that reads the body. Its access rules come first, so only a client that has passed them
/// can make the gateway buffer anything.
async fn decide_by_body(
    exchange: &mut Exchange<'_>,
    rule: Arc<Rule>,
    reader: BodyReader,
) -> Result<Option<Arc<dyn Backend>>, Abort> {
    async fn decide(
        exchange: &mut Exchange<'_>,
        plugins: &[Box<dyn Plugin>],
    ) -> Result<Option<Arc<dyn Backend>>, Abort> {
        let deadline = exchange.route_deadline();
        let decided = chain::decide(plugins, exchange.request.header(), &mut exchange.state);
        Ok(until_disconnect(exchange.client, exchange.timer, deadline, decided).await??)
    }

    let (before, after) = rule.plugins.split_at(reader.index);
    let chosen_before = decide(exchange, before).await?;
    let body = buffering::read_whole(exchange, reader.max_bytes).await?;
    exchange.state.extensions.insert(BufferedBody::new(body));
    let chosen = decide(exchange, after).await;
    exchange.state.extensions.remove::<BufferedBody>();
    Ok(chosen?.or(chosen_before))
}

/// Gets the exchange a permit, at once or after a hold.
async fn acquire_permit(
    exchange: &mut Exchange<'_>,
    position: Option<QueuePosition>,
) -> Result<Acquired, Abort> {
    match try_admit(exchange, position)? {
        Ok(()) => Ok(Acquired::Permit),
        Err(held) => Box::pin(hold(exchange, held)).await,
    }
}

/// Gets the exchange a permit if a slot is free, and otherwise returns what to wait for.
fn try_admit(
    exchange: &mut Exchange<'_>,
    position: Option<QueuePosition>,
) -> Result<Result<(), Held>, Refusal> {
    let Context { passive, affinity, .. } = exchange.state.context;
    let describe = || exchange.describe();
    let mut request = AdmissionRequest::new(&describe);
    request.passive = passive;
    request.position = position;
    request.instance = exchange.session.as_ref().and_then(|session| session.instance());
    // A handshake that signs in a connection takes several requests, which must all reach one instance.
    request.affinity = affinity.or(exchange.owner.map(|owner| owner.0 as u32));
    let Some(pool) = exchange.pool() else { return Err(Refusal::NO_BACKEND) };
    match pool.admission().admit(request) {
        Ok(permit) => exchange.permit = Some(permit),
        Err(held) => return Ok(Err(held)),
    }
    Ok(Ok(()))
}

/// Waits in the pool's queue.
async fn hold(exchange: &mut Exchange<'_>, mut held: Held) -> Result<Acquired, Abort> {
    let admitted = match futures::poll!(&mut held) {
        Poll::Ready(admitted) => admitted,
        Poll::Pending => {
            exchange.was_held = true;
            let (deadline, page) = (exchange.route_deadline(), OptionFuture::from(waiting_page(exchange)));
            let admitted = async {
                tokio::select! {
                    biased;
                    admitted = held => admitted,
                    Some(page) = page => Err(Rejection::refused(page)),
                }
            };
            until_disconnect(exchange.client, exchange.timer, deadline, admitted).await?
        }
    };
    match admitted {
        Ok(permit) => exchange.permit = Some(permit),
        Err(Rejection { position: Some(position), .. }) => return Ok(Acquired::Reroute(position)),
        Err(Rejection { refusal, .. }) => return Err(refusal.into()),
    }
    Ok(Acquired::Permit)
}

/// For a browser's navigation, a future that gives the waiting page once it is due. An app that is merely busy shows
/// none, since each reload would go to the back of the queue.
fn waiting_page(exchange: &Exchange) -> Option<impl Future<Output = Refusal> + use<>> {
    let sleep = exchange.rules.serving()?.source.sleep.as_ref()?;
    let (name, waiting, pool) = (sleep.name.clone(), sleep.waiting.clone()?, exchange.pool()?.clone());
    if exchange.state.context.passive || !is_navigation(exchange.request.header()) {
        return None;
    }
    Some(async move {
        loop {
            tokio::time::sleep(waiting.after).await;
            if !pool.admission().is_awake() {
                return Refusal::starting(name, waiting.page);
            }
        }
    })
}

/// Waits for `event`, unless the client leaves or the rule's deadline passes first.
pub(super) async fn until_disconnect<T>(
    client: &mut dyn Client,
    timer: &mut Timer,
    deadline: Option<Instant>,
    event: impl Future<Output = T>,
) -> Result<T, Abort> {
    let mut event = pin!(event);
    if let Poll::Ready(output) = futures::poll!(&mut event) {
        return Ok(output);
    }
    client.set_held(true);
    let result = poll_fn(|cx| {
        // The client is asked first, so that a request whose client has left is never forwarded.
        if client.poll_disconnect(cx).is_ready() {
            return Poll::Ready(Err(Abort::ClientLeft));
        }
        if let Poll::Ready(output) = event.as_mut().poll(cx) {
            return Poll::Ready(Ok(output));
        }
        if client.poll_overflow(cx).is_ready() {
            return Poll::Ready(Err(Refusal::QUEUE_FULL.into()));
        }
        match deadline {
            Some(deadline) => timer.poll_until(cx, deadline).map(|()| Err(Refusal::ROUTE_TIMEOUT.into())),
            None => Poll::Pending,
        }
    })
    .await;
    client.set_held(false);
    result
}
