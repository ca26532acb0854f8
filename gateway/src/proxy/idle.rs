//! The direct lane's connections to instances, between requests.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_proto::EndpointId;

use super::upstream::IDLE;
use crate::server::Socket;

/// Age is counted in sweeps, which spares each request a look at the clock.
const SWEEPS: u32 = 4;
const SWEEP: Duration = IDLE.checked_div(SWEEPS).expect("it is not zero");

/// Addresses are reused, and a new instance must not inherit the connections of a dead one.
pub(super) type Place = (EndpointId, SocketAddr);

/// Only its worker locks it.
#[derive(Default)]
pub(super) struct Idle(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the sweeps that it has outlived. The newest is used first, so that a surplus ages away.
    sockets: BTreeMap<Place, Vec<(Box<Socket>, u32)>>,
    is_swept: bool,
}

impl Idle {
    pub(super) fn take(&self, place: &Place) -> Option<Box<Socket>> {
        let mut state = self.0.lock();
        let sockets = state.sockets.get_mut(place)?;
        std::iter::from_fn(|| sockets.pop()).map(|(socket, _)| socket).find(|socket| socket.is_quiet())
    }

    pub(super) fn put(self: &Arc<Self>, place: Place, socket: Box<Socket>) {
        let mut state = self.0.lock();
        state.sockets.entry(place).or_default().push((socket, 0));
        if !std::mem::replace(&mut state.is_swept, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    /// Runs until there is nothing left, so that an idle gateway does not wake.
    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP).await;
            let mut state = self.0.lock();
            state.sockets.retain(|_, sockets| {
                sockets.iter_mut().for_each(|(_, age)| *age += 1);
                sockets.retain(|(socket, age)| *age < SWEEPS && socket.is_quiet());
                !sockets.is_empty()
            });
            state.is_swept = !state.sockets.is_empty();
            if !state.is_swept {
                return;
            }
        }
    }
}
