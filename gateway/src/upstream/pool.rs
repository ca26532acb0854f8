//! The direct lane's connections to instances, between requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pingora_core::connectors::http::v2::ConnectionRef;

use crate::listener::Socket;
use crate::pipeline::direct::PoolKey;
use crate::upstream::connect::IDLE;

/// Age is counted in sweeps, which spares each request a look at the clock.
const SWEEPS: u32 = 4;
const SWEEP: Duration = IDLE.checked_div(SWEEPS).expect("it is not zero");

pub(crate) trait Connection: Send + 'static {
    fn is_sound(&self) -> bool;
}

/// Only its worker locks it.
pub(crate) struct Idle<C>(Mutex<State<C>>);

struct State<C> {
    /// Each with the sweeps that it has outlived. The newest is used first, so that a surplus ages away.
    connections: BTreeMap<PoolKey, Vec<(C, u32)>>,
    is_swept: bool,
}

impl<C: Connection> Idle<C> {
    pub(crate) fn take(&self, place: &PoolKey) -> Option<C> {
        let mut state = self.0.lock();
        let connections = state.connections.get_mut(place)?;
        std::iter::from_fn(|| connections.pop()).map(|(connection, _)| connection).find(C::is_sound)
    }

    /// Uses a connection and leaves it for others. One that ages away stays open for as long as it is in use.
    pub(crate) fn find_map<T>(&self, place: &PoolKey, share: impl Fn(&C) -> Option<T>) -> Option<T> {
        let mut state = self.0.lock();
        let mut newest_first = state.connections.get_mut(place)?.iter_mut().rev();
        newest_first.find_map(|(connection, age)| share(connection).inspect(|_| *age = 0))
    }

    pub(crate) fn put(self: &Arc<Self>, place: PoolKey, connection: C) {
        let mut state = self.0.lock();
        state.connections.entry(place).or_default().push((connection, 0));
        if !std::mem::replace(&mut state.is_swept, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    /// Runs until there is nothing left, so that an idle gateway does not wake.
    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP).await;
            let mut state = self.0.lock();
            state.connections.retain(|_, connections| {
                connections.iter_mut().for_each(|(_, age)| *age += 1);
                connections.retain(|(connection, age)| *age < SWEEPS && connection.is_sound());
                !connections.is_empty()
            });
            state.is_swept = !state.connections.is_empty();
            if !state.is_swept {
                return;
            }
        }
    }
}

impl<C> Default for Idle<C> {
    fn default() -> Self {
        Self(Mutex::new(State { connections: BTreeMap::new(), is_swept: false }))
    }
}

impl Connection for Box<Socket> {
    fn is_sound(&self) -> bool {
        self.is_quiet()
    }
}

impl Connection for ConnectionRef {
    fn is_sound(&self) -> bool {
        !self.is_closed() && !self.is_shutting_down()
    }
}
