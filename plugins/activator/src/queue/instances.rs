//! A pool's instances: what runs on each, and which takes the next request.

use std::time::Duration;

use tidegate_proto::{Endpoint, EndpointId};

use super::moment::Moment;
use super::ring::Ring;
use super::ticket::AdmitOptions;

const FIRST_BACK_OFF: Duration = Duration::from_millis(20);
const MAX_BACK_OFF: Duration = Duration::from_secs(2);

/// Sorted by id. One that has left the pool stays, as draining, until its last request ends.
#[derive(Clone, Debug, Default)]
pub(super) struct Instances {
    all: Vec<Instance>,
    turns: u64,
    /// Built at the first request that has an affinity key.
    ring: Option<Ring>,
}

#[derive(Clone, Debug)]
pub(super) struct Instance {
    pub(super) endpoint: Endpoint,
    pub(super) running: u32,
    listed: bool,
    last_turn: u64,
    ejection: Option<Ejection>,
}

/// An instance that could not be reached. After a back-off it gets one request at a time, until one connects.
#[derive(Clone, Copy, Debug)]
struct Ejection {
    back_off: Duration,
    until: Duration,
    /// A request is testing the instance now.
    half_open: bool,
}

impl Instances {
    pub(super) fn replace(&mut self, endpoints: &[Endpoint]) {
        self.ring = None;
        for instance in &mut self.all {
            instance.listed = false;
        }
        for endpoint in endpoints.iter().cloned() {
            match self.position(&endpoint.id) {
                Ok(at) => {
                    self.all[at].endpoint = endpoint;
                    self.all[at].listed = true;
                }
                Err(at) => {
                    self.all.insert(
                        at,
                        Instance { endpoint, running: 0, listed: true, last_turn: 0, ejection: None },
                    );
                }
            }
        }
        self.all.retain(|instance| instance.listed || instance.running > 0);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Instance> {
        self.all.iter()
    }

    /// Starts a request on the instance that its options prefer, or else on the least-loaded one with room; equally
    /// loaded ones take turns. `share` limits an instance that has no limit of its own.
    ///
    /// Also returns whether the request tests an ejected instance.
    pub(super) fn occupy(
        &mut self,
        now: Moment,
        share: u32,
        options: AdmitOptions,
    ) -> Option<(&Endpoint, bool)> {
        let named = options.instance.and_then(|fingerprint| {
            self.all.iter().find(|instance| instance.endpoint.id.fingerprint() == fingerprint)
        });
        let named = named.map(|instance| instance.endpoint.address);
        let by_affinity = options.affinity.and_then(|key| {
            let serving = || self.all.iter().filter(|instance| instance.in_service());
            let ring = self
                .ring
                .get_or_insert_with(|| Ring::new(serving().map(|instance| instance.endpoint.address)));
            ring.find(key, |address| {
                serving()
                    .any(|instance| instance.endpoint.address == address && instance.has_room(now, share))
            })
        });
        let preferred = named.or(by_affinity);
        let open = self.all.iter_mut().filter(|instance| instance.has_room(now, share));
        let chosen = open.min_by_key(|instance| {
            (Some(instance.endpoint.address) != preferred, instance.running, instance.last_turn)
        })?;
        self.turns += 1;
        chosen.last_turn = self.turns;
        chosen.running += 1;
        if let Some(ejection) = &mut chosen.ejection {
            ejection.half_open = true;
        }
        Some((&chosen.endpoint, chosen.ejection.is_some()))
    }

    pub(super) fn adopt(&mut self, id: &EndpointId) {
        if let Ok(at) = self.position(id) {
            self.all[at].running += 1;
        }
    }

    /// Ends a request. Returns whether the scaler is waiting for this instance to have fewer requests.
    pub(super) fn vacate(&mut self, id: &EndpointId, half_open: bool) -> bool {
        let Ok(at) = self.position(id) else { return false };
        let instance = &mut self.all[at];
        let awaited =
            !instance.in_service() || instance.endpoint.slots.is_some_and(|slots| instance.running > slots);
        instance.running -= 1;
        if half_open && let Some(ejection) = &mut instance.ejection {
            ejection.half_open = false;
        }
        if !instance.listed && instance.running == 0 {
            self.all.remove(at);
        }
        awaited
    }

    /// Only a failed half-open request lengthens the back-off. Requests that were in flight together all fail for
    /// the same reason, and must count as one failure.
    pub(super) fn eject(&mut self, id: &EndpointId, half_open: bool, now: Duration) {
        let Ok(at) = self.position(id) else { return };
        let back_off = match self.all[at].ejection {
            None => FIRST_BACK_OFF,
            Some(ejection) if half_open => MAX_BACK_OFF.min(ejection.back_off * 3 / 2),
            Some(_) => return,
        };
        self.all[at].ejection = Some(Ejection { back_off, until: now + back_off, half_open: false });
    }

    pub(super) fn restore(&mut self, id: &EndpointId) {
        if let Ok(at) = self.position(id) {
            self.all[at].ejection = None;
        }
    }

    /// When the next instance that was ejected may be tried again.
    pub(super) fn next_half_open(&self, now: Duration) -> Option<Duration> {
        self.all
            .iter()
            .filter_map(|instance| Some(instance.ejection?.until))
            .filter(|&until| until > now)
            .min()
    }

    fn position(&self, id: &EndpointId) -> Result<usize, usize> {
        self.all.binary_search_by(|instance| instance.endpoint.id.cmp(id))
    }
}

impl Instance {
    pub(super) fn in_service(&self) -> bool {
        self.listed && !self.endpoint.draining && !self.endpoint.expired
    }

    /// Whether it can take requests from this gateway at all, however busy it is.
    pub(super) fn is_usable(&self, now: Moment) -> bool {
        self.in_service() && self.ejection.is_none() && self.limit(now, u32::MAX) > 0
    }

    pub(super) fn is_ejected(&self) -> bool {
        self.in_service() && self.ejection.is_some()
    }

    pub(super) fn is_unlimited(&self) -> bool {
        self.endpoint.slots.is_none() && self.ejection.is_none()
    }

    fn has_room(&self, now: Moment, share: u32) -> bool {
        self.in_service()
            && self.running < self.limit(now, share)
            && self.ejection.is_none_or(|ejection| !ejection.half_open && ejection.until <= now.clock)
    }

    fn limit(&self, now: Moment, share: u32) -> u32 {
        match self.endpoint.slots {
            None => share,
            Some(_) if now.slots_until.is_some_and(|until| now.clock >= until) => 0,
            Some(slots) => slots,
        }
    }
}
