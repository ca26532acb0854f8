//! The clients of a random run.

use std::time::Duration;

use super::apps::{Apps, host};
use crate::{Call, World, millis, secs};

/// Bursts of short and long requests, some of whose clients leave.
pub(super) fn during_chaos(world: &mut World, apps: &Apps, lasts: Duration) {
    for _ in 0..world.rng.range(1..=5) * if apps.shares_units { 3 } else { 1 } {
        let begins = world.rng.duration(&(Duration::ZERO..=lasts));
        let spread = world.rng.one_of([millis(10), secs(1), secs(8)]);
        let longest = world.rng.one_of([millis(200), secs(3), secs(15), secs(45)]);
        let host = host(apps.pick(world));
        for _ in 0..world.rng.range(1..=5) {
            let call = Call {
                patience: world.rng.chance(15).then(|| world.rng.duration(&(millis(1)..=secs(2)))),
                job: ((apps.varies_sleep || apps.shares_units) && world.rng.chance(30))
                    .then(|| world.rng.duration(&(secs(1)..=secs(60)))),
                ..Call::to(&host).taking(world.rng.duration(&(millis(20)..=longest)))
            };
            let delay = begins + world.rng.duration(&(Duration::ZERO..=spread));
            send_later(world, delay.min(lasts), call, None);
        }
    }
}

/// Enough short requests to judge a new Revision by.
pub(super) fn steady(world: &mut World, name: &str) {
    for turn in 0..25 {
        send_later(world, millis(400 * turn), Call::to(host(name)), None);
    }
}

/// One burst, spread over the gateways or mostly at one. Returns when its last request is sent.
pub(super) fn calm(world: &mut World, apps: &Apps) -> Duration {
    let lasts = world.rng.one_of([millis(10), secs(1), secs(2)]);
    let host = host(apps.pick(world));
    let preferred = world.rng.pick(&world.ready_gateways());
    let preferred_percent = world.rng.one_of([0, 90, 100]);
    for _ in 0..world.rng.one_of([2, 4, 6, 20]) {
        let call = Call::to(&host).taking(world.rng.duration(&(millis(30)..=millis(400))));
        let delay = world.rng.duration(&(Duration::ZERO..=lasts));
        let gateway = preferred.filter(|_| world.rng.chance(preferred_percent));
        send_later(world, delay, call, gateway);
    }
    lasts
}

pub(super) fn send_later(world: &mut World, delay: Duration, call: Call, gateway: Option<crate::Replica>) {
    world.after(delay, move |world| {
        if let Some(gateway) = gateway.or_else(|| world.rng.pick(&world.ready_gateways())) {
            world.send(gateway, call);
        }
    });
}
