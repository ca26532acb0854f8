//! Opens and closes the ports that Gateways ask for.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tidegate_proto::Listener;
use tokio_util::sync::CancellationToken;

use super::worker::Worker;
use super::{InFlight, Port};
use crate::router::live_config::Shared;

/// A port that has just changed its protocol takes a moment to close, so the first failure is not logged.
const RETRY_AFTER: Duration = Duration::from_millis(200);

pub(crate) async fn follow(
    shared: Arc<Shared>,
    address: IpAddr,
    workers: Arc<[Worker]>,
    stop: CancellationToken,
    open_ports: InFlight,
) {
    let mut wanted = shared.ports.subscribe();
    let (mut open, mut failures) = (BTreeMap::new(), BTreeMap::<u16, u32>::new());
    loop {
        let mut ports = BTreeMap::clone(&wanted.borrow_and_update());
        ports.retain(|_, port| !port.shared);
        open.retain(|&(number, tls), _| ports.get(&number).is_some_and(|port| port.tls == tls));
        failures.retain(|number, _| ports.contains_key(number));
        for (&number, port) in ports.iter() {
            if open.contains_key(&(number, port.tls)) {
                continue;
            }
            let close = stop.child_token();
            let opened = Port::open(&shared, Listener::Own(number), port.tls, (address, number).into());
            let failed = failures.remove(&number).unwrap_or(0);
            match opened.and_then(|it| it.serve(workers.clone(), close.clone(), open_ports.token())) {
                Ok(()) => _ = open.insert((number, port.tls), close.drop_guard()),
                Err(error) => {
                    if failed == 1 {
                        tracing::warn!(port = number, %error, "cannot open a Gateway's port; free it, or choose another");
                    }
                    failures.insert(number, failed.saturating_add(1));
                }
            }
        }
        tokio::select! {
            () = stop.cancelled() => return,
            _ = wanted.changed() => {}
            () = tokio::time::sleep(RETRY_AFTER), if !failures.is_empty() => {}
        }
    }
}
