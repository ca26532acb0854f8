//! Opens and closes the ports that Gateways and Services' `tcp-ports` ask for.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::accept::ListeningSocket;
use super::in_flight::InFlight;
use super::state::ListenerState;
use super::worker::Worker;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// Where the ports are opened.
#[derive(Clone, Copy)]
pub(crate) struct BindAddresses {
    pub(crate) public: IpAddr,
    /// Without an internal listener, no internal port is opened either.
    pub(crate) internal: Option<IpAddr>,
}

/// Keeps the open ports equal to the wanted ones, until `stop` is cancelled.
pub(super) async fn reconcile(
    state: Arc<ListenerState>,
    addresses: BindAddresses,
    workers: Arc<[Worker]>,
    stop: CancellationToken,
    open_sockets: InFlight,
) {
    let mut wanted = state.ports.subscribe();
    // By port number, listener and whether it has TLS. Dropping an entry closes its socket.
    let mut open = BTreeMap::new();
    let mut failures = BTreeMap::<u16, u32>::new();
    loop {
        let mut ports = BTreeMap::clone(&wanted.borrow_and_update());
        ports.retain(|_, port| !port.shared);
        open.retain(|&(number, listener, tls), _| {
            ports.get(&number).is_some_and(|port| (port.listener(), port.tls) == (listener, tls))
        });
        failures.retain(|number, _| ports.contains_key(number));
        for (&number, port) in &ports {
            let key = (number, port.listener(), port.tls);
            let address = if port.internal { addresses.internal } else { Some(addresses.public) };
            let Some(address) = address.filter(|_| !open.contains_key(&key)) else { continue };
            let close = stop.child_token();
            let bound = ListeningSocket::bind(&state, port.listener(), port.tls, (address, number).into());
            match bound.and_then(|socket| socket.serve(&workers, &close, &open_sockets)) {
                Ok(()) => {
                    open.insert(key, close.drop_guard());
                    failures.remove(&number);
                }
                Err(error) => {
                    let count = failures.entry(number).or_default();
                    *count = count.saturating_add(1);
                    // A port that has just changed its protocol takes a moment to close, so one failure is normal.
                    if *count == 2 {
                        tracing::warn!(port = number, %error, "cannot open a Gateway's port; free it, or choose another");
                    }
                }
            }
        }
        tokio::select! {
            () = stop.cancelled() => return,
            _ = wanted.changed() => {}
            () = tokio::time::sleep(RETRY_INTERVAL), if !failures.is_empty() => {}
        }
    }
}
