//! From a client's connection to one with an instance: the rule, its plugins, the wait and the connect.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tidegate_plugin::{
    AdmissionPermit, AdmissionRequest, Origin, QueuePosition, Refusal, Rejection, RequestState, StatusCode,
    chain,
};
use tidegate_proto::TcpOptions;
use tokio::time::sleep;

use super::connection::Connection;
use super::proxy_protocol;
use crate::http::Socket;
use crate::router::{LiveConfig, PoolHandle, Rule};
use crate::telemetry::PoolMetrics;
use crate::upstream::ConnectError;

/// The pause before a port that has refused the connection is tried again. It grows with the time already waited.
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(20);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(500);

type Admitted = Result<Box<dyn AdmissionPermit>, Rejection>;

/// A connection to an instance, and its slot there.
pub(super) struct Upstream {
    pub(super) socket: Socket,
    pub(super) permit: Box<dyn AdmissionPermit>,
    pub(super) options: TcpOptions,
}

/// Why a connection does not reach an instance.
pub(super) enum Abort {
    ClientLeft,
    Refused(Refusal),
    /// The app cannot be connected to, and waiting will not help.
    Upstream(ConnectError),
    /// Its pool has lost its traffic. It keeps this place in the next queue.
    Reroute(QueuePosition),
}

pub(super) async fn connect(connection: &mut Connection<'_>, config: &LiveConfig) -> Result<Upstream, Abort> {
    let (mut earlier, mut position) = (None, None);
    loop {
        let rule = find_rule(connection, config)?;
        // The same rule would lead to the same pool, which has just turned the connection away.
        if earlier.is_some_and(|earlier| Arc::ptr_eq(&earlier, &rule)) {
            return Err(Refusal::NO_BACKEND.into());
        }
        connection.route = Some(rule.owner.route.clone());
        let pool = run_plugins(connection, &rule)?;
        match connect_to_pool(connection, &rule, &pool, position).await {
            Err(Abort::Reroute(kept)) => (earlier, position) = (Some(rule), Some(kept)),
            outcome => return outcome,
        }
    }
}

fn find_rule(connection: &Connection, config: &LiveConfig) -> Result<Arc<Rule>, Refusal> {
    let (table, client) = (config.table.load(), &connection.client);
    let rule = table.find_tcp(client.listener, client.server_name.as_deref().unwrap_or_default());
    Ok(rule.ok_or(Refusal::NO_ROUTE)?.choose_branch().clone())
}

/// Returns the pool that the rule's split has chosen.
fn run_plugins(connection: &mut Connection, rule: &Rule) -> Result<Arc<PoolHandle>, Refusal> {
    let client = &connection.client;
    let (address, port) = (Some(client.source.ip()), Some(client.destination.port()));
    connection.state = RequestState::new(Origin { client: address, port, ..Origin::default() });
    chain::connect(&rule.plugins, &mut connection.state)?;
    connection.pool = connection.state.context.target.and_then(|target| rule.pools.get(target)).cloned();
    connection.pool.clone().ok_or(Refusal::NO_BACKEND)
}

async fn connect_to_pool(
    connection: &mut Connection<'_>,
    rule: &Rule,
    pool: &PoolHandle,
    position: Option<QueuePosition>,
) -> Result<Upstream, Abort> {
    let options = rule.source.forwarding.tcp;
    let header = proxy_protocol::header(
        options.proxy_protocol,
        connection.client.source,
        connection.client.destination,
    );
    let mut admitted = admit(connection, pool, position).await?;
    loop {
        let mut permit = admitted?;
        connection.pod = pool.instance_name(permit.endpoint());
        let error = match rule.upstream.connect_for_tcp(&*permit, &header).await {
            Ok(socket) => {
                permit.on_connect();
                permit.on_status(StatusCode::OK);
                return Ok(Upstream { socket, permit, options });
            }
            Err(error) => error,
        };
        connection.with_metrics(PoolMetrics::count_connect_failure);
        let waited = connection.arrived.elapsed();
        admitted = match &error {
            ConnectError::Unreachable(cause) if cause.kind() != ErrorKind::ConnectionRefused => {
                hold(connection, permit.on_connect_failure()).await?
            }
            // The instance is not ejected for this. Its other ports may work, and would lose their requests.
            ConnectError::Unreachable(_) if waited < pool.admission().hold_timeout() => {
                hold(connection, sleep((waited / 10).clamp(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE))).await?;
                drop(permit);
                admit(connection, pool, None).await?
            }
            _ => return Err(Abort::Upstream(error)),
        };
    }
}

async fn admit(
    connection: &mut Connection<'_>,
    pool: &PoolHandle,
    position: Option<QueuePosition>,
) -> Result<Admitted, Abort> {
    let admitted = {
        let describe = || connection.client.describe();
        let mut request = AdmissionRequest::new(&describe);
        request.is_connection = true;
        request.position = position;
        pool.admission().admit(request)
    };
    match admitted {
        Ok(permit) => Ok(Ok(permit)),
        Err(held) => hold(connection, held).await,
    }
}

/// Waits for `event`, unless the client leaves first. What it sends meanwhile stays in the kernel.
async fn hold<T>(connection: &mut Connection<'_>, event: impl Future<Output = T>) -> Result<T, Abort> {
    let mut event = pin!(event);
    if let Poll::Ready(output) = futures::poll!(&mut event) {
        return Ok(output);
    }
    let outcome = tokio::select! {
        biased;
        () = connection.client.socket.abandoned() => Err(Abort::ClientLeft),
        output = event => Ok(output),
    };
    connection.held_for = Some(connection.arrived.elapsed());
    outcome
}

impl From<Refusal> for Abort {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Rejection> for Abort {
    fn from(Rejection { refusal, position, .. }: Rejection) -> Self {
        position.map_or(Self::Refused(refusal), Self::Reroute)
    }
}
